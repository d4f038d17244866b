from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from pawl.api.app import create_app
from pawl.audit import erasure, tables
from pawl.domain.values import utc_now
from pawl.features.audit.verification import verify_journal
from pawl.features.overview.service import get_overview
from tests.support.model_server import call, say
from tests.support.processes import pawl, pawl_json
from tests.support.refusals import refusal


def decided(bench, decision, minutes, **options):
    run = bench.run(call("refund", amount=500), say("Done."), **options)
    bench.pass_time(minutes=minutes)
    bench.decide(run.approvals[0], decision)
    return bench.settle(run.id)


def test_figures_follow_the_journal_and_go_with_erasure(bench):
    bench.rule("notes")["decision"] = "deny"
    denied = bench.run(call("note", text="x"), say("Refused."))
    bench.pass_time(days=2)
    runs = [decided(bench, "approve", 1), decided(bench, "approve", 5), decided(bench, "reject", 20)]
    waiting = bench.run(call("refund", amount=500))

    day, week = (
        get_overview(bench.system.gateway, bench.system.settings, bench.operator),
        get_overview(bench.system.gateway, bench.system.settings, bench.operator, "7d"),
    )

    assert {status: count for status, count in day.now if count} == {"waiting_approval": 1}
    assert (day.total.succeeded, day.total.denied, week.total.succeeded, week.total.denied) == (3, 0, 4, 1)
    assert (day.total.approved, day.total.rejected, day.total.expired) == (2, 1, 0)
    assert (day.total.median_wait // 60, day.total.p95_wait // 60) == (5, 20)
    assert week.total.tokens == sum(run.tokens for run in [denied, *runs, waiting]) > day.total.tokens > 0
    [then] = [part for part in week.intervals if part.denied]
    assert then.start <= denied.updated_at < then.end
    assert then.median_wait is None
    assert verify_journal(bench.system, bench.admin).ok

    system, actor = bench.system, bench.admin.actor
    for run in (denied, runs[2]):
        system.database.write(lambda tx, run=run: erasure.erase(system.journal, tx, "default", run.id, "Asked.", actor))
    left = get_overview(system.gateway, system.settings, bench.operator, "7d").total
    assert (left.succeeded, left.denied, left.rejected, left.p95_wait // 60) == (2, 0, 0, 5)


def test_people_count_only_the_runs_that_they_may_list(sqlite_bench):
    bench = sqlite_bench
    bench.rule("notes")["decision"] = "deny"
    bench.run(call("note", text="x"), say("Refused."))
    decided(bench, "approve", 1)
    bench.run(call("refund", amount=500))
    everything = get_overview(bench.system.gateway, bench.system.settings, bench.user("audrey", "auditor"), "30d")
    own = get_overview(bench.system.gateway, bench.system.settings, bench.requester, "30d")

    assert (everything.scope, own.scope) == ("tenant", "own")
    assert (own.total, own.now) == (everything.total, everything.now)
    for other in (bench.user("cy"), bench.approver, bench.user("zed", "admin", tenant="acme")):
        found = get_overview(bench.system.gateway, bench.system.settings, other, "30d")
        assert not any(found.total.model_dump(exclude={"start", "end"}).values())
        assert not any(found.now.model_dump().values())


@pytest.mark.parametrize(
    ("zone", "period", "last_start", "lengths"),
    [
        ("Europe/Berlin", "7d", "03-29 22:00", [24] * 5 + [23, 24]),
        ("Asia/Kolkata", "24h", "03-30 11:30", [1] * 24),
        ("Asia/Shanghai", "30d", "03-29 16:00", [24] * 30),
    ],
)
def test_intervals_are_the_workspaces_own_hours_and_days(sqlite_bench, zone, period, last_start, lengths):
    bench = sqlite_bench
    bench.settings["timezone"] = zone
    bench.ahead = datetime(2026, 3, 30, 12, tzinfo=UTC) - utc_now()
    parts = get_overview(bench.system.gateway, bench.system.settings, bench.admin, period).intervals
    assert f"{parts[-1].start:%m-%d %H:%M}" == last_start
    assert [(part.end - part.start) / timedelta(hours=1) for part in parts] == lengths


def test_a_forged_wait_fails_verification(sqlite_bench):
    bench = sqlite_bench
    decided(bench, "approve", 30)
    bench.system.database.write(lambda tx: tx.connection.execute(sa.update(tables.approvals).values(waited_ms=1)))
    assert "disagrees with the journal in: waited_ms" in verify_journal(bench.system, bench.admin).summary


def test_the_route_and_the_command_agree(sqlite_bench):
    bench = sqlite_bench
    bench.run(say("Done."))
    api = TestClient(create_app(bench.system), headers={"Authorization": f"Bearer {bench.key('ann').key}"})
    total = api.get("/v1/overview?period=7d").json()["total"]
    assert total["succeeded"] == 1
    assert pawl_json(bench.root, "overview", "--period", "7d")["total"] == total
    assert pawl(bench.root, "overview").stdout.splitlines()[-1].split()[:3] == ["total", "1", "0"]
    assert refusal(api.get("/v1/overview?period=1y")) == (422, "invalid_request")
