"""A rule reads the facts before people are asked, and again before the call starts."""

import asyncio
import threading

import pytest

from pawl.features.audit.verification import verify_journal
from pawl.features.evals.replay import replay_run
from pawl.features.policy.replay import replay_policy
from pawl.features.runs import control
from pawl.kernel import rechecks
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.support.bench import schema, until
from tests.support.model_server import call, calls, say
from tests.support.staff import ask, read
from tests.support.tool_server import hang, hold, reply

PAID, REFUNDED = reply({"status": "paid", "seen": 1}), reply({"status": "refunded", "seen": 2})


@pytest.fixture
def b(sqlite_bench):
    recheck = {"tool": "order", "arguments": {"id": "args.amount + 1"}, "fields": ["status", "buyer.email"]}
    sqlite_bench.add_tool("order", "read", schema(id="integer"), listed=False)
    sqlite_bench.rule("large")["recheck"] = recheck
    return sqlite_bench


def facts(bench, approval):
    return [(fact.field, fact.before, fact.value) for fact in read(bench, approval).facts if fact.changed]


def test_the_call_goes_if_the_fields_that_count_are_as_they_were(b):
    b.tools["order"]["cache"] = {"fresh": "1h"}
    b.service.on("/order", PAID, reply({"status": "paid", "seen": "zq"}))
    run_id, approval = ask(b)
    assert [(fact.field, fact.value) for fact in read(b, approval).facts] == [("status", "paid"), ("buyer.email", None)]
    b.decide(approval)

    assert b.settle(run_id).status == "succeeded"
    assert [request.path for request in b.service.requests] == ["/order", "/order", "/refund"]
    assert b.sent("order") == [{"id": 501}] * 2
    assert "zq" not in str(b.model.requests)
    assert verify_journal(b.system, b.admin).ok


def test_a_change_voids_the_votes_and_is_shown_masked(b):
    b.rule("large")["approval"] = {"count": 2}
    b.service.on("/order", *(reply({"buyer": {"email": f"{name}@corp.test"}}) for name in ("mei", "eve")))
    run_id, approval = ask(b)
    voters = b.approver, b.user("cy", "approver")
    for voter in voters:
        b.decide(approval, by=voter)

    assert (b.settle(run_id).status, b.sent("refund")) == ("waiting_approval", [])
    view = read(b, approval)
    assert (view.revision, view.votes, facts(b, approval)) == (2, [], [("buyer.email", "[EMAIL_1]", "[EMAIL_2]")])
    assert "@corp.test" not in str(b.events(run_id))
    for voter in voters:
        b.decide(approval, by=voter, revision=2)
    assert (b.settle(run_id).status, len(b.sent("refund"))) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("second", "why"),
    [(reply({"error": "zq"}, 404), "'order' failed"), (reply({"state": "paid"}), "has none of the fields")],
)
def test_without_the_facts_the_call_does_not_go(b, second, why):
    b.tools["order"]["fallback"] = "lookup"
    b.service.on("/order", PAID, second)
    run_id, approval = ask(b)
    b.decide(approval)

    assert (b.settle(run_id).status, b.sent("refund"), b.sent("lookup")) == ("succeeded", [], [])
    assert why in b.told()[0]
    assert "zq" not in b.told()[0]
    assert replay_policy(b.system, b.admin).changed == 0


@pytest.mark.parametrize("decision", ["deny", "approve"])
def test_the_read_passes_the_gate(b, decision):
    b.rules.append({"id": "orders", "tools": ["order"], "decision": decision})
    run = b.run(call("refund", amount=500), say("Done."))

    assert (run.status, b.service.requests, b.events(run.id, "approval.requested")) == ("succeeded", [], [])
    assert "'order' was denied" in b.told()[0]


def test_the_read_neither_taints_the_run_nor_passes_for_one_of_the_models(b):
    b.service.on("/order", PAID)
    b.rules.append({"id": "sees", "when": "has(results.order) || size(run.calls) > 1", "decision": "deny"})
    b.rules.append({"id": "clean", "tools": ["refund"], "when": "run.tainted || run.calls != []", "decision": "deny"})
    run_id, approval = ask(b)
    b.decide(approval)

    assert (b.settle(run_id).status, len(b.sent("refund"))) == ("succeeded", 1)


def test_facts_that_keep_changing_end_in_a_denial(b):
    b.service.on("/order", *(reply({"status": number}) for number in range(9)))
    run_id, approval = ask(b)
    for revision in range(1, rechecks.MAX_CHANGES + 2):
        b.decide(approval, revision=revision)
        status = b.settle(run_id).status

    assert (status, b.sent("refund")) == ("succeeded", [])
    assert "changed after each of 4 approvals" in b.told()[0]


def test_a_read_from_before_a_pause_is_made_again(b):
    answer = threading.Event()
    b.service.on("/order", PAID, hold(answer, PAID), REFUNDED)
    run_id, approval = ask(b)
    b.decide(approval)
    until(lambda: len(b.sent("order")) == 2)
    control.pause_run(b.system, b.operator, run_id)
    answer.set()
    until(lambda: len(b.events(run_id, "call.evaluated")) == 2)
    b.pass_time(minutes=2)
    control.resume_run(b.system, b.operator, run_id)

    assert (b.settle(run_id).status, b.sent("refund")) == ("waiting_approval", [])
    assert facts(b, approval) == [("status", "paid", "refunded")]


def test_a_read_that_the_end_of_the_server_cut_short_is_made_again(b):
    b.service.on("/order", PAID, hang(), PAID)
    run_id, approval = ask(b)
    b.decide(approval)
    until(lambda: len(b.sent("order")) == 2)
    b.restart()

    assert (b.settle(run_id).status, len(b.sent("order")), len(b.sent("refund"))) == ("succeeded", 3, 1)


def test_the_second_of_two_approved_calls_sees_what_the_first_did(b):
    b.service.on("/order", PAID, PAID, PAID, REFUNDED)
    run = b.run(calls(*[("refund", {"amount": 500})] * 2), say("Done."))
    b.stop()
    for approval in run.approvals:
        b.decide(approval)

    assert (b.settle(run.id).approvals, len(b.sent("refund"))) == (run.approvals[1:], 1)


@pytest.mark.parametrize("second", [REFUNDED, reply({}, 404)])
def test_a_replay_meets_the_same_facts(b, second):
    b.service.on("/order", PAID, second)
    run_id, approval = ask(b)
    b.decide(approval)
    if b.settle(run_id).approvals:
        b.decide(approval, "reject", revision=2)
    assert b.settle(run_id).status == "succeeded"
    b.stop()
    told, sent = b.told(), len(b.service.requests)

    assert not asyncio.run(replay_run(b.system, b.admin, run_id)).departs
    assert (b.told(), len(b.service.requests)) == (told, sent)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"tool": "ordr"}, "unknown tool 'ordr'"),
        ({"tool": "note", "arguments": {}}, "'note' is not a read"),
        ({"arguments": {"ids": "1"}}, "'order' has no such argument"),
    ],
)
def test_mistakes_are_found_when_the_rule_is_loaded(b, change, fault):
    b.rule("large")["recheck"] |= change
    with pytest.raises(WorkspaceError, match=fault):
        load_workspace(b.write())


def test_a_flows_call_is_rechecked_and_its_step_routed(b):
    steps = [{"id": "go", "approval": {"who": "boss"}}, {"id": "pay", "tool": "refund", "arguments": {"amount": 500}}]
    b.agent["flow"] = steps
    b.service.on("/order", PAID, REFUNDED)
    run_id = b.start(user=b.user("ann", boss="cy"))
    b.decide(b.settle(run_id).approvals[0], by=b.user("cy", "approver"))
    for revision in (1, 2):
        b.decide(b.settle(run_id).approvals[0], revision=revision)

    assert (b.settle(run_id).status, len(b.sent("order")), len(b.sent("refund"))) == ("succeeded", 3, 1)


def test_an_edit_that_the_rule_no_longer_matches_is_still_rechecked(b):
    b.service.on("/order", PAID, REFUNDED)
    run_id, approval = ask(b)
    b.decide(approval, arguments={"amount": 80})

    assert (b.settle(run_id).status, b.sent("refund")) == ("waiting_approval", [])
    assert facts(b, approval) == [("status", "paid", "refunded")]


def test_a_star_in_a_field_is_any_key(b):
    b.rule("large")["recheck"]["fields"] = ["status", "lines.*.paid"]
    b.service.on("/order", *(reply({"status": "open", "lines": {"a": {"paid": paid, "at": 1}}}) for paid in (5, 0)))
    run_id, approval = ask(b)
    b.decide(approval)

    assert (b.settle(run_id).status, b.sent("refund")) == ("waiting_approval", [])
    assert facts(b, approval) == [("lines.*.paid", {"a": 5}, {"a": 0})]


@pytest.mark.parametrize("field", ["payment.stauts", "paymnet.status", "payment.Status"])
def test_a_misspelt_field_still_notices_a_change(b, field):
    b.rule("large")["recheck"]["fields"] = ["id", field]
    b.service.on("/order", *(reply({"id": 1, "payment": {"status": status}}) for status in ("paid", "refunded")))
    run_id, approval = ask(b)
    b.decide(approval)

    assert (b.settle(run_id).status, b.sent("refund")) == ("waiting_approval", [])
    assert facts(b, approval) == [("payment.status", "paid", "refunded")]
