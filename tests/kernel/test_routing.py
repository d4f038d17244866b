"""A route binds who may vote and who sees the approval, and is followed again when the call starts."""

import asyncio

import pytest

from pawl.domain.errors import Forbidden, NotFound, Unavailable
from pawl.features.approvals import jobs as approvals_jobs
from pawl.features.approvals import service as approvals
from pawl.features.audit.verification import verify_journal
from pawl.features.evals.replay import replay_run
from pawl.features.policy.explain import explain_call, explain_situation
from pawl.features.policy.replay import replay_policy
from pawl.features.policy.test_runner import run_tests_offline
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.gateway.identity.callers import act_for
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.oidc_provider import GROUPS, Issuer, oidc_settings
from tests.support.staff import ask, awaited, employ, read, reorganise


@pytest.fixture
def b(sqlite_bench, monkeypatch):
    monkeypatch.setattr(approvals_jobs, "POLL_SECONDS", 3600)
    return sqlite_bench


def test_only_the_manager_sees_it_and_decides_it(bench):
    run_id, approval = ask(employ(bench, who="manager"))
    bo, cy = bench.approver, bench.user("cy", "approver")

    assert (awaited(bench, bo), awaited(bench, cy), awaited(bench, bench.requester)) == (1, 0, 0)
    assert read(bench, approval).requirements[0].asks == "bo, the requester's manager, as approver"
    with raises_code(NotFound, "approval_not_found"):
        bench.decide(approval, by=cy)
    with raises_code(NotFound, "run_not_found"):
        runs.get_run(bench.system, cy, run_id)
    with raises_code(Forbidden, "not_an_approver", match="It asks bo, the requester's manager"):
        bench.decide(approval, by=bench.user("al", "approver", "auditor"))
    bench.decide(approval, by=bo)

    assert (bench.settle(run_id).status, bench.sent("refund")) == ("succeeded", [{"amount": 500}])
    assert verify_journal(bench.system, bench.admin).ok


def test_a_department_is_its_holders_of_the_role_less_the_requester(b):
    employ(b, same="Department", count=2)
    ann = b.user("ann", "user", "approver")
    run_id, approval = ask(b, ann)
    outsiders = b.user("cy", "approver", department="Sales"), b.user("flo", department="Sales")

    assert [awaited(b, user) for user in (ann, *outsiders)] == [0, 0, 0]  # the directory's word counts over a key's
    with raises_code(Forbidden, "own_request", match="You started this run"):
        b.decide(approval, by=ann)
    assert b.decide(approval, by=b.user("ed", "approver")).status == "pending"
    assert b.decide(approval, by=b.user("gil", "approver", department="SALES")).status == "approved"
    assert b.settle(run_id).status == "succeeded"
    assert [vote["attributes"] for vote in b.events(run_id, "approval.voted")] == [
        {"department": "sales"},
        {"department": "SALES"},
    ]


@pytest.mark.parametrize(("name", "why"), [("zoe", "manager is not known"), ("di", "manager is the requester")])
def test_with_no_manager_nobody_is_asked_until_it_escalates(b, name, why):
    employ(b, who="manager", expires="1h", escalate={"role": "director"})
    run_id, approval = ask(b, b.user(name, "user", "approver"))

    assert read(b, approval).requirements[0].asks.startswith(f"nobody, because the requester's {why}")
    assert (awaited(b, b.approver), awaited(b, b.user(name))) == (0, 0)
    with raises_code(Forbidden, "own_request"):
        b.decide(approval, by=b.user(name))
    b.pass_time(hours=1)
    until(lambda: b.events(run_id, "approval.escalated"))
    assert b.decide(approval, by=b.user("max", "director")).status == "approved"


def test_the_fallback_is_asked_only_where_the_route_finds_nobody(b):
    employ(b, who="manager.manager", fallback="controller")
    (_, anns), (_, zoes) = ask(b), ask(b, b.user("zoe"))
    controller = b.user("kim", "controller")

    assert [item.id for item in approvals.list_approvals(b.system, controller).items] == [zoes]
    assert b.decide(anns, by=b.user("di", "approver")).status == "approved"
    assert b.decide(zoes, by=controller).status == "approved"


def test_a_vote_of_someone_who_is_no_longer_the_manager_starts_nothing(b):
    run_id, approval = ask(employ(b, who="manager"))
    control.pause_run(b.system, b.operator, run_id)
    b.decide(approval)
    reorganise(b, "ann,bo", "ann,cy")
    control.resume_run(b.system, b.operator, run_id)

    assert (b.settle(run_id).status, b.sent("refund")) == ("waiting_approval", [])
    b.decide(approval, by=b.user("cy", "approver"))
    assert b.settle(run_id).status == "succeeded"


def test_a_vote_of_someone_who_has_left_the_department_lapses(b):
    run_id, approval = ask(employ(b, same="department", count=2))
    b.decide(approval)
    reorganise(b, "bo,di,Sales", "bo,di,Legal")
    b.decide(approval, by=b.user("ed", "approver"))

    assert (b.settle(run_id).status, b.sent("refund")) == ("waiting_approval", [])
    assert [vote.by for vote in read(b, approval).votes] == ["ed"]


def test_a_former_manager_is_refused_and_the_new_one_asked(b):
    _, approval = ask(employ(b, who="manager"))
    b.stop()
    reorganise(b, "ann,bo", "ann,cy")

    with raises_code(Forbidden, "not_an_approver", match="It asks cy"):
        b.decide(approval)
    assert (awaited(b, b.approver), awaited(b, b.user("cy", "approver"))) == (0, 1)


def test_what_waits_follows_the_directory(b, monkeypatch):
    monkeypatch.setattr(approvals_jobs, "POLL_SECONDS", 0.01)
    employ(b, who="manager")
    waiting = [ask(b), ask(b), ask(b, b.user("ed"))]
    reorganise(b, "ann,bo", "ann,cy")
    cy = b.user("cy", "approver")

    until(lambda: len(approvals.list_approvals(b.system, cy).items) == 2)
    assert [len(b.events(run_id, "approval.requested")) for run_id, _ in waiting] == [2, 2, 1]


def test_a_broken_directory_opens_nothing_not_even_to_the_fallback(b):
    employ(b, who="manager", fallback="approver").serve()
    reorganise(b, "user,", "name,")
    _, approval = ask(b)

    assert read(b, approval).requirements[0].asks == "nobody, because the directory cannot be read"
    with raises_code(Unavailable, "directory_unusable", match=r"staff\.csv:1: no column is named 'user'"):
        b.decide(approval, by=b.user("al", "approver", "auditor"))


def test_the_newest_token_says_who_the_manager_is(b):
    with Issuer() as issuer:
        roles = {"map": GROUPS | {"bosses": ["approver"]}}
        b.settings["oidc"] = oidc_settings(issuer.url, attributes={"manager": "boss"}, roles=roles)
        b.rule("large")["approval"] = {"who": "manager"}
        sign_in, issued = b.system.gateway.authenticate, issuer.claims()["iat"]
        first = issuer.token(boss="Bo@corp.test", iat=issued - 9)
        _, approval = ask(b, sign_in(first))
        bo, cy = (sign_in(issuer.token(name, ["bosses"])) for name in ("bo", "cy"))
        sign_in(issuer.token(boss="cy@corp.test"))
        sign_in(first)

    with raises_code(Forbidden, "not_an_approver"):
        b.decide(approval, by=bo)
    assert b.decide(approval, by=cy).status == "approved"
    assert verify_journal(b.system, b.admin).ok


def test_the_holder_of_a_service_does_not_approve_what_came_through_it(b):
    employ(b, who="manager", fallback="approver").settings["roles"] = {"front": {"acts_for": {}}}
    bo = b.user("bo", "front", "approver", "auditor")
    _, approval = ask(b, act_for(b.system.gateway, bo, "ann"))

    assert awaited(b, bo) == 0
    with raises_code(Forbidden, "own_request", match="You started this run"):
        b.decide(approval, by=bo)


def test_reminders_come_at_their_interval_and_stop(b):
    run_id, approval = ask(employ(b, remind={"every": "1h", "times": 2}))
    for reminders in (1, 2):
        b.pass_time(hours=3)  # the two that were missed are not made up for
        until(lambda reminders=reminders: len(b.events(run_id, "approval.reminded")) == reminders)

    run = b.system.recorder.record(run_id, lambda tx: tx.run).result()
    assert (run.status, run.wake_at) == ("waiting_approval", read(b, approval).expires_at)


def test_the_policy_tools_show_the_route(b):
    refund = {"tool": "refund", "args": {"amount": 500}}
    cases = [({"id": "ann"}, "bo"), ({"attributes": {"manager": "Cy"}}, "cy"), ({}, "nobody"), ({"id": "ann"}, "cy")]
    b.files["policies/a.test.yaml"] = {
        "cases": [{"name": "n", **refund, "expect": "approve", "user": user, "asks": asks} for user, asks in cases]
    }
    run_id, _ = ask(employ(b, who="manager"))
    b.stop()
    reorganise(b, "ann,bo", "ann,di")
    explained = [explain_call(b.system, b.admin, run_id, "call00001", current=current) for current in (False, True)]
    explained.append(explain_situation(b.system, b.admin, refund | {"user": {"id": "cy"}}))
    reorganise(b, "ann,di", "ann,bo")

    assert [each.asks[0].route.found for each in explained] == ["bo", "di", "di"]
    assert [case.failure for case in run_tests_offline(b.root).cases] == [
        *[None] * 3,
        "Expected these to be asked: cy. These are: bo.",
    ]
    assert [load.role for load in replay_policy(b.system, b.admin).workload] == ["approver (manager)"]


def test_the_stage_finds_approvers_even_for_someone_whom_no_directory_lists(b):
    employ(b, who="manager.manager", fallback="approver")
    b.rules.append(b.rule("large") | {"id": "peers", "approval": {"same": "department", "fallback": "approver"}})
    run_id, approval = ask(b, b.user("zoe"))
    b.decide(approval)
    assert b.settle(run_id).status == "succeeded"
    b.stop()

    assert not asyncio.run(replay_run(b.system, b.admin, run_id)).departs


def test_an_old_sign_in_does_not_keep_someone_in_a_department(b):
    with Issuer() as issuer:
        b.settings["oidc"] = oidc_settings(issuer.url, attributes={"department": "dept"}, roles={"map": GROUPS})
        b.rule("large")["approval"] = {"same": "department", "expires": "30d"}
        name = b.system.gateway.authenticate(issuer.token(dept="Sales")).id
        cy = b.user(name, "approver", department="Legal")
        ask(b, b.user("zoe", department="Sales"))
    seen = awaited(b, cy)
    b.pass_time(days=8)

    assert (seen, awaited(b, cy)) == (1, 0)


def test_the_counter_knows_who_has_voted_and_who_is_to_confirm(b):
    employ(b, same="department", count=2)
    b.rules += [
        b.rule("large") | {"id": n, "approval": q}
        for n, q in (("sure", {"confirm": True}), ("boss", {"who": "manager"}))
    ]
    _, approval = ask(b)
    b.decide(approval)
    reorganise(b, "ann,bo", "ann,cy")
    b.decide(approval, by=b.user("ed", "approver"))

    assert [awaited(b, user) for user in (b.approver, b.user("cy", "approver"), b.requester)] == [0, 1, 1]
