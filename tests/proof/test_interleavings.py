"""Orders of events that a real server meets too rarely to test by chance."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from pawl.domain.errors import Conflict
from pawl.features.runs import control
from pawl.features.switches import service as switches
from tests.proof.rig import OK, UNKNOWN
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say

SMALL, LARGE = ("refund", {"amount": 5}), ("refund", {"amount": 500})


def proposed(bench, rig, *calls):
    run_id = bench.start()
    rig.dispatch(run_id)
    rig.thoughts[0].propose(*calls)
    rig.dispatch(run_id)
    return run_id


def asked_again_after_a_retry(bench, rig):
    """An approved call went in doubt, and an operator ordered a retry."""
    run_id = proposed(bench, rig, LARGE)
    [approval] = bench.view(run_id).approvals
    bench.decide(approval)
    rig.dispatch(run_id)
    rig.attempts[0].end(UNKNOWN)
    rig.dispatch(run_id)
    control.resolve_doubt(bench.system, bench.operator, run_id, "call00001", "retry", force=True)
    rig.dispatch(run_id)
    assert bench.view(run_id).approvals == [approval]
    return run_id, approval


def test_a_stale_driver_admits_nothing_but_its_late_outcome_is_recorded(bench, rig):
    run_id = proposed(bench, rig, SMALL, ("note", {}))
    rig.take_over(run_id)
    assert bench.view(run_id).status == "in_doubt"

    admitted = []
    rig.on_commit = lambda tx: admitted.append([event.type for event in tx.appended])
    rig.attempts[0].end(OK)
    rig.dispatch(run_id)

    assert admitted == [["call.finished"], ["call.evaluated", "call.decided", "call.started"]]
    assert (len(rig.sent("refund")), len(rig.sent("note")), bench.view(run_id).doubts) == (1, 1, [])


def test_a_commit_that_only_seemed_to_fail_repeats_nothing(bench, rig):
    run_id = proposed(bench, rig, SMALL, ("refund", {"amount": 6}))
    rig.lose_next_acknowledgement = True
    rig.attempts[0].end(OK)
    rig.dispatch(run_id)
    rig.pass_time(1)
    rig.dispatch(run_id)

    assert [attempt.arguments for attempt in rig.sent("refund")] == [{"amount": 5}]
    outcomes = [(end["call"], end["outcome"]["status"]) for end in bench.events(run_id, "call.finished")]
    assert outcomes == [("call00001", "ok"), ("call00002", "unknown")]


def test_a_fault_of_pawls_own_during_a_call_ends_the_run_and_keeps_the_doubt(bench, rig):
    run_id = proposed(bench, rig, SMALL)
    rig.attempts[0].reply.set_exception(RuntimeError("A bug."))
    rig.dispatch(run_id)
    rig.dispatch(run_id)

    run = bench.view(run_id)
    assert (run.reason, [doubt.tool for doubt in run.doubts]) == ("internal_error", ["refund"])


def test_a_vote_cannot_send_a_call_whose_result_was_just_supplied(bench, rig):
    run_id = proposed(bench, rig, LARGE)
    [approval] = bench.view(run_id).approvals
    control.pause_run(bench.system, bench.operator, run_id)
    control.supply_result(bench.system, bench.operator, run_id, "call00001", "Refunded by hand.")

    with raises_code(Conflict, "approval_closed", match="lapsed"):
        bench.decide(approval)


def test_a_late_success_withdraws_the_approval_of_a_retry(bench, rig):
    run_id, _ = asked_again_after_a_retry(bench, rig)
    rig.sent("refund")[0].end_late(OK)
    rig.dispatch(run_id)

    assert bench.view(run_id).approvals == []
    assert rig.replay(run_id).calls["call00001"].verdict == "ok"


def test_a_retry_after_a_rejection_can_be_rejected_again(bench, rig):
    run_id, approval = asked_again_after_a_retry(bench, rig)
    cy = bench.user("cy", "approver")
    bench.decide(approval, "reject", by=cy, revision=2)
    rig.pass_time(10**6)
    control.resolve_doubt(bench.system, bench.operator, run_id, "call00001", "retry")
    rig.dispatch(run_id)

    assert bench.decide(approval, "reject", by=cy, revision=3).status == "rejected"


def test_a_run_goes_on_although_whoever_lifted_its_switch_died_before_releasing_it(bench, monkeypatch):
    bench.model.script(say("Done."))
    switch = switches.set_switch(bench.system, bench.operator, "tenant", None, "pause", "A test.")
    run_id = bench.start()
    monkeypatch.setattr(switches, "_sweep", lambda *_: None)
    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.operator, switch.id)
    control.guide(bench.system, bench.operator, run_id, "Be brief.")
    bench.serve()

    until(lambda: bench.view(run_id).status == "succeeded")


@pytest.mark.parametrize("bench", ["postgres"], indirect=True)
def test_a_switch_waits_for_an_admission_that_has_already_read_the_switches(bench):
    system, operator, run_id = bench.system, bench.operator, bench.start()
    has_read, may_commit = threading.Event(), threading.Event()

    def admission(tx):
        assert tx.switches == []
        has_read.set()
        may_commit.wait(60)

    def waiters():
        query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
        with system.database.read() as connection:
            return connection.scalar(sa.text(query))

    with ThreadPoolExecutor() as pool:
        try:
            first = system.recorder.record(run_id, admission)
            has_read.wait(60)
            # It reaches no run, so only the exclusion of admissions can make it wait.
            switch = pool.submit(switches.set_switch, system, operator, "tool", "refund", "pause", "A test.")
            until(lambda: waiters() == 1)
            second = system.recorder.record(run_id, lambda tx: tx.switches)
            until(lambda: waiters() == 2)
            assert not switch.done()
        finally:
            may_commit.set()

    first.result()
    assert [seen.id for seen in second.result()] == [switch.result().id]


@pytest.mark.parametrize("rival", ["approve", "reject"])
def test_racing_decisions_run_the_tool_once_or_never(bench, rival):
    voters = [bench.user(name, "approver") for name in ("bo", "cy")]
    for amount in range(500, 510):
        run = bench.run(call("refund", amount=amount), say("Done."))
        ballots = list(zip(voters, ["approve", rival], strict=True))
        outcomes = race(bench, run.approvals[0], ballots[:: 1 if amount % 2 else -1])

        assert bench.settle(run.id).status == "succeeded"
        assert outcomes in ([["approved"] * 2] if rival == "approve" else [["approved", "late"], ["late", "rejected"]])
        assert bench.sent("refund").count({"amount": amount}) == ("approved" in outcomes)


def race(bench, approval, ballots):
    line = threading.Barrier(len(ballots))

    def decide(ballot):
        line.wait()
        try:
            return bench.decide(approval, ballot[1], by=ballot[0]).status
        except Conflict:
            return "late"

    with ThreadPoolExecutor(len(ballots)) as pool:
        return sorted(pool.map(decide, ballots))
