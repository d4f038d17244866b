import json

import pytest
import sqlalchemy as sa

from pawl.domain.errors import Conflict, InvalidRequest
from pawl.features.audit import retention
from pawl.features.audit.verification import verify_journal
from pawl.features.baselines import service as baselines
from pawl.features.baselines.jobs import measure_runs
from pawl.features.baselines.service import get_standing
from pawl.features.baselines.tables import samples
from pawl.features.notifications import tables
from pawl.features.notifications.enqueue import Notice
from pawl.features.notifications.webhooks import plain_text
from pawl.features.switches import service as switches
from pawl.workspace.model import WorkspaceError
from tests.features.baselines.habits import raised, rewrite, work
from tests.support.background import running
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.notes import PRIVATE, erase_notes, tables_with


def watched(bench, *on_alert):
    bench.settings["baselines"] = {"runs": 50, "on_alert": on_alert}
    bench.settings["webhooks"] = [{"name": "chat", "format": "slack", "url": f"{bench.service.url}/chat"}]
    return bench


def standing(bench):
    raised(bench)
    return get_standing(bench.system, bench.admin, "support")


def notices(bench):
    with bench.system.database.read() as connection:
        bodies = connection.scalars(sa.select(tables.outbox.c.body).order_by(tables.outbox.c.id))
        return [notice for notice in map(json.loads, bodies) if notice["type"].startswith("alert.")]


def acknowledge(bench, alert, reason=""):
    return baselines.acknowledge(bench.system.gateway, bench.operator, alert.id, reason)


def test_a_new_prompt_is_held_to_the_old_baseline_and_raises_one_alert_that_names_it(bench):
    work(watched(bench), 49, ())
    assert (standing(bench).status, standing(bench).runs) == ("learning", 49)
    work(bench, 1, ())
    assert standing(bench).status == "learnt"

    rewrite(bench, "Look it up first.")
    changed = work(bench, 51)
    [alert] = raised(bench)
    assert "steps per task rose from 1 to 2;" in alert.summary
    assert {move.measure for move in alert.moves} == {"steps", "tokens", "mix"}
    assert [(each.what, each.parts) for each in alert.revisions] == [("prompt", ("instructions",))]
    assert alert.examples
    assert set(alert.examples) <= set(changed)
    [notice] = notices(bench)
    assert (notice["data"]["alert_id"], notice["data"]["changed"]) == (alert.id, ["prompt"])
    assert "summary: Share of calls to lookup rose from 0% to 100%" in plain_text(Notice(**notice))

    assert standing(bench).status == "borrowed", "it became normal before anybody had seen it"
    assert "ann@example.com" not in acknowledge(bench, alert, "Asked for by ann@example.com").reason
    work(bench, 1)
    assert (standing(bench).status, len(raised(bench))) == ("learnt", 1)
    assert verify_journal(bench.system, bench.admin).ok


def test_an_outlier_that_begins_a_shift_stays_one_alert_which_recovers(sqlite_bench):
    bench = watched(sqlite_bench)
    work(bench, 50, ())
    [first] = work(bench, 1, (), tokens=5000, served_by="m2 @everyone")
    [alert] = raised(bench)
    assert (alert.summary, alert.examples) == ("One run took 5,000 tokens, usually 100.", (first,))

    work(bench, 8, (), tokens=5000, served_by="m2 @everyone")
    [alert] = raised(bench)
    assert (alert.kind, alert.summary) == ("shift", "Tokens per task rose from 100 to 5,000.")
    assert [(each.what, each.before, each.after) for each in alert.revisions] == [("model", "m1", "m2 @everyone")]
    assert [notice["type"] for notice in notices(bench)] == ["alert.raised", "alert.updated"]
    assert "everyone" not in json.dumps(notices(bench))

    work(bench, 25, ())
    assert [bool(each.recovered_at) for each in raised(bench)] == [True]


def test_an_acknowledged_shift_is_raised_again_only_if_it_gets_much_worse(sqlite_bench):
    bench = watched(sqlite_bench)
    work(bench, 50, ())
    work(bench, 10, (), tokens=250)
    acknowledge(bench, *raised(bench))
    work(bench, 15, (), tokens=300)
    assert len(raised(bench)) == 1

    worse = work(bench, 30, (), tokens=900)
    _, alert = raised(bench)
    assert (alert.status, alert.summary) == ("open", "Tokens per task rose from 100 to 900.")
    assert set(alert.examples) <= set(worse)
    assert [notice["type"] for notice in notices(bench)] == ["alert.raised"] * 2


@pytest.mark.parametrize("agents", ["suport", ["support", "suport"]])
def test_an_action_for_a_misspelt_agent_is_a_fault(sqlite_bench, agents):
    bench = watched(sqlite_bench, {"action": "supervise"}, {"action": "pause", "agents": agents})
    with pytest.raises(WorkspaceError, match=r"pawl.yaml:\d+: .*unknown agent 'suport'. Did you mean 'support'"):
        bench.system.workspace  # noqa: B018


def test_supervision_follows_an_alert_and_what_comes_of_it_is_not_held_against_the_agent(sqlite_bench):
    sqlite_bench.files["agents/other.yaml"] = {"name": "other", "instructions": "Wait."}
    bench = watched(sqlite_bench, {"action": "supervise", "measures": "errors"}, {"action": "pause", "agents": "other"})
    work(bench, 50)
    work(bench, 10, fails=["lookup"])
    with running(measure_runs(bench.system)):
        [alert] = until(
            lambda: [each for each in baselines.list_alerts(bench.system.gateway, bench.admin).items if each.switch]
        )
    assert (alert.summary, alert.action) == ("Error rate of lookup rose from 0% to 100%.", "supervise")
    assert bench.run(call("refund", amount=5)).status == "waiting_approval"
    until(lambda: any("rose from 0% to 100%" in sent["text"] for sent in bench.sent("chat")))

    work(bench, 10, ends="failed")
    assert standing(bench).switch == alert.switch
    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.operator, alert.switch)
    work(bench, 10, fails=["lookup"])
    assert [(each.summary, each.switch_on) for each in raised(bench)] == [(alert.summary, False)]


def test_the_past_calls_nobody_until_a_new_run_shows_that_it_lasts(sqlite_bench):
    bench = watched(sqlite_bench, {"action": "pause"})
    work(bench, 50, ())
    work(bench, 10, (), ends="killed")
    assert raised(bench) == []
    work(bench, 10, (), ends="failed")
    bench.pass_time(hours=2)
    [alert] = raised(bench)
    assert alert.summary == "Success rate fell from 100% to 0%."
    assert (alert.announced, alert.switch, notices(bench)) == (False, None, [])

    work(bench, 1, (), ends="failed")
    [alert] = raised(bench)
    assert (alert.announced, alert.switch_on, len(notices(bench))) == (True, True, 1)
    assert bench.run(say("Done.")).status == "paused"


def test_versions_that_each_differ_a_little_are_reported_as_drift(sqlite_bench):
    bench = watched(sqlite_bench)
    for tokens in (100, 128, 164):
        assert raised(bench) == []
        rewrite(bench, f"Use {tokens} tokens.")
        work(bench, 50, (), tokens=tokens)
    [alert] = raised(bench)
    assert alert.summary == "Over several versions, tokens per task rose from 100 to 164."


def test_a_pin_holds_for_later_versions_and_outlasts_its_runs(bench):
    work(watched(bench), 49, ())
    raised(bench)
    with raises_code(InvalidRequest, "too_few_runs", match="needs 50 runs, and support has 49"):
        baselines.pin(bench.system, bench.operator, "support", "1h")
    work(bench, 1, ())
    raised(bench)
    assert baselines.pin(bench.system, bench.operator, "support", "1h").status == "pinned"

    work(bench, 1, ())  # erased before it is measured
    bench.pass_time(days=2)
    retention.erase_older(bench.system.gateway, bench.admin, "1d", "Old.")
    raised(bench)
    with bench.system.database.read() as connection:
        assert connection.execute(sa.select(samples)).all() == []

    rewrite(bench, "Say more.")
    work(bench, 10, (), tokens=300)
    assert [alert.baseline for alert in raised(bench)] == [standing(bench).baseline.id]
    assert baselines.unpin(bench.system, bench.operator, "support").status == "borrowed"
    with raises_code(Conflict, "baseline_not_pinned"):
        baselines.unpin(bench.system, bench.operator, "support")
    assert verify_journal(bench.system, bench.admin).ok


def test_a_real_run_is_measured_with_its_cost_and_tenants_are_kept_apart(sqlite_bench):
    bench = sqlite_bench
    bench.settings["models"]["default"]["price"] = {"input": 1000, "output": 1000}
    run = bench.run(call("lookup", order=1), call("note", text="x"), call("invented"), say("Done."))
    work(bench, 1, user=bench.user("zed", tenant="other"))

    last = {(trend.measure, trend.tool): trend.points[-1].value for trend in standing(bench).trends}
    assert last.pop(("seconds", None)) > 0
    assert last.pop(("cost", None)) == pytest.approx(last.pop(("tokens", None)) / 1000)
    assert last == {
        ("steps", None): run.steps,
        ("success", None): 1,
        ("denials", None): 1,
        ("rejections", None): 0,
        **{("mix", tool): 0.5 for tool in ("lookup", "note")},
        **{("errors", tool): 0 for tool in ("lookup", "note")},
    }


def test_the_reasons_for_a_pin_and_an_acknowledgement_can_be_erased(sqlite_bench):
    bench = watched(sqlite_bench)
    work(bench, 50, ())
    raised(bench)
    baselines.pin(bench.system, bench.operator, "support", "1h", reason=PRIVATE)
    work(bench, 10, (), tokens=250)
    baselines.acknowledge(bench.system.gateway, bench.operator, raised(bench)[0].id, PRIVATE)
    assert (standing(bench).baseline.reason, raised(bench)[0].reason) == (PRIVATE, PRIVATE)

    erase_notes(bench)

    assert (standing(bench).baseline.reason, raised(bench)[0].reason) == ("(erased)", "(erased)")
    assert tables_with(bench) == set()
    assert verify_journal(bench.system, bench.admin).ok
