"""A deputy has the absent person's say, and nothing else of theirs."""

from datetime import timedelta

import pytest

from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound
from pawl.features.access import service as access
from pawl.features.approvals import cover
from pawl.features.approvals import service as approvals
from pawl.features.audit.verification import verify_journal
from pawl.features.runs import control
from pawl.features.runs import service as runs
from tests.support.errors import raises_code
from tests.support.processes import pawl, pawl_json
from tests.support.staff import ask, awaited, employ, read


@pytest.fixture
def b(sqlite_bench):
    return sqlite_bench


def day(bench, days):
    return f"{bench.system.journal.clock() + timedelta(days=days):%Y-%m-%d}"


def away(bench, user, deputy, **options):
    return cover.name_cover(bench.system.gateway, bench.system.settings, user, deputy.id, day(bench, 2), **options)


def test_a_deputy_votes_for_the_manager_and_both_are_recorded(bench):
    run_id, approval = ask(employ(bench, who="manager"))
    cy = bench.user("cy")
    named = away(bench, bench.approver, cy)

    assert awaited(bench, cy) == 1
    with raises_code(Forbidden, "edit_not_allowed", match="but not edit"):
        bench.decide(approval, by=cy, arguments={"amount": 400})
    for _ in range(2):
        [vote] = bench.decide(approval, by=cy).votes

    assert (vote.by, vote.covering_for, bench.settle(run_id).status) == ("cy", "bo", "succeeded")
    assert bench.events(run_id, "approval.voted")[0]["covering"]["cover"] == named.id
    assert verify_journal(bench.system, bench.admin).ok


def test_neither_one_person_nor_one_absence_makes_two_votes(b):
    _, approval = ask(employ(b, count=2))
    bo, cy, di, ed = b.approver, b.user("cy"), b.user("di", "approver"), b.user("ed")
    for absent, deputy in ((bo, cy), (di, cy), (bo, ed)):
        away(b, absent, deputy)

    assert [b.decide(approval, by=voter).requirements[0].approved for voter in (cy, cy, ed, bo)] == [1, 1, 1, 1]
    assert b.decide(approval, by=di).status == "approved"


def test_cover_never_leads_back_to_the_requester(b):
    employ(b)
    ann, cy = b.user("ann", "user", "approver"), b.user("cy")
    _, approval = ask(b, ann)
    away(b, b.approver, ann)
    away(b, ann, cy)

    assert (awaited(b, ann), awaited(b, cy)) == (0, 0)
    with raises_code(Forbidden, "own_request", match="You started this run"):
        b.decide(approval, by=ann)
    with raises_code(NotFound, "approval_not_found"):
        b.decide(approval, by=cy)


def test_cover_does_not_chain_nor_show_the_past_nor_outlast_its_dates(b):
    (past, decided), (_, approval) = ask(employ(b, expires="9d")), ask(b)
    b.decide(decided)
    cy, ed = b.user("cy"), b.user("ed")
    away(b, b.approver, cy, since=day(b, 1))
    away(b, cy, ed)
    seen = [awaited(b, cy)]
    b.pass_time(days=1)

    assert [item.id for item in approvals.list_approvals(b.system, cy).items] == [approval]
    with raises_code(NotFound, "run_not_found"):
        runs.get_run(b.system, cy, past)
    seen += [awaited(b, cy), awaited(b, ed)]
    b.pass_time(days=2)
    assert [*seen, awaited(b, cy)] == [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("cleared", "refusal"), [("bo", (Forbidden, "not_cleared")), ("cy", (NotFound, "approval_not_found"))]
)
def test_both_have_to_be_cleared(b, cleared, refusal):
    employ(b).settings["roles"] = {"trusted": {"clearance": "confidential"}}
    b.agent["classification"] = b.settings["models"]["default"]["ceiling"] = "confidential"
    bo, cy = (
        b.user(name, role, *["trusted"] * (name == cleared)) for name, role in (("bo", "approver"), ("cy", "user"))
    )
    _, approval = ask(b, b.user("ann", "user", "trusted"))
    away(b, bo, cy)

    with raises_code(*refusal):
        b.decide(approval, by=cy)


def test_a_lesser_key_cannot_lend_the_roles_of_a_greater_one(b):
    ask(employ(b))
    lesser = access.create_key(b.system.gateway, b.admin, b.approver.id, ["user"])
    away(b, b.system.gateway.authenticate(lesser.key), b.user("cy"))

    assert awaited(b, b.user("cy")) == 0


@pytest.mark.parametrize(("then", "sent"), [("withdrawn", 0), ("bo", 0), ("cy", 0), ("over", 1)])
def test_a_covering_vote_is_checked_again_when_the_call_starts(b, then, sent):
    run_id, approval = ask(employ(b))
    named = away(b, b.approver, b.user("cy"))
    control.pause_run(b.system, b.operator, run_id)
    b.decide(approval, by=b.user("cy"))
    if then == "withdrawn":
        cover.withdraw_cover(b.system.gateway, b.approver, named.id)
    elif then == "over":
        b.pass_time(days=5)
    else:
        b.revoke(then)
    control.resume_run(b.system, b.operator, run_id)
    b.settle(run_id)

    assert (len(b.sent("refund")), len(read(b, approval).votes)) == (sent, sent)


def test_who_may_name_whom_and_for_how_long(b):
    employ(b).settings["cover"] = {"longest": "7d", "roles": ["approver", "admin"]}
    bo, cy, root = b.approver, b.user("cy", "approver"), b.user("root", "admin")
    refusals = [
        (cy, "root", 2, "bo", Forbidden, "may not manage keys"),
        (root, "root", 2, "bo", Forbidden, "cannot give yourself"),
        (bo, "Bo", 2, None, InvalidRequest, "themselves"),
        (bo, "cz", 2, None, InvalidRequest, "cz holds no role here"),
        (bo, b.requester.id, 2, None, InvalidRequest, "takes the role approver"),
        (bo, "cy", -1, None, InvalidRequest, "end before it begins"),
        (bo, "cy", 8, None, InvalidRequest, "7 days at most"),
    ]
    for caller, deputy, days, absent, error, why in refusals:
        with pytest.raises(error, match=why):
            cover.name_cover(b.system.gateway, b.system.settings, caller, deputy, day(b, days), absent=absent)
    for _ in range(cover.MAX_COVERS):
        named, repeated = (away(b, root, cy, absent="bo") for _ in range(2))
        assert (named.named_by, repeated.id) == ("root", named.id)
        b.pass_time(minutes=2)
    with raises_code(Conflict, "too_many_covers", match="the limit"):
        away(b, bo, cy)


def test_cover_is_off_unless_configured(b):
    with raises_code(Conflict, "feature_disabled", match="not switched on"):
        away(b, b.approver, b.requester)


def test_from_a_shell(b):
    employ(b).user("cy")
    key = access.create_key(b.system.gateway, b.admin, "bo", ["approver"], expires="1d").key

    assert "count only until" in pawl(b.root, "cover", "name", "cy", "--until", day(b, 3), "--key", key).stdout
    [named] = pawl_json(b.root, "cover", "list")["items"]
    assert pawl_json(b.root, "cover", "withdraw", named["id"], "--key", key)["status"] == "withdrawn"


@pytest.mark.parametrize("order", [("cy", "bo"), ("bo", "cy")])
def test_a_deputy_gets_no_second_vote_by_naming_a_deputy(b, order):
    employ(b, count=2).rules.append(b.rule("large") | {"id": "money", "approval": {"role": "controller"}})
    _, approval = ask(b)
    away(b, b.user("di", "approver", "controller"), b.approver)
    away(b, b.approver, b.user("cy"))

    assert [b.decide(approval, by=b.user(name)).requirements[0].approved for name in order] == [1, 1]
