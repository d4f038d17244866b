"""With groups, the model picks one first and is then shown its tools."""

from tests.support.model_server import call, say

GROUPS = {
    "billing": {"description": "Money.", "tools": ["refund"]},
    "records": {"description": "Notes.", "tools": ["note"]},
}


def offered(request):
    return [tool["function"]["name"] for tool in request["tools"]]


def test_the_model_is_shown_one_group_at_a_time_and_a_restart_keeps_it(sqlite_bench):
    bench = sqlite_bench
    bench.agent["groups"] = GROUPS
    run = bench.run(call("use_group", group="records"), call("use_group", group="billing"), call("refund", amount=500))
    bench.model.script(say("Done."))
    bench.restart().decide(run.approvals[0])

    assert bench.settle(run.id).status == "succeeded"
    assert [offered(request)[2:] for request in bench.model.requests] == [[], ["note"], ["refund"], ["refund"]]
    assert offered(bench.model.requests[0]) == ["lookup", "use_group"]
    assert bench.told()[1] == "You can now call: refund."


def test_a_group_grants_nothing(sqlite_bench):
    bench = sqlite_bench
    bench.agent["groups"] = GROUPS
    bench.tools["refund"]["roles"] = ["cashier"]
    bench.run(call("use_group", group="billing"), call("refund", amount=5), say("I cannot."))

    assert "billing" not in str(bench.model.requests[0]["tools"])
    assert [told.split(".")[0] for told in bench.told()] == ["Denied; the call was not made"] * 2
    assert bench.sent("refund") == []
