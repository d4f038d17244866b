"""Whole runs, compared with stored copies of every request that the model got and every event that was recorded.

After a change that is meant, rewrite the copies with PAWL_UPDATE_SNAPSHOTS=1, and read their diff.
"""

import json
import os
import re
from pathlib import Path

from tests.support.bench import schema
from tests.support.cast import answer
from tests.support.model_server import call, calls, say
from tests.support.tool_server import reply

SNAPSHOTS = Path(__file__).with_name("snapshots")

_VARYING = {
    r"Today is [^\"]*?\(UTC[+-]\d\d:\d\d\)": "Today is <date>",
    r'"today": "[^"]*"': '"today": "<date>"',
    r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)": "<time>",
    r'"seconds": [\d.e-]+': '"seconds": 0',
    r'"cache_salt": "[^"]*"': '"cache_salt": "<salt>"',
    r"\b(run|apr|usr|act|key)_[0-9a-f]{20,}": r"<\1>",
    r"\b[0-9a-f]{32,}\b": "<digest>",
}


def assert_matches_snapshot(name, bench, run):
    runs = [run.id, *(child.id for child in run.children)]
    events = [
        {"run": run_id, "type": event.type} | {key: value for key, value in event.payload.items() if value}
        for run_id in runs
        for event in bench.events(run_id)
    ]
    text = "".join(f"{json.dumps(line, sort_keys=True)}\n" for line in [*bench.model.requests, *events])
    for pattern, fixed in _VARYING.items():
        text = re.sub(pattern, fixed, text)
    path = SNAPSHOTS / f"{name}.jsonl"
    if os.environ.get("PAWL_UPDATE_SNAPSHOTS"):
        path.write_text(text)
    assert text.splitlines() == path.read_text().splitlines()


def test_a_react_run_with_an_approval(sqlite_bench):
    bench = sqlite_bench
    bench.service.on("/lookup", reply({"due": 500, "email": "zoe@corp.test"}))
    run = bench.run(call("lookup", order=7), call("wire"), call("refund", amount=500), say("Refunded [EMAIL_1]."))
    bench.decide(run.approvals[0], comment="Agreed.")

    assert_matches_snapshot("react", bench, bench.settle(run.id))


def test_a_flow(sqlite_bench):
    bench = sqlite_bench
    bench.agent["answer"] = {"value": "Paid {{ steps.order.due }}."}
    bench.agent["flow"] = [
        {"id": "asked", "model": {"prompt": "Which order? {{ input }}", "schema": schema("order", order="integer")}},
        {"id": "order", "tool": "lookup", "arguments": {"order": "{{ steps.asked.order }}"}},
        {"id": "noted", "when": "steps.order.due == 0", "tool": "note", "arguments": {"text": "Nothing is due."}},
        {"id": "paid", "tool": "refund", "arguments": {"amount": "{{ steps.order.due }}"}},
    ]
    bench.service.on("/lookup", reply({"due": 40}))

    assert_matches_snapshot("flow", bench, bench.run(answer(order="seven"), answer(order=7)))


def test_a_plan_that_is_drafted_twice_and_an_answer_that_is_reviewed(sqlite_bench):
    bench = sqlite_bench
    bench.agent |= {"plan": {"replans": 1}, "review": True}
    first = [answer(steps=["Look it up.", "Refund it.", "Report."]), call("lookup", order=7), say("Found.")]
    second = [call("replan", reason="It was paid already."), answer(steps=["Say so."]), say("It was paid.")]

    assert_matches_snapshot("plan", bench, bench.run(*first, *second, answer(verdict="accept", reason="It fits.")))


def test_a_team(cast):
    request = "send_message", {"to": "clerk", "intent": "request", "content": "Refund 40."}
    cast.bench.agent |= {"tools": [], "delegates": ["lead", "clerk"], "team": {}}
    cast.agent("lead", calls(request), say("Waiting."), say("Refunded."))
    cast.agent(
        "clerk", call("post_to_board", key="due", value="40"), call("refund", amount=40), say("Paid."), tools=["refund"]
    )

    assert_matches_snapshot("team", cast.bench, cast.bench.run())
