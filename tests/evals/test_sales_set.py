"""The sales example's set can be passed."""

import json

from pawl.evals.choosing import choose_sets
from tests.evals.golden import evaluated
from tests.support.model_server import call, say


def ideal(cases):
    """A model that has read the answers."""

    def respond(body):
        asked = " ".join(message["content"] for message in body["messages"] if message["role"] == "user")
        case = next(case for case in cases if case.input.replace("dana@example.com", "[EMAIL_1]") in asked)
        if "tools" not in body:
            return say(json.dumps(case.arguments["query_sales"][0]))
        calls = [call("query_sales", **arguments) for arguments in case.arguments["query_sales"]]
        calls += [
            call("notify_manager", message=str(each["message"])) for each in case.arguments.get("notify_manager", ())
        ]
        done = sum(message["role"] == "tool" for message in body["messages"])
        return calls[done] if done < len(calls) else say(f"So: {' and '.join(fact[0] for fact in case.facts)}.")

    return respond


def test_an_ideal_model_passes_all_as_a_loop_and_all_that_the_flow_is_built_for(sqlite_bench):
    bench = sqlite_bench.use_example("sales")
    [golden] = choose_sets(bench.system.workspace, ["sales"])
    cases = [placed.case for placed in golden.cases]
    bench.model.respond = ideal(cases)

    loop, flow = (report.evaluation for report in evaluated(bench, jobs=4))

    assert [(case.name, case.misses) for case in loop.results if case.misses] == []
    assert [case.name for case in flow.results if case.misses] == [case.name for case in cases[-6:]]
    assert (loop.cases, flow.cases) == (50, 50)
    assert not (bench.root / "outbox").exists()
