"""A total is a function of the recorded calls, so no edit, erasure or restore reopens a limit."""

from decimal import Decimal

import pytest
import sqlalchemy as sa

from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound
from pawl.domain.events import CallFinished
from pawl.domain.tools import Outcome
from pawl.features.admin.backup import make_backup
from pawl.features.admin.restore import restore
from pawl.features.audit import retention
from pawl.features.audit.verification import verify_workspace
from pawl.features.policy import enforcement
from pawl.features.policy.explain import explain_call
from pawl.features.policy.replay import replay_policy
from pawl.features.policy.service import reload_policy
from pawl.features.runs import control
from pawl.features.switches.service import lift_switch
from pawl.features.totals import recount as recounting
from pawl.features.totals.service import enter_figure, forecast_totals, list_totals
from pawl.runtime.tables import entries, running
from pawl.runtime.totals import is_recount_required
from pawl.workspace.loader import load_workspace
from tests.kernel.test_totals import limit, refunds
from tests.support.bench import schema, until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.tool_server import OK, drop, reply


@pytest.fixture(autouse=True)
def _reloading_on_request(monkeypatch):
    monkeypatch.setattr(enforcement, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(enforcement, "SETTLE_SECONDS", 600)


def daily(bench, **more):
    return limit(bench, **{"sum": "args.amount", "within": "24h", "above": 200} | more)


def reload(bench):
    bench.write()
    assert not reload_policy(bench.system, bench.admin).faults


def total(bench):
    [view] = list_totals(bench.system, bench.operator).items
    return view


def erase_a_refund(bench, amount, **arguments):
    run = bench.run(call("refund", amount=amount, **arguments), say("Done."))
    retention.erase_run(bench.system.gateway, bench.admin, run.id, "Asked for.")


def enter(bench, amount, *party, rule="cap"):
    return enter_figure(bench.system, bench.operator, rule, amount, "From the bank's statement.", party)


EDITS = {
    "a new name": lambda rule: rule.update(id="renamed"),
    "spaces": lambda rule: rule["total"].update(sum=" (args . amount) "),
    "another expression": lambda rule: rule["total"].update(sum="double(args.amount) * 1.0"),
    "a condition": lambda rule: rule.update(when="args.amount > 0"),
    "another filter": lambda rule: (rule.pop("tools"), rule.update(effects=["write"], when="tool == 'refund'")),
    "per user": lambda rule: rule["total"].update(per="user"),
    "a longer window": lambda rule: rule["total"].update(within="7d"),
}


def test_no_edit_reopens_a_spent_limit_and_replay_predicts_what_it_holds(bench):
    rule = daily(bench)
    assert refunds(bench, 100, 90) == [100, 90]

    for name, edit in EDITS.items():
        edit(rule)
        bench.write()
        [predicted] = replay_policy(bench.system, bench.admin).totals
        reload(bench)
        assert (name, predicted, predicted.spent, refunds(bench, 11)) == (name, total(bench), 190, [])
    assert refunds(bench, 10) == [10]
    assert verify_workspace(bench.system).ok


def test_a_new_rule_and_a_new_exchange_rate_count_the_calls_that_took_effect_before_them(sqlite_bench):
    bench = sqlite_bench
    bench.service.on("/refund", OK, reply({}, 409), drop(), OK)
    refunds(bench, 40, 50)
    doubting = bench.run(call("refund", amount=20))
    refunds(bench, 70, user=bench.user("ann", tenant="acme"))
    rule = daily(bench)
    reload(bench)
    assert total(bench).spent == 60

    rule["total"]["sum"] = "double(args.amount) * 1.1"
    reload(bench)
    assert total(bench).spent == pytest.approx(66)
    control.resolve_doubt(bench.system, bench.operator, doubting.id, "call00001", "not_happened", force=True)
    assert total(bench).spent == pytest.approx(44)


def test_a_window_that_is_shortened_removed_and_brought_back_holds_what_it_held(sqlite_bench):
    bench = sqlite_bench
    rule = daily(bench)
    refunds(bench, 100)
    bench.pass_time(hours=2)
    rule["total"]["within"] = "1h"
    reload(bench)
    assert refunds(bench, 100, 60) == [100, 60]

    rule["total"]["within"] = "24h"
    reload(bench)
    assert total(bench).spent == 260
    bench.rules.remove(rule)
    reload(bench)
    refunds(bench, 5)
    bench.rules.append(rule)
    assert (total(bench.restart()).spent, refunds(bench, 1)) == (265, [])


def test_a_renamed_tool_keeps_its_total(sqlite_bench):
    bench = sqlite_bench
    daily(bench)
    refunds(bench, 100, 100)
    bench.tools["refund"]["name"], bench.agent["tools"] = "pay_back", ["pay_back"]
    for rule in (rule for rule in bench.rules if rule.get("tools") == ["refund"]):
        rule["tools"] = ["pay_back"]
    bench.restart().run(call("pay_back", amount=1), say("No."))

    assert ("above 200" in bench.told()[0], verify_workspace(bench.system).ok) == (True, True)


def test_a_call_that_is_made_while_the_journal_is_read_is_counted(bench, monkeypatch):
    apply = recounting.Recount.apply
    refunds(bench, 100)
    daily(bench)
    with bench.system.database.read() as connection:
        workspace = load_workspace(bench.write())
        recount = recounting.Recount(bench.system, connection, workspace.rules, workspace)
    refunds(bench, 95)
    monkeypatch.setattr(recounting.Recount, "apply", lambda _, transaction: apply(recount, transaction))
    reload(bench)

    assert refunds(bench, 6, 5) == [5]


def test_two_rules_share_a_total_and_each_keeps_its_own_window(sqlite_bench):
    bench = sqlite_bench
    hourly = daily(bench) | {"id": "hourly", "total": {"sum": "args.amount", "within": "1h", "above": 100}}
    bench.rules.append(hourly)

    assert refunds(bench, 100, 1) == [100]
    bench.pass_time(hours=2)
    assert refunds(bench, 100) == [100]
    bench.pass_time(hours=2)
    assert refunds(bench, 1) == []


def test_large_and_tiny_amounts_add_up_exactly(sqlite_bench):
    bench = sqlite_bench
    bench.rules = [{"id": "any", "decision": "allow"}]
    daily(bench, above=900_000_000_000)

    assert refunds(bench, 899_999_999_999.99, 0.00999999, 0.00000001, 0.00000001)[2:] == [0.00000001]
    assert total(bench).spent == Decimal("900000000000")


def test_an_erased_call_keeps_counting_through_a_rename_and_closes_the_limit_when_the_sum_changes(bench):
    rule = daily(bench)
    erase_a_refund(bench, 100)
    rule.update(id="daily", decision="deny")
    rule["total"].update(sum="( args.amount )", within="1h")
    reload(bench)
    rule["total"].update(within="24h")
    reload(bench)
    assert (total(bench).spent, total(bench).closed, refunds(bench, 30)) == (100, False, [30])

    rule["total"]["sum"] = "args.amount + 0"
    bench.write()
    assert replay_policy(bench.system, bench.admin).totals[0].closed
    reload(bench)
    denied = bench.run(call("refund", amount=1), say("No."))
    assert "its total is not known" in bench.told()[0]
    assert explain_call(bench.system, bench.admin, denied.id, "call00001").decision == "deny"
    assert (total(bench).unknown_calls, total(bench).spent) == (1, 30)

    assert enter(bench, "1000", rule="daily").spent == 1030
    assert enter(bench, "１００", rule="daily").spent == 130
    assert refunds(bench, 71, 70) == [70]
    assert verify_workspace(bench.system).ok


def test_a_limit_that_cannot_be_evaluated_for_a_past_call_is_closed_until_that_leaves_the_window(sqlite_bench):
    bench = sqlite_bench
    refunds(bench, 10)
    daily(bench, per="args.to")["decision"] = "approve"
    reload(bench)

    assert bench.run(call("refund", amount=1, to="a")).status == "waiting_approval"
    assert total(bench).closed_until > bench.system.journal.clock()
    bench.pass_time(hours=24, seconds=1)
    assert refunds(bench, {"amount": 1, "to": "a"}) == [1]


def test_a_figure_can_be_one_partys(sqlite_bench):
    bench = sqlite_bench
    erase_a_refund(bench, 100, to="138 0013 8000")
    daily(bench, per="args.to")
    reload(bench)

    assert enter(bench, "150", "+86 138 0013 8000").closed
    assert not enter(bench, "0").closed
    assert refunds(bench, {"amount": 51, "to": "13800138000"}, {"amount": 52, "to": "Acme"}) == [52]
    with bench.system.database.read() as connection:
        assert not connection.scalar(sa.text("SELECT count(*) FROM events WHERE payload LIKE '%0013%8000%'"))
    assert verify_workspace(bench.system).ok


def test_a_figure_takes_an_operator_a_closed_limit_and_a_plain_amount(sqlite_bench):
    bench = sqlite_bench
    daily(bench)
    bench.serve()

    with raises_code(Forbidden, "permission_denied", match="role operator"):
        enter_figure(bench.system, bench.user("al", "auditor"), "cap", "1", "Why not.")
    with raises_code(Conflict, "total_complete", match="takes no figure"):
        enter(bench, "1")
    with raises_code(NotFound, "rule_not_found", match="Did you mean 'cap'"):
        enter(bench, "1", rule="cpa")
    with raises_code(InvalidRequest, "invalid_value", match="whole tenant's"):
        enter(bench, "1", "Acme")
    for amount in ("1,250", "-1", "NaN", "1e3", ""):
        with raises_code(InvalidRequest, "out_of_range", match="without separators"):
            enter(bench, amount)


def test_a_restore_closes_the_limit_until_an_operator_says_what_was_spent_since_the_backup(bench, tmp_path):
    rule = daily(bench)
    refunds(bench, 20)
    make_backup(bench.system, tmp_path / "morning.backup")
    refunds(bench, 100, 70)
    bench.stop()

    done = restore(bench.root, tmp_path / "morning.backup", replace=True, keep_keys=True)
    lift_switch(bench.system.gateway, bench.system.recorder, bench.admin, done.switch)
    assert (done.limits_closed, total(bench).restored, refunds(bench, 1)) == (["cap"], True, [])
    enter(bench, "170")
    rule["id"] = "renamed"
    assert refunds(bench.restart(), 11, 10) == [10]
    assert verify_workspace(bench.system).ok

    rule["total"]["within"] = "7d"
    reload(bench)
    assert total(bench).closed


def test_a_total_per_run_that_is_added_holds_for_a_run_that_is_under_way(sqlite_bench):
    bench = sqlite_bench
    erase_a_refund(bench, 10)
    waiting = bench.run(call("refund", amount=100), call("refund", amount=500), say("No."))
    limit(bench, sum="args.amount", per="run", above=550)
    reload(bench)
    assert (total(bench).spent, total(bench).closed) == (100, False)
    bench.decide(waiting.approvals[0])
    until(lambda: bench.view(waiting.id).status == "succeeded")

    assert [sent["amount"] for sent in bench.sent("refund")] == [10, 100]
    assert verify_workspace(bench.system).ok


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (sa.delete(entries), "is missing"),
        (sa.update(entries).values(units=1), "was changed"),
        (sa.update(entries).values(meter="elsewhere"), "has no basis|is missing"),
        (sa.update(entries).values(kind="settled"), "was changed"),
    ],
)
def test_verification_finds_a_changed_total(sqlite_bench, change, words):
    bench = sqlite_bench
    daily(bench)
    refunds(bench, 100)
    bench.system.database.write(lambda transaction: transaction.connection.execute(change))

    report = verify_workspace(bench.system)

    assert not report.ok
    assert "The total of the rule 'cap' disagrees with the journal" in report.summary
    assert any(each in report.summary for each in words.split("|"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (sa.update(running).values(rule="{}"), "stored with a total was changed"),
        (sa.update(entries).values(total="another", units=-100), "negative amount"),
    ],
)
def test_verification_finds_a_change_that_hides_from_the_count(sqlite_bench, change, words):
    bench = sqlite_bench
    daily(bench)
    erase_a_refund(bench, 100)
    bench.system.database.write(lambda transaction: transaction.connection.execute(change))

    assert words in verify_workspace(bench.system).summary


def test_a_sum_of_masked_values_is_not_listed(sqlite_bench):
    bench = sqlite_bench
    bench.rules = [{"id": "any", "decision": "allow"}]
    daily(bench, above=10**12)
    bench.tools["refund"]["reveal"] = ["amount"]
    bench.run(call("refund", amount="[PHONE_1]"), say("Done."), task="13800138000")

    assert (len(bench.sent("refund")), total(bench).spent) == (1, None)


def rename_tool(bench, old, new):
    bench.tools[old]["name"], bench.agent["tools"] = new, [new]
    for rule in (rule for rule in bench.rules if rule.get("tools") == [old]):
        rule["tools"] = [new]


def rename_everything(bench, rule):
    rename_tool(bench, "refund", "pay")
    rule.update(id="daily")
    rule["total"]["sum"] = "args.amount * 1"


def rename_in_condition(bench, rule):
    rename_tool(bench, "refund", "pay")
    rule["when"] = "tool == 'pay'"


def relabel(bench, rule):
    bench.tools["refund"]["effect"], rule["effects"] = "send", ["send"]


@pytest.mark.parametrize(
    ("filters", "per", "edit"),
    [
        ({"tools": ["refund"]}, [], rename_everything),
        ({"when": "tool == 'refund'"}, [], rename_in_condition),
        ({"effects": ["write"]}, ["tool"], lambda bench, _: rename_tool(bench, "refund", "pay")),
        ({"tools": ["refund"]}, ["agent"], lambda bench, _: bench.agent.update(name="desk")),
        ({"effects": ["write"]}, [], relabel),
    ],
)
def test_no_rename_or_relabelled_effect_reopens_a_limit(sqlite_bench, filters, per, edit):
    bench, rule = sqlite_bench, daily(sqlite_bench, per=per)
    del rule["tools"]
    rule.update(filters)
    refunds(bench, 100, 90)

    edit(bench, rule)
    workspace = load_workspace(bench.write())
    with bench.system.database.read() as connection:
        predicted = forecast_totals(bench.system, connection, "default", workspace.rules, workspace)
    reload(bench)
    assert predicted == [total(bench)]
    tool = bench.tools["refund"]["name"]
    bench.run(call(tool, amount=11), call(tool, amount=10), say("Done."), agent=bench.agent["name"])

    assert [sent["amount"] for sent in bench.sent("refund")] == [100, 90, 10]
    assert verify_workspace(bench.system).ok


@pytest.mark.parametrize(("per", "is_closed"), [("agent", True), ("user", False)])
def test_a_rename_after_an_erasure_closes_only_a_limit_that_depends_on_the_name(sqlite_bench, per, is_closed):
    bench = sqlite_bench
    daily(bench, per=per)
    erase_a_refund(bench, 100)
    bench.agent["name"] = "desk"
    reload(bench)

    assert (total(bench).closed, total(bench).spent) == (is_closed, 0 if is_closed else 100)


def test_a_removed_tool_does_not_count_for_an_unrelated_new_one(sqlite_bench):
    bench = sqlite_bench
    daily(bench)
    bench.run(call("note", text="Hello."), say("Done."))
    bench.agent["tools"].remove(bench.tools.pop("note")["name"])
    bench.add_tool("text", "send", schema(to="string"))
    bench.rule("notes")["tools"] = ["text"]
    bench.rules.append({"id": "texts", "tools": ["text"], "decision": "deny", "total": {"within": "1h", "above": 1}})
    reload(bench)

    assert [view.spent for view in list_totals(bench.system, bench.operator).items] == [0, 0]


def test_a_former_name_can_be_given_to_another_tool(sqlite_bench):
    bench = sqlite_bench
    daily(bench)
    refunds(bench, 100)
    rename_tool(bench, "refund", "pay")
    reload(bench)
    bench.tools["pay"] = bench.tools["refund"]
    bench.add_tool("refund", "write", schema(amount="number"))
    bench.rule("notes")["tools"] = ["refund"]
    reload(bench)
    refunds(bench, 7)

    assert (total(bench).spent, verify_workspace(bench.system).ok) == (100, True)


def test_a_restore_closes_the_limit_of_a_tenant_that_was_founded_after_the_backup(bench, tmp_path):
    daily(bench)
    make_backup(bench.serve().system, tmp_path / "morning.backup")
    refunds(bench, 100, 100, user=bench.user("ann", tenant="acme"))

    done = restore(bench.root, tmp_path / "morning.backup", replace=True)
    lift_switch(bench.system.gateway, bench.system.recorder, bench.admin, done.switch)

    assert refunds(bench, 1, user=bench.user("amy", tenant="acme")) == []
    assert verify_workspace(bench.system).ok


def test_a_call_that_takes_effect_after_it_was_given_up_counts_again(sqlite_bench):
    bench = sqlite_bench
    daily(bench)
    bench.service.on("/refund", drop(), OK)
    run = bench.run(call("refund", amount=100), say("No."))
    control.resolve_doubt(bench.system, bench.operator, run.id, "call00001", "not_happened", force=True)
    bench.settle(run.id)
    late = CallFinished(call="call00001", attempt=1, outcome=Outcome(status="ok", result={}))
    recorder = bench.system.recorder
    bench.system.database.write(
        lambda transaction: recorder.within(transaction, run.id, lambda each: each.append(late))
    )

    def is_recounted():
        with bench.system.database.read() as connection:
            return not is_recount_required(connection)

    until(is_recounted)
    assert refunds(bench, 100, 1) == [100]
    assert verify_workspace(bench.system).ok


def test_a_call_that_a_shadow_could_not_count_closes_the_limit_once_that_is_enforced(sqlite_bench):
    bench = sqlite_bench
    rule = daily(bench, per="args.to")
    rule["shadow"] = True
    assert refunds(bench, 100, 100) == [100, 100]
    assert verify_workspace(bench.system).ok

    rule["shadow"] = False
    reload(bench)
    assert (total(bench).unknown_calls, refunds(bench, {"amount": 1, "to": "a"})) == (2, [])


def test_a_read_that_answers_after_it_was_given_up_closes_no_limit(sqlite_bench):
    bench = sqlite_bench
    daily(bench)
    bench.rules.append({"id": "rate", "tools": ["lookup"], "decision": "deny", "total": {"within": "1h", "above": 9}})
    bench.service.on("/lookup", reply({}, 404))
    run = bench.run(call("lookup"), say("No."))
    late = CallFinished(call="call00001", attempt=1, outcome=Outcome(status="ok", result={}))

    def closes_limits(transaction):
        bench.system.recorder.within(transaction, run.id, lambda tx: tx.append(late))
        return is_recount_required(transaction.connection)

    assert not bench.system.database.write(closes_limits)
    assert verify_workspace(bench.system).ok
