"""An approval covers one call: this run, these arguments, once."""

import pytest

from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound
from pawl.features.access import service as access
from pawl.features.approvals import service as approvals
from pawl.features.runs import control
from tests.support.bench import schema
from tests.support.errors import raises_code
from tests.support.markers import sqlite_only
from tests.support.model_server import call, calls, say
from tests.support.tool_server import drop, reply


def waiting(bench, **quorum):
    """A run that waits for a refund of 500, and its approval."""
    if quorum:
        bench.rule("large")["approval"] = quorum
    run = bench.run(call("refund", amount=500), say("Done."))
    assert run.status == "waiting_approval"
    return run.id, run.approvals[0]


def approved_while_paused(bench, **quorum):
    run_id, approval = waiting(bench, **quorum)
    control.pause_run(bench.system, bench.operator, run_id)
    assert bench.decide(approval).status == "approved"
    return run_id, approval


def resume(bench, run_id):
    control.resume_run(bench.system, bench.operator, run_id)
    return bench.settle(run_id)


def read(bench, approval):
    return approvals.get_approval(bench.system, bench.admin, approval)


def test_a_waiting_run_survives_a_restart_and_its_call_runs_once(bench):
    run = bench.run(calls(("note", {"text": "on it"}), ("refund", {"amount": 500})), say("Done."))
    bench.stop()
    bench.decide(run.approvals[0])

    assert bench.settle(run.id).status == "succeeded"
    assert (bench.sent("note"), bench.sent("refund")) == ([{"text": "on it"}], [{"amount": 500}])
    assert bench.events(run.id, "call.started")[-1]["approval"] == run.approvals[0]


def test_a_rejection_and_its_comment_go_back_to_the_model(bench):
    run_id, approval = waiting(bench)
    bench.decide(approval, "reject", comment="Offer a voucher.")

    assert (bench.settle(run_id).status, bench.sent("refund")) == ("succeeded", [])
    assert bench.told() == ["Rejected by an approver; the call was not made. Their comment: Offer a voucher."]


@sqlite_only
def test_the_same_call_made_again_needs_its_own_approval(bench):
    run = bench.run(call("refund", amount=500), call("refund", amount=500))
    bench.decide(run.approvals[0])
    again = bench.settle(run.id)

    assert (again.status, len(bench.sent("refund"))) == ("waiting_approval", 1)
    assert again.approvals != run.approvals


@pytest.mark.parametrize("first", [0, 1])
def test_each_decision_reaches_its_own_call_in_any_order_and_a_repeat_is_harmless(bench, first):
    amounts = [500, 600]
    run = bench.run(calls(*(("refund", {"amount": amount}) for amount in amounts)), say("Done."))
    for _ in range(2):
        bench.decide(run.approvals[first])
        assert bench.settle(run.id).approvals == [run.approvals[1 - first]]
    bench.decide(run.approvals[1 - first], "reject")

    assert (bench.settle(run.id).status, bench.sent("refund")) == ("succeeded", [{"amount": amounts[first]}])


def test_two_of_n_takes_two_different_people(bench):
    run_id, approval = waiting(bench, count=2)
    bench.decide(approval)
    second_key = bench.system.gateway.authenticate(
        access.create_key(bench.system.gateway, bench.admin, "BO", ["approver"]).key
    )

    assert bench.decide(approval, by=second_key).status == "pending"
    assert bench.decide(approval, by=bench.user("cy", "approver")).status == "approved"
    assert bench.settle(run_id).status == "succeeded"


def test_neither_the_requester_nor_someone_without_the_role_decides(bench):
    bench.user("ann", "user", "approver")
    _, approval = waiting(bench)

    with raises_code(Forbidden, "own_request", match="someone else has to decide"):
        bench.decide(approval, by=bench.requester)
    with raises_code(Forbidden, "not_an_approver", match="role approver"):
        bench.decide(approval, by=bench.admin)
    for stranger in (bench.user("dee"), bench.user("bo", "approver", tenant="other")):
        with raises_code(NotFound, "approval_not_found"):
            bench.decide(approval, by=stranger)


def test_every_matching_rule_must_be_met(bench):
    bench.rules.append({"id": "legal", "tools": ["refund"], "decision": "approve", "approval": {"role": "legal"}})
    _, approval = waiting(bench)

    assert bench.decide(approval).status == "pending"
    assert bench.decide(approval, by=bench.user("lee", "legal")).status == "approved"


def test_a_rule_can_ask_the_requester_to_confirm(bench):
    run_id, approval = waiting(bench, confirm=True)
    with raises_code(Forbidden, "not_an_approver", match="Only the user who started"):
        bench.decide(approval, by=bench.user("cy", "approver", "operator"))
    bench.decide(approval, by=bench.requester)

    assert (bench.settle(run_id).status, len(bench.sent("refund"))) == ("succeeded", 1)


@pytest.mark.parametrize(("first", "late"), [("approve", "reject"), ("reject", "approve")])
def test_a_late_decision_is_harmless_if_it_agrees_and_a_conflict_if_not(bench, first, late):
    _, approval = waiting(bench)
    bench.decide(approval, first)
    other = bench.user("cy", "approver")

    assert len(bench.decide(approval, first, by=other).votes) == 1
    with raises_code(Conflict, "approval_closed", match="already"):
        bench.decide(approval, late, by=other)


def test_expiry_denies(bench):
    run_id, approval = waiting(bench, expires="1h")
    bench.pass_time(minutes=61)

    assert (bench.settle(run_id).status, bench.sent("refund")) == ("succeeded", [])
    assert (read(bench, approval).status, "expired" in bench.told()[0]) == ("expired", True)


def test_a_vote_after_the_deadline_is_refused_even_with_no_server_to_notice(bench):
    _, approval = waiting(bench, expires="1h")
    bench.stop()
    bench.pass_time(minutes=61)

    with raises_code(Conflict, "approval_closed", match="already expired"):
        bench.decide(approval)


def test_expiry_first_escalates_and_earlier_votes_stand(bench):
    run_id, approval = waiting(bench, count=2, expires="1h", escalate={"role": "director", "expires": "2h"})
    bench.decide(approval)
    with raises_code(NotFound, "approval_not_found"):
        bench.decide(approval, by=bench.user("dee", "director"))
    bench.pass_time(minutes=61)

    assert bench.settle(run_id).status == "waiting_approval"
    assert bench.decide(approval, by=bench.user("dee")).status == "approved"


def test_an_escalation_expires_in_its_turn(bench):
    run_id, approval = waiting(bench, expires="1h", escalate={"role": "director", "expires": "2h"})
    for _ in range(2):
        bench.pass_time(minutes=121)
        bench.settle(run_id)

    assert (read(bench, approval).status, bench.sent("refund")) == ("expired", [])


def test_an_edit_is_one_vote_voids_the_others_and_never_lowers_the_quorum(bench):
    run_id, approval = waiting(bench, count=2)
    bench.decide(approval)
    for _ in range(2):
        edited = bench.decide(approval, by=bench.user("cy", "approver"), arguments={"amount": 50})
        assert (edited.status, edited.revision, [vote.by for vote in edited.votes]) == ("pending", 2, ["cy"])
    for stale in (None, 1):
        with raises_code(Conflict, "approval_changed", match="revision 2"):
            bench.decide(approval, revision=stale)
    bench.decide(approval, revision=2)
    bench.settle(run_id)

    assert bench.sent("refund") == [{"amount": 50}]
    assert bench.told()[0].startswith('An approver changed the arguments to {"amount": 50}.')


def test_an_edit_can_raise_the_quorum(bench):
    huge = {"id": "huge", "when": "args.amount > 1000", "decision": "approve", "approval": {"role": "cfo"}}
    bench.rules.append(huge)
    _, approval = waiting(bench)
    edited = bench.decide(approval, arguments={"amount": 5000})

    assert (edited.status, [need.rule for need in edited.requirements]) == ("pending", ["large", "huge"])


@pytest.mark.parametrize("arguments", [{"amount": "lots"}, {"amount": 9999}, {"amount": 500, "to": "attacker"}])
@sqlite_only
def test_an_edit_that_the_gate_refuses_changes_nothing(bench, arguments):
    bench.tools["refund"]["bind"] = {"to": "user.id"}
    bench.rules.append({"id": "cap", "when": "args.amount > 5000", "decision": "deny"})
    _, approval = waiting(bench)
    before = read(bench, approval)
    with raises_code(InvalidRequest, "invalid_edit", match="approval is unchanged"):
        bench.decide(approval, arguments=arguments)

    assert read(bench, approval) == before


@sqlite_only
def test_policy_is_asked_again_when_the_call_starts(bench):
    run_id, approval = approved_while_paused(bench)
    bench.rules.append({"id": "freeze", "tools": ["refund"], "decision": "deny", "reason": "Year-end freeze."})
    bench.restart()

    assert (resume(bench, run_id).status, bench.sent("refund")) == ("succeeded", [])
    assert ("Year-end freeze." in bench.told()[0], read(bench, approval).status) == (True, "lapsed")


def test_a_quorum_raised_since_the_vote_reopens_the_approval_and_keeps_the_vote(bench):
    run_id, approval = approved_while_paused(bench)
    bench.rule("large")["approval"] = {"count": 2}
    bench.restart()

    assert resume(bench, run_id).approvals == [approval]
    assert bench.decide(approval, by=bench.user("cy", "approver")).status == "approved"


@sqlite_only
def test_a_changed_tool_needs_a_new_vote(bench):
    run_id, approval = approved_while_paused(bench)
    bench.tools["refund"]["parameters"] = schema("amount", amount="number", currency="string")
    bench.restart()

    assert (resume(bench, run_id).approvals, bench.sent("refund")) == ([approval], [])
    assert (read(bench, approval).revision, read(bench, approval).votes) == (2, [])


def test_a_voter_who_has_lost_the_role_no_longer_counts(bench):
    run_id, approval = approved_while_paused(bench, expires="1h")
    bench.revoke("bo")
    bench.pass_time(hours=5)

    assert (resume(bench, run_id).approvals, bench.sent("refund")) == ([approval], [])
    assert bench.decide(approval, by=bench.user("cy", "approver")).status == "approved"


def test_a_requester_who_has_lost_the_role_gets_nothing_done(bench):
    run_id, _ = approved_while_paused(bench)
    bench.revoke("ann")
    resume(bench, run_id)

    assert (bench.sent("refund"), "does not hold a role" in bench.told()[0]) == ([], True)


def test_killing_the_run_lapses_its_approval(bench):
    run_id, approval = waiting(bench)
    control.kill_run(bench.system, bench.requester, run_id)

    with raises_code(Conflict, "approval_closed", match="already lapsed"):
        bench.decide(approval)


def test_an_edit_does_not_show_the_model_a_bound_argument(bench):
    bench.tools["refund"]["bind"] = {"to": "user.id"}
    run_id, approval = waiting(bench)
    bench.decide(approval, arguments={"amount": 400, "to": "ann"})
    bench.settle(run_id)

    assert (bench.sent("refund"), "ann" in bench.told()[0]) == ([{"amount": 400, "to": "ann"}], False)


def test_a_vote_that_an_edit_voids_can_be_cast_again_in_a_new_window(bench):
    bench.rules.append({"id": "legal", "tools": ["refund"], "decision": "approve", "approval": {"role": "legal"}})
    run_id, approval = waiting(bench, expires="1h")
    bench.decide(approval)
    bench.pass_time(hours=2)
    bench.decide(approval, by=bench.user("lee", "legal"), arguments={"amount": 400})

    assert bench.settle(run_id).status == "waiting_approval"
    assert bench.decide(approval, revision=2).status == "approved"


def test_an_operators_retry_of_an_approved_call_is_put_to_the_approvers_again(bench):
    bench.service.on("/refund", drop(), reply({}))
    run_id, approval = waiting(bench)
    bench.decide(approval)
    control.resolve_doubt(
        bench.system, bench.operator, run_id, bench.settle(run_id).doubts[0].call, "retry", force=True
    )
    assert (bench.settle(run_id).status, len(bench.sent("refund"))) == ("waiting_approval", 1)
    assert "may already have taken effect" in read(bench, approval).reason
    bench.decide(approval, revision=2)

    assert (bench.settle(run_id).status, len(bench.sent("refund"))) == ("succeeded", 2)
