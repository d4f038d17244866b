"""A flow, a plan, a reviewer, summaries and a team in one tree, amid seeded crashes, pauses and lost commits."""

import random
from collections import Counter

import pytest

from pawl.domain.models import ModelMessage, ProposedCall, Turn
from pawl.domain.tools import Outcome
from pawl.features.approvals import service as approvals
from pawl.features.audit.verification import verify_journal
from pawl.features.runs import control
from pawl.features.runs import service as runs
from tests.proof.rig import OK, Rig, plain
from tests.support.cast import Cast


def furnish(bench):
    cast = Cast(bench)
    branches = [
        [{"id": "planned", "agent": "planner", "arguments": {"task": "{{ steps.asked }}"}}],
        [{"id": "check", "approval": {}}, {"id": "shared", "agent": "crew", "arguments": {"task": "Settle it."}}],
    ]
    flow = [{"id": "asked", "model": {"prompt": "{{ input }}"}}, {"id": "both", "parallel": branches}]
    answer = {"value": ["{{ steps.planned }}", "{{ steps.shared }}"]}
    bench.agent |= {"tools": [], "delegates": ["planner", "crew"], "flow": flow, "answer": answer}
    cast.agent("planner", tools=["lookup", "refund"], plan={"approval": {}}, judge=True, review=True, summaries=True)
    cast.agent("crew", delegates=["lead", "clerk"], team=True)
    cast.agent("lead")
    cast.agent("clerk", tools=["refund"])


def turn_for(prompt):
    """From the prompt alone, so that a request which a crash cut off is answered the same way again."""
    who, last = prompt.instructions.split()[0], prompt.messages[-1]
    wanted = (prompt.answer_schema or {}).get("properties", {})
    if "steps" in wanted:
        return Turn(answer={"steps": ["lookup", "refund", "report"]})
    if "verdict" in wanted:
        return Turn(answer={"verdict": wanted["verdict"]["enum"][0], "reason": ""})
    asked = "" if isinstance(last, ModelMessage) else last.text
    calls = {
        "planner": [("lookup", {})] * ("no more: lookup" in asked)
        + [("refund", {"amount": 500})] * ("no more: refund" in asked),
        "lead": [("send_message", {"to": "clerk", "intent": "request", "content": "Pay."})] * ("(reply" not in asked),
        "clerk": [("refund", {"amount": 7})],
    }.get(who, [])
    proposals = tuple(ProposedCall(tool=tool, arguments=arguments) for tool, arguments in calls if asked)
    return Turn(calls=proposals) if proposals else Turn(answer=f"From {who}.")


@pytest.mark.parametrize("seed", range(3))
def test_the_tree_ends_with_the_same_answer_and_each_effect_once(sqlite_bench, seed):
    bench, dice, paid = sqlite_bench, random.Random(seed), Counter()
    furnish(bench)
    rig, top, is_paused = Rig(bench.system), bench.start(), False

    def started(request):
        assert not is_paused, "something started in a paused tree"

    def committed(ledger):
        stored = rig.replay(ledger.run.id)
        assert stored.seq > ledger.run.seq or plain(ledger.run) == plain(stored)

    rig.on_start, rig.on_commit = started, committed
    for _ in range(400):
        tree = runs.list_runs(bench.system.gateway, bench.admin).items
        for run in tree:
            rig.dispatch(run.id)
        if bench.view(top).status == "succeeded":
            break
        roll, waiting = dice.random(), [*rig.thoughts, *rig.attempts]
        rig.pass_time(1)
        if roll < 0.2:
            rig.crash()
        elif roll < 0.25:
            rig.lose_next_acknowledgement = True
        elif roll < 0.3 or (is_paused and roll < 0.6):
            (control.resume_run if is_paused else control.pause_run)(bench.system, bench.operator, top)
            is_paused = not is_paused
        elif waiting:
            _answer(rig, dice.choice(waiting), paid)
        else:
            _attend(bench, tree)
    rig.close()

    assert bench.view(top).output == ["From planner.", "From lead."]
    assert paid == {500: 1, 7: 1}
    assert [run.agent for run in reversed(tree)] in (
        ["support", "planner", "crew", "lead", "clerk", "lead"],
        ["support", "crew", "lead", "clerk", "lead", "planner"],
    )
    assert not any(rig.replay(run.id).wake_at for run in tree)
    assert verify_journal(bench.system, bench.admin).ok


def _answer(rig, request, paid):
    if request in rig.thoughts:
        request.say(turn_for(request.prompt))
    elif request.tool == "lookup":
        request.end(Outcome(status="ok", result="word " * 1700))
    else:
        paid[request.arguments["amount"]] += 1
        request.end(OK)
    rig.spin()
    rig.pass_time(1)  # so that a commit whose acknowledgement was lost is made again before the next crash
    rig.spin()


def _attend(bench, tree):
    """An attempt that a crash cut off was never answered, and so has had no effect."""
    for run in (bench.view(each.id) for each in tree):
        for doubt in run.doubts:
            control.resolve_doubt(bench.system, bench.operator, run.id, doubt.call, "retry", force=True)
    for approval in bench.view(tree[-1].id).approvals:
        bench.decide(approval, revision=approvals.get_approval(bench.system, bench.admin, approval).revision)
