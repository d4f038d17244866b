"""Sums and counts that rules limit, and rules that are only shadows."""

import pytest

from pawl.features.audit import retention
from pawl.features.runs import control
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.support.model_server import call, calls, say
from tests.support.tool_server import OK, drop, reply


def limit(bench, decision="deny", **total):
    bench.rules.append({"id": "cap", "tools": ["refund"], "decision": decision, "total": total})
    return bench.rule("cap")


def refunds(bench, *amounts, **options):
    """The amounts of this run that were sent."""
    before = len(bench.sent("refund"))
    wanted = [each if isinstance(each, dict) else {"amount": each} for each in amounts]
    bench.run(calls(*(("refund", arguments) for arguments in wanted)), say("Done."), **options)
    return [sent["amount"] for sent in bench.sent("refund")[before:]]


def test_fifteen_small_refunds_do_not_slip_under_the_limit_of_a_run(bench):
    limit(bench, sum="args.amount", per="run", above=100)

    assert refunds(bench, *[100] * 15) == [100]
    assert "would bring its total above 100" in bench.told()[-1]
    assert refunds(bench, 99.7, 0.1, 0.1, 0.1, 0.01) == [99.7, 0.1, 0.1, 0.1]


def test_racing_runs_cannot_overspend(bench):
    limit(bench, sum="args.amount", within="1h", above=250)
    bench.model.reply_to = lambda body: say("Done.") if body["messages"][2:] else call("refund", amount=100)
    started = [bench.start(user=bench.user(f"user{number % 3}")) for number in range(20)]

    assert {bench.settle(run_id).status for run_id in started} == {"succeeded"}
    assert len(bench.sent("refund")) == 2


def test_a_total_is_kept_for_each_user_and_tenant_and_outlives_restarts_and_erasure_until_its_window_ends(bench):
    limit(bench, per="user", within="24h", above=1)
    first = bench.run(call("refund", amount=5), say("Done."))
    retention.erase_run(bench.restart().system.gateway, bench.admin, first.id, "Old")

    assert refunds(bench, 6) == []
    assert refunds(bench, 7, user=bench.user("a.nn")) + refunds(bench, 8, user=bench.user("ann", tenant="acme")) == [
        7,
        8,
    ]
    bench.pass_time(hours=24, seconds=1)
    assert refunds(bench, 9, 10) == [9]


def test_a_payee_is_the_same_however_it_is_spelt(sqlite_bench):
    bench = sqlite_bench
    limit(bench, sum="args.amount", per="args.to", within="1h", above=100)
    payees = ["138 0013 8000", "+8613800138000", "13800138000 ", "Acme Ltd", "ACME-ltd", "Other"]

    assert refunds(bench, *({"amount": 60 + n, "to": to} for n, to in enumerate(payees))) == [60, 63, 65]


def test_a_sum_over_a_masked_number_is_not_recorded(sqlite_bench):
    bench = sqlite_bench
    limit(bench, sum="args.amount", per="run", above=100)
    bench.tools["refund"]["reveal"] = ["amount"]
    run = bench.run(call("refund", amount="[PHONE_1]"), say("No."), task="13800138000")

    assert ("above 100" in bench.told()[0], "13800138000" in str(bench.events(run.id))) == (True, False)


def test_a_negative_amount_makes_no_room(sqlite_bench):
    limit(sqlite_bench, sum="args.amount", per="run", above=100)

    assert refunds(sqlite_bench, -500, 100, 100) == [100]


def test_a_refused_call_gives_its_share_back_and_one_in_doubt_only_once_it_is_resolved(bench):
    limit(bench, within="1h", above=1)
    bench.service.on("/refund", reply({}, 409), drop(), OK)
    refunds(bench, 1)
    doubting = bench.run(call("refund", amount=2))

    assert (doubting.status, refunds(bench, 3)) == ("in_doubt", [])
    control.kill_run(bench.system, bench.operator, doubting.id)
    control.resolve_doubt(bench.system, bench.operator, doubting.id, "call00001", "not_happened", force=True)
    assert refunds(bench, 4, 5) == [4]


def test_a_total_is_checked_again_when_an_approved_call_starts(sqlite_bench):
    bench = sqlite_bench
    limit(bench, sum="args.amount", within="1h", above=550)
    waiting = bench.run(call("refund", amount=500))
    refunds(bench, 100)
    bench.model.script(say("No."))
    bench.decide(waiting.approvals[0])
    bench.settle(waiting.id)

    assert bench.sent("refund") == [{"amount": 100}]
    assert [each["totals"] for each in bench.events(waiting.id, "call.decided")] == [{"cap": 500}, {"cap": 600}]


def test_passing_a_total_asks_a_person_only_for_a_call_that_some_rule_permits(sqlite_bench):
    bench = sqlite_bench
    limit(bench, "approve", sum="args.amount", per="run", above=50)
    bench.rules.remove(bench.rule("large"))

    assert (refunds(bench, 500), "No rule allows" in bench.told()[0]) == ([], True)
    assert bench.run(call("refund", amount=60)).status == "waiting_approval"


def test_a_shadow_rule_is_recorded_and_decides_nothing_even_if_it_fails(sqlite_bench):
    bench = sqlite_bench
    limit(bench, per="run", above=1)["shadow"] = True
    bench.rules.append({"id": "typo", "tools": ["note"], "when": "args.nothing", "decision": "deny", "shadow": True})
    bench.rule("reads")["shadow"] = True
    run = bench.run(calls(*[("refund", {"amount": 5})] * 2, ("note", {}), ("lookup", {})), say("Done."))

    decided = [(e["decision"], e["shadow_rules"], e["shadow_decision"]) for e in bench.events(run.id, "call.decided")]
    assert decided == [
        ("allow", [], None),
        ("allow", ["cap"], "deny"),
        ("allow", ["typo"], "deny"),
        ("deny", ["reads"], "allow"),
    ]


@pytest.mark.parametrize(
    ("decision", "total", "fault"),
    [
        ("deny", {"above": 1}, "grow for ever"),
        ("allow", {"per": "run", "above": 1}, "beside a rule that allows"),
        ("deny", {"per": "usr", "within": "1h", "above": 1}, "Did you mean 'user'"),
    ],
)
def test_a_total_that_cannot_be_meant_is_a_fault(sqlite_bench, decision, total, fault):
    limit(sqlite_bench, decision, **total)

    with pytest.raises(WorkspaceError, match=fault):
        load_workspace(sqlite_bench.write())
