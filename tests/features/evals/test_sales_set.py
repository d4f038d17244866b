"""The sales example's set can be passed."""

import json

from pawl.features.evals.selection import choose_sets
from tests.features.evals.golden import evaluated
from tests.support.model_server import call, say

SIGNATURE = "Dana (dana@example.com)"


def ideal(cases):
    """A model that has read the answers."""

    def respond(body):
        asked = " ".join(message["content"] for message in body["messages"] if message["role"] == "user")
        case = next(case for case in cases if case.input.replace(SIGNATURE, "[NAME_1] ([EMAIL_1])") in asked)
        if "tools" not in body:
            return say(json.dumps(case.arguments["query_sales"][0]))
        calls = [call("query_sales", **arguments) for arguments in case.arguments["query_sales"]]
        calls += [
            call("notify_manager", message=str(each["message"])) for each in case.arguments.get("notify_manager", ())
        ]
        done = sum(message["role"] == "tool" for message in body["messages"])
        return calls[done] if done < len(calls) else say(f"So: {' and '.join(fact[0] for fact in case.facts)}.")

    return respond


def test_an_ideal_model_passes_each_case_as_a_flow_or_else_as_a_loop(sqlite_bench):
    bench = sqlite_bench.use_example("sales")
    [golden] = choose_sets(bench.system.workspace, ["sales"])
    cases = [placed.case for placed in golden.cases]
    bench.model.respond = ideal(cases)
    beyond = [case.model_dump_json(exclude_defaults=True) for case in cases[-6:]]
    (bench.root / "evals/beyond.jsonl").write_text("\n".join(beyond))

    [flow] = evaluated(bench, sets=["sales"], agent="sales_flow", jobs=2)
    [loop] = evaluated(bench, sets=["beyond"], agent="sales")

    assert (golden.agents, flow.evaluation.cases, loop.evaluation.score) == (["sales", "sales_flow"], 50, 1)
    assert [case.name for case in flow.evaluation.results if case.misses] == [case.name for case in cases[-6:]]
    assert not (bench.root / "outbox").exists()
