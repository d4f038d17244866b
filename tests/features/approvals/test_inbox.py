"""The inbox: its order, and whom each item waits for."""

from pawl.features.approvals import inbox
from tests.support import showroom
from tests.support.model_server import call


def waits_for(bench, user):
    """The runs of the items that are theirs, which the count has to agree with."""
    theirs = [item.run_id for item in inbox.read(bench.system, user).items if item.yours]
    assert inbox.count(bench.system, user) == len(theirs)
    return theirs


def test_doubts_come_first_then_the_approval_that_expires_soonest_and_each_waits_for_whoever_can_act(bench):
    showroom.furnish(bench)
    made = showroom.fill(bench)
    by_urgency = [run.id for run in (made.doubting, made.mailing, made.paused, made.waiting, made.flowing)]

    assert waits_for(bench, bench.user("dana", *showroom.EVERY_ROLE)) == by_urgency
    assert waits_for(bench, bench.approver) == [*by_urgency[1:3], by_urgency[4]]  # they have voted on the other
    assert waits_for(bench, bench.operator) == by_urgency[:1]
    assert waits_for(bench, bench.requester) == [made.asking.id]
    assert inbox.read(bench.system, bench.user("dee", *showroom.EVERY_ROLE, tenant="acme")).items == []
    bench.decide(made.waiting.approvals[0], by=bench.user("cy", "approver"), arguments={"order": 1, "amount": 999})
    assert waits_for(bench, bench.approver) == by_urgency[1:]


def test_a_confirmation_waits_for_the_requester_and_a_long_list_is_cut(sqlite_bench, monkeypatch):
    bench = sqlite_bench
    bench.rule("large")["approval"] = {"confirm": True}
    first, _ = (bench.run(call("refund", amount=500)) for _ in range(2))

    assert (len(waits_for(bench, bench.requester)), waits_for(bench, bench.approver)) == (2, [])
    monkeypatch.setattr(inbox, "SHOWN", 1)
    shown = inbox.read(bench.system, bench.requester)
    assert ([item.run_id for item in shown.items], shown.more) == ([first.id], True)
