from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from pydantic import ValidationError

from pawl.audit.erasure import erase
from pawl.domain.errors import OverQuota
from pawl.features.access.quotas import list_quotas
from pawl.features.admin.backup import make_backup
from pawl.features.admin.restore import restore
from pawl.features.runs import control
from pawl.workspace.model import WorkspaceError
from pawl.workspace.sections.quotas import Quota, parse_rate
from tests.support.model_server import call, say


def refusal(bench, **options):
    with pytest.raises(OverQuota) as refused:
        bench.start(**options)
    return refused.value


@pytest.mark.parametrize(
    "quota", [{"per": "tenant", "concurrent_runs": 3}, {"per": "agent", "runs": "3/h"}], ids=["concurrency", "rate"]
)
def test_racing_starts_do_not_overspend_and_tenants_are_counted_apart(bench, quota):
    bench.settings["quotas"] = [quota]
    people = [bench.user(name, tenant=tenant) for name in ("ann", "cy") for tenant in ("default", "other")] * 4
    assert bench.system.workspace
    with ThreadPoolExecutor(16) as pool:
        starts = [(user.tenant, pool.submit(bench.start, user=user)) for user in people]

    assert sorted(tenant for tenant, start in starts if not start.exception()) == ["default"] * 3 + ["other"] * 3
    assert {type(start.exception()) for _, start in starts} == {OverQuota, type(None)}


def test_an_ended_run_frees_its_place_and_a_replay_needs_none(sqlite_bench):
    bench = sqlite_bench
    bench.settings["quotas"] = [{"per": "user", "concurrent_runs": 1, "runs": "2/h"}]
    first = bench.start(idempotency_key="k")

    assert bench.start(idempotency_key="k") == first
    assert "1 unfinished runs" in str(refusal(bench))
    assert bench.start(user=bench.user("cy"))
    control.kill_run(bench.system, bench.requester, first)
    assert bench.start() != first
    assert "2 new runs in 1h" in str(refusal(bench))


def test_retry_after_is_when_a_start_succeeds(bench):
    bench.settings["quotas"] = [{"per": "user", "runs": "2/h"}, {"per": "tenant", "runs": "1/m"}]
    bench.start()
    bench.pass_time(minutes=30)
    bench.start()
    wait = refusal(bench).retry_after

    assert 29 * 60 < wait <= 31 * 60
    bench.pass_time(seconds=wait - 20)
    assert refusal(bench).retry_after <= 20
    bench.pass_time(seconds=20)
    assert bench.start()


def test_a_budget_ends_the_run_that_spends_it_and_outlives_erasure_and_a_restart(bench):
    bench.settings["quotas"] = [{"per": "user", "tokens": "200/d"}]
    run = bench.run(call("lookup", order=1), call("lookup", order=2), say("Done."))
    assert (run.status, run.reason, len(bench.model.requests)) == ("failed", "token_budget", 2)

    system = bench.system
    system.database.write(lambda transaction: erase(system.journal, transaction, "default", run.id, "Asked.", "kernel"))
    bench.restart()
    assert "200 tokens in 1d" in str(refusal(bench))
    bench.pass_time(hours=25)
    assert bench.settle(bench.start()).status == "succeeded"


@pytest.mark.parametrize(("measure", "amount"), [("runs", 1), ("tokens", 200)])
def test_a_new_quota_or_another_window_counts_what_was_already_used(bench, measure, amount):
    bench.run(call("lookup", order=1), say("Done."))
    for window in ("1d", "2h", "1d"):
        bench.settings["quotas"] = [{"per": "user", measure: f"{amount}/{window}"}]
        bench.stop()
        assert f"in {window}" in str(refusal(bench))

    bench.pass_time(hours=25)
    assert bench.start()


def test_without_a_quota_a_run_asks_nothing_about_one(sqlite_bench):
    statements = []
    sa.event.listen(sqlite_bench.system.database.engine, "before_cursor_execute", lambda *on: statements.append(on[2]))
    sqlite_bench.run(call("lookup", order=1), say("Done."))

    assert any("INSERT INTO runs" in statement for statement in statements)
    assert not any("usage" in statement for statement in statements)


def test_the_narrowest_entries_apply_and_people_see_their_own(sqlite_bench):
    bench = sqlite_bench
    bench.settings["quotas"] = [
        {"per": "user", "runs": "1/h", "concurrent_runs": 5},
        {"per": "user", "names": "Ann", "runs": "3/h"},
        {"per": "user", "names": "ann", "runs": "2/h"},
        {"per": "user", "names": "ann", "tenants": "other", "runs": "9/h"},
        {"per": "agent", "names": "support", "tokens": "1_000/30d"},
    ]
    bench.start(), bench.start(), bench.start(user=bench.user("cy")), bench.user("zed", tenant="other")

    def seen(user):
        quotas = list_quotas(bench.system, user).items
        return {(quota.name, quota.measure): (quota.used, quota.limit, quota.window) for quota in quotas}

    assert seen(bench.requester) == {
        ("support", "tokens"): (0, 1000, "30d"),
        ("ann", "requests"): (None, 30_000, "1m"),
        ("ann", "runs"): (2, 2, "1h"),
        ("ann", "concurrent_runs"): (2, 5, None),
    }
    assert {name for name, _ in seen(bench.operator)} == {"support", "ann", "cy", "olga", bench.admin.id}
    assert seen(bench.operator)["cy", "runs"] == (1, 1, "1h")


def test_a_faulty_section_starts_no_run(sqlite_bench):
    sqlite_bench.settings["quotas"] = [{"per": "user", "runs": 5}]

    with pytest.raises(WorkspaceError, match="like 600/m"):
        sqlite_bench.start()


def test_rates_are_read_as_people_write_them():
    assert [parse_rate(text) for text in ("600/m", "1,000 / Hour", "5/30d")] == [(600, 60), (1000, 3600), (5, 2592000)]
    for fields in ({}, {"runs": "0/m"}, {"runs": "5/ms"}, {"runs": "5/60"}, {"runs": "5/month"}, {"requests": "5/m"}):
        with pytest.raises(ValidationError):
            Quota.model_validate({"per": "agent", **fields})


def test_a_restore_keeps_what_was_used_since_the_backup(bench, tmp_path):
    bench.settings["quotas"] = [{"per": "user", "runs": "3/d"}]
    bench.start()
    backup = make_backup(bench.system, tmp_path / "morning.backup").path
    bench.start()
    bench.stop()
    restore(bench.root, backup, replace=True, keep_keys=True)

    assert bench.start()
    assert "3 new runs" in str(refusal(bench))
