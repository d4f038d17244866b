"""Stop means stop, for every run in a switch's scope and for no other."""

import pytest

from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound
from pawl.features.runs import control
from pawl.features.switches import service as switches
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import ModelServer, call, fail, hang, say
from tests.support.tool_server import hang as hang_tool
from tests.support.tool_server import reply

SCOPES = {"all": None, "tenant": None, "agent": "support", "user": "ann", "model": "default", "tool": "note"}


def turn_on(bench, scope, mode, target=None, by=None):
    assert bench.requester
    return switches.set_switch(bench.system, by or bench.operator, scope, target or SCOPES[scope], mode, "Incident.")


def note_then_answer(body):
    return say("Done.") if body["messages"][-1]["role"] == "tool" else call("note")


@pytest.mark.parametrize("scope", SCOPES)
def test_a_pause_holds_new_runs_across_a_restart_until_it_is_lifted(bench, scope):
    bench.model.respond = note_then_answer
    switch = turn_on(bench, scope, "pause")
    run = bench.settle(bench.start())

    assert (run.status, run.detail) == ("paused", "Incident.")
    assert (bench.restart().settle(run.id).status, bench.service.requests) == ("paused", [])
    with raises_code(Conflict, "held_by_switch", match="Lift the switch"):
        control.resume_run(bench.system, bench.operator, run.id)
    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.operator, switch.id)
    assert (bench.settle(run.id).status, len(bench.sent("note"))) == ("succeeded", 1)


@pytest.mark.parametrize("scope", SCOPES)
def test_a_kill_ends_a_waiting_run_while_no_server_is_up(bench, scope):
    bench.rule("notes")["decision"] = "approve"
    run = bench.run(call("note"))
    bench.stop()
    switch = turn_on(bench, scope, "kill")
    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.operator, switch.id)

    assert (switch.runs, bench.settle(run.id).status) == (1, "killed")
    assert bench.events(run.id, "run.ended")[0].items() >= {"by": "olga", "switch": switch.id}.items()


@pytest.mark.parametrize("scope", ["all", "tenant", "agent", "user", "model"])
def test_a_kill_refuses_new_runs(bench, scope):
    turn_on(bench, scope, "kill")

    with raises_code(Conflict, "held_by_switch", match="kill switch"):
        bench.start()


def test_a_tools_kill_switch_ends_the_runs_that_call_it_and_no_others(bench):
    turn_on(bench, "tool", "kill")

    assert bench.run(call("lookup"), say("Done.")).status == "succeeded"
    assert (bench.run(call("note")).status, bench.sent("note")) == ("killed", [])


def test_a_switch_leaves_other_users_agents_and_tenants_alone(bench):
    bench.files["agents/other.yaml"] = {"name": "other", "instructions": "Help."}
    turn_on(bench, "user", "kill")
    turn_on(bench, "agent", "kill")

    assert bench.run(say("Done."), agent="other", user=bench.user("cy")).status == "succeeded"
    turn_on(bench, "tenant", "kill")
    assert bench.run(say("Done."), user=bench.user("ann", tenant="other")).status == "succeeded"


def test_a_kill_reports_what_was_in_flight_and_what_is_confirmed_stopped(bench):
    bench.tools["refund"]["timeout"] = "10m"
    bench.service.on("/refund", hang_tool())
    bench.model.script(hang(), call("refund", amount=5))
    run_ids = [bench.serve().start() for _ in range(2)]
    until(lambda: bench.model.hanging.is_set() and bench.sent("refund"))
    switch = turn_on(bench, "agent", "kill")
    for run_id in run_ids:
        bench.settle(run_id)
    report = switches.get_switch(bench.system.gateway, bench.operator, switch.id)

    assert sorted(request.name for request in switch.in_flight) == ["default", "refund"]
    assert sorted((request.name, request.stopped) for request in report.in_flight) == [
        ("default", True),
        ("refund", False),
    ]
    assert bench.model.disconnected.wait(30)
    assert bench.service.disconnected.wait(30)


def test_an_approved_call_does_not_start_under_a_pause(bench):
    run = bench.run(call("refund", amount=500))
    turn_on(bench, "tool", "pause", "refund")
    bench.decide(run.approvals[0])

    assert (bench.settle(run.id).status, bench.sent("refund")) == ("paused", [])


def test_a_retry_is_a_new_admission(bench):
    bench.service.on("/note", lambda request: turn_on(bench, "tool", "pause") and reply({}, 503))

    assert (bench.run(call("note")).status, len(bench.sent("note"))) == ("paused", 1)


def test_a_fallback_model_under_a_switch_is_not_used(bench):
    with ModelServer() as spare:
        bench.settings["models"]["default"]["fallback"] = "spare"
        bench.settings["models"]["spare"] = bench.model_at(spare)
        turn_on(bench, "model", "pause", "spare")

        assert (bench.run(fail(401)).status, spare.requests) == ("paused", [])


def test_a_run_stays_held_until_the_last_switch_is_lifted(bench):
    first, second = turn_on(bench, "agent", "pause"), turn_on(bench, "user", "pause")
    run = bench.run(say("Done."))
    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.operator, first.id)
    assert bench.settle(run.id).status == "paused"
    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.operator, second.id)

    assert bench.settle(run.id).status == "succeeded"
    assert switches.list_switches(bench.system.gateway, bench.operator).items == []


@pytest.mark.parametrize(("scope", "target"), [("agent", "suport"), ("tool", "Refund"), ("user", "anne")])
def test_a_misspelt_target_is_refused_because_it_would_stop_nothing(sqlite_bench, scope, target):
    with pytest.raises(InvalidRequest, match="There is no"):
        turn_on(sqlite_bench, scope, "kill", target)


def test_only_the_hosts_operators_reach_beyond_their_tenant(bench):
    guest = bench.user("gus", "operator", tenant="other")
    everything, ours = turn_on(bench, "all", "pause"), turn_on(bench, "tenant", "pause")

    gateway, recorder = bench.system.gateway, bench.system.recorder
    for code, attempt in (
        ("permission_denied", lambda: turn_on(bench, "tenant", "pause", by=bench.requester)),
        ("default_tenant_only", lambda: turn_on(bench, "all", "kill", by=guest)),
        ("wrong_tenant", lambda: turn_on(bench, "tenant", "kill", "default", by=guest)),
        ("default_tenant_only", lambda: switches.lift_switch(gateway, recorder, guest, everything.id)),
    ):
        with raises_code(Forbidden, code):
            attempt()
    with raises_code(NotFound, "switch_not_found"):
        switches.lift_switch(bench.system.gateway, bench.system.recorder, guest, ours.id)
