"""What a switch says of the runs that it stopped, and who may read why it was set."""

import json

import pytest

from pawl.domain.errors import Conflict
from pawl.domain.events import RunEnded, RunHeld
from pawl.features.approvals import service as approvals
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.features.switches import service as switches
from tests.support.bench import until
from tests.support.cast import Cast
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.processes import pawl
from tests.support.tool_server import hang

SECRET = "Suspected fraud"


def all_that_is_shown(bench, user, run_id):
    system = bench.system
    return (
        runs.get_run(system, user, run_id).model_dump_json() + runs.list_events(system, user, run_id).model_dump_json()
    )


def test_a_call_that_a_kill_cut_off_is_reported_by_what_became_of_it(bench):
    bench.service.on("/refund", hang())
    bench.model.respond = lambda _: call("refund", amount=5)
    paid, unpaid = (bench.serve().start() for _ in range(2))
    until(lambda: len(bench.sent("refund")) == 2)
    switch = switches.set_switch(bench.system, bench.operator, "tool", "refund", "kill", "Incident.")

    def report():
        in_flight = switches.get_switch(bench.system.gateway, bench.operator, switch.id).in_flight
        return {request.run_id: (request.state, request.stopped) for request in in_flight}

    until(lambda: set(report().values()) == {("in_doubt", False)})
    for run_id, resolution in ((paid, "happened"), (unpaid, "not_happened")):
        control.resolve_doubt(bench.system, bench.operator, run_id, "call00001", resolution, force=True)

    assert report() == {paid: ("took_effect", False), unpaid: ("did_not_take_effect", True)}
    assert bench.view(paid).in_flight[0].state == "took_effect"


def test_a_lifted_pause_names_the_runs_that_it_held_and_why_it_was_lifted(bench):
    bench.model.respond = lambda _: say("Done.")
    earlier = switches.set_switch(bench.system, bench.operator, "user", bench.user("cy").id, "pause", "Another.")
    bench.start(user=bench.user("cy"))
    switch = switches.set_switch(bench.system, bench.operator, "user", bench.requester.id, "pause", "Checking.")
    held = [bench.start() for _ in range(6)]
    lifted = switches.lift_switch(
        bench.system.gateway, bench.system.recorder, bench.operator, switch.id, "All is well."
    )
    assert {bench.settle(run_id).status for run_id in held} == {"succeeded"}

    for view in (lifted, switches.get_switch(bench.system.gateway, bench.operator, switch.id)):
        assert (view.runs, set(view.run_ids), view.lift_reason) == (6, set(held), "All is well.")
    assert {run.id for run in switches.stopped_by(bench.system.gateway, bench.operator, switch.id)} == set(held)
    assert switches.get_switch(bench.system.gateway, bench.operator, earlier.id).runs == 1


def test_the_cli_shows_what_a_lifted_pause_held(sqlite_bench):
    bench = sqlite_bench
    switch = switches.set_switch(bench.system, bench.operator, "tenant", None, "pause", "Checking.")
    run_id = bench.start()
    shown = pawl(bench.root, "resume", switch.id, "--reason", "All is well.").stdout

    assert (run_id in shown, "All is well." in shown) == (True, True)


@pytest.mark.parametrize("mode", ["pause", "kill"])
def test_only_operators_and_auditors_read_a_switchs_reason(sqlite_bench, mode):
    bench, cast = sqlite_bench, Cast(sqlite_bench)
    bench.agent["delegates"] = ["clerk"]
    cast.agent("clerk", call("refund", amount=500), tools=["refund"])
    cast.script("support", call("clerk", task="Refund it."))
    run = bench.settle(bench.start())
    switch = switches.set_switch(bench.system, bench.operator, "user", "ann", mode, SECRET)
    if mode == "pause":
        bench.decide(run.approvals[0])
    child = bench.settle(run.children[0].id)

    for user, run_id in ((bench.requester, run.id), (bench.requester, child.id), (bench.approver, child.id)):
        shown = all_that_is_shown(bench, user, run_id)
        assert (SECRET in shown, "olga" in shown) == (False, False)
    assert SECRET not in approvals.explain(bench.system, bench.approver, run.approvals[0]).model_dump_json()
    assert SECRET not in json.dumps([event.payload for event in bench.events(child.id)])
    for reader in (bench.operator, bench.user("audrey", "auditor")):
        view = runs.get_run(bench.system, reader, child.id)
        assert (view.detail, view.switch) == (SECRET, switch.id)


def test_a_refused_run_is_not_told_the_reason(sqlite_bench):
    bench = sqlite_bench
    switches.set_switch(bench.system, bench.operator, "user", bench.requester.id, "kill", SECRET)

    with raises_code(Conflict, "held_by_switch", match="A kill switch") as refusal:
        bench.start()
    assert SECRET not in str(refusal.value)


def test_a_reason_that_an_earlier_release_stored_in_the_run_is_hidden_too(sqlite_bench):
    bench = sqlite_bench
    run_id = bench.start()
    ended = RunEnded(status="killed", reason="killed", detail=SECRET, by="olga", switch="sw_1")
    for event in (RunHeld(switch="sw_1", reason=SECRET), ended):
        bench.system.recorder.record(run_id, lambda tx, event=event: tx.append(event)).result()
        assert SECRET not in all_that_is_shown(bench, bench.requester, run_id)
