"""A switch that puts effects to an approver."""

from pawl.features.policy import replay
from pawl.features.switches import service as switches
from tests.support.model_server import call, calls, say


def supervise(bench, scope="agent", target="support"):
    return switches.set_switch(bench.system, bench.operator, scope, target, "supervise", "It has been odd.").id


def test_effects_wait_reads_do_not_and_lifting_frees_only_later_calls(bench):
    switch = supervise(bench)
    run = bench.run(call("lookup", order=7), call("refund", amount=5), call("refund", amount=6), say("Done."))
    assert (run.status, bench.sent("lookup"), bench.sent("refund")) == ("waiting_approval", [{"order": 7}], [])

    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.operator, switch)
    assert bench.settle(run.id).status == "waiting_approval"
    [request] = bench.events(run.id, "approval.requested")
    bench.decide(request["approval"])

    assert (bench.settle(run.id).status, bench.sent("refund")) == ("succeeded", [{"amount": 5}, {"amount": 6}])
    assert [need["rule"] for need in request["requirements"]] == [f"switch:{switch}"]
    assert replay.replay_policy(bench.system, bench.admin).changed == 0


def test_it_opens_nothing_and_a_requester_cannot_confirm_their_way_past_it(sqlite_bench):
    bench = sqlite_bench
    bench.rule("large")["approval"] = {"confirm": True}
    bench.add_tool("close", "delete")
    supervise(bench)
    run = bench.run(call("close"), call("refund", amount=500), say("Done."))
    [request] = bench.events(run.id, "approval.requested")
    bench.decide(request["approval"], by=bench.requester)

    assert "No rule allows" in bench.told()[0]
    assert (bench.settle(run.id).status, bench.sent("refund")) == ("waiting_approval", [])


def test_on_a_tool_it_spares_the_other_calls_of_a_turn(sqlite_bench):
    bench = sqlite_bench
    supervise(bench, "tool", "refund")
    run = bench.run(calls(("note", {"text": "x"}), ("refund", {"amount": 5})))
    assert (run.status, bench.sent("note"), bench.sent("refund")) == ("waiting_approval", [{"text": "x"}], [])


def test_an_alert_sets_one_switch_however_often_it_asks(sqlite_bench):
    system = sqlite_bench.system
    ids = {
        switches.set_by_kernel(system.journal, system.recorder, "default", "agent", "support", "pause", "An alert.")
        for _ in range(2)
    }
    assert [switch.id for switch in switches.switches_for_banner(system.gateway, sqlite_bench.admin)] == list(ids)
    assert sqlite_bench.run().status == "paused"
