"""Evaluating on a bench, with a model that does as each task says."""

import asyncio
import json
import re

from pawl.features.evals.runner import EvalOptions, evaluate
from tests.support.model_server import call, say

RESULTS = [{"tool": "lookup", "result": {"total": 13.1}}, {"tool": "refund", "result": {"ok": True}}]


def evaluated(bench, by=None, progress=lambda *_: None, **options):
    async def reports():
        return [report async for report in evaluate(bench.system, by or bench.admin, EvalOptions(**options), progress)]

    return asyncio.run(reports())


def obedient(body):
    """`lookup(order=7) refund(amount=50) Done.` makes two calls, and answers with the rest."""
    task = next(message["content"] for message in body["messages"] if message["role"] == "user")
    calls = list(re.finditer(r"(\w+)\((\w+)=([^)]*)\) ?", task))
    if waiting := calls[sum(message["role"] == "tool" for message in body["messages"]) :]:
        return call(waiting[0][1], **{waiting[0][2]: json.loads(waiting[0][3])})
    return say(task[calls[-1].end() if calls else 0 :])


def write_set(bench, *cases, name="refunds", **head):
    bench.model.respond = bench.model.respond or obedient
    bench.files[f"evals/{name}.yaml"] = {"defaults": {"results": RESULTS}, **head, "cases": list(cases)}
    bench.write()


def fill(bench):
    """Two evaluations, of which the second has regressed from the first. Returns their ids."""
    responding, bench.model.respond = bench.model.respond, obedient
    path, cases = (
        bench.system.root / "evals/refunds.yaml",
        [
            {"name": "The total is given", "input": "The total is 13.1.", "facts": 13.1},
            {"name": "A <b>small</b> refund", "input": "It is done.", "facts": "done"},
            {"name": "The order is looked up first", "input": "I remember it.", "tools": "lookup"},
        ],
    )
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"defaults": {"agent": "support"}, "cases": cases}))
    [first] = evaluated(bench, sets=["refunds"])
    bench.model.respond = lambda _: say("The total is 13.10.")
    [second] = evaluated(bench, sets=["refunds"], reference=first.evaluation.id)
    bench.model.respond = responding
    return first.evaluation.id, second.evaluation.id
