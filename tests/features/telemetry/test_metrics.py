"""/metrics, and the example rules, checked by Prometheus's own promtool."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from pawl.api.app import create_app
from pawl.audit import tables
from pawl.features.admin.backup import make_backup
from pawl.features.admin.restore import restore
from pawl.features.baselines.tables import alerts
from pawl.features.notifications import tables as notifications_tables
from pawl.features.switches import service as switches
from pawl.features.telemetry.exporter import CURSOR
from pawl.features.telemetry.service import scrape
from tests.support.model_server import call, calls, fail, say
from tests.support.refusals import refusal
from tests.support.tool_server import drop

RULES = Path(__file__).parents[3] / "deploy" / "prometheus"


def promtool(*arguments, stdin=None):
    if not shutil.which("promtool"):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("promtool is not installed. Debian's package prometheus has it.")
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def values(text):
    """By name and the labels' values, less the tenant."""
    samples = (sample for family in text_string_to_metric_families(text.decode()) for sample in family.samples)
    return {
        " ".join([each.name.removeprefix("pawl_"), *(v for k, v in each.labels.items() if k != "tenant")]): each.value
        for each in samples
    }


def test_counting_goes_on_after_a_restore(sqlite_bench):
    bench, path = sqlite_bench, sqlite_bench.root.parent / "pawl.backup"
    monitor = bench.user("prometheus", "monitor")
    scrape(bench.system, monitor)
    bench.run(say("Kept."))
    make_backup(bench.system, path)
    bench.run(*[call("lookup", order=number) for number in range(3)], say("Lost."))
    scrape(bench.system, monitor)
    switches.lift_switch(
        bench.system.gateway,
        bench.system.recorder,
        bench.operator,
        restore(bench.root, path, replace=True, keep_keys=True).switch,
    )
    bench.run(say("New."))

    assert values(scrape(bench.system, monitor))["runs_started_total support"] == 3


def test_what_runs_have_done_and_how_things_stand(bench):
    bench.settings["models"]["default"]["price"] = {"input": 1000, "output": 2000}
    bench.settings["telemetry"] = {"otlp": {"url": bench.service.url}}
    bench.run(say("Before the count began."))
    monitor = bench.user("prometheus", "monitor")
    scrape(bench.system, monitor)
    bench.service.on("/refund", drop())
    rejected = bench.run(calls(("lookup", {}), ("quokka", {}), ("refund", {"amount": 500})), say("Done."))
    bench.decide(rejected.approvals[0], "reject")
    bench.settle(rejected.id)
    bench.run(fail(401))
    bench.run(call("refund", amount=5))
    bench.run(call("refund", amount=600))
    switches.set_switch(bench.system, bench.operator, "tool", "note", "pause", "Upkeep.")
    bench.system.database.write(leave_work_undone)
    bench.pass_time(minutes=10)
    text = scrape(bench.system, monitor)

    found = values(text)
    expected = {
        "runs_started_total support": 4,
        "runs_finished_total support succeeded": 1,
        "runs_finished_total support killed": 0,
        "run_failures_total support model_error": 1,
        "run_steps_sum support": 3,
        "model_requests_total default ok": 4,
        "model_requests_total default refused": 1,
        "tokens_total support default input": 400,
        "cost_total support USD default": pytest.approx(0.48),
        "tool_calls_total ok lookup": 1,
        "tool_calls_total unknown refund": 1,
        "decisions_total support deny (unknown)": 1,
        "decisions_total support approve refund": 2,
        "approvals_total rejected refund": 1,
        "runs_unfinished waiting_approval": 1,
        "runs_unfinished queued": 0,
        "calls_in_doubt": 1,
        "approvals_pending": 1,
        "switches pause": 1,
        "switches supervise": 0,
        "undelivered_notices given_up": 1,
        "undelivered_notices due": 0,
        "open_alerts support": 1,
    }
    assert {name: found.get(name) for name in expected} == expected
    assert min(found["oldest_approval_age_seconds"], found["span_export_lag_seconds"]) >= 600
    assert not re.search(rb"quokka|ann\b|run_[0-9a-f]{25}", text)
    in_alerts = set(re.findall(r"\bpawl_\w+", (RULES / "alerts.yml").read_text()))
    only_in_an_outage = {"pawl_runs_waiting_out_outage"}
    assert in_alerts - only_in_an_outage <= {f"pawl_{name.split()[0]}" for name in found}
    promtool("check", "metrics", stdin=text)

    elsewhere = values(scrape(bench.system, bench.user("gus", "monitor", tenant="globex")))
    assert {name for name, value in elsewhere.items() if (value and "unsealed" not in name) or "span" in name} == set()


def leave_work_undone(transaction):
    for table, given in [
        (alerts, {"agent": "support", "announced": True}),
        (notifications_tables.outbox, {"attempts": 9}),
    ]:
        required = {column.name: "x" for column in table.c if not column.nullable}
        transaction.upsert(table, required | {"tenant": "default"} | given)
    transaction.upsert(tables.cursors, {"name": CURSOR, "position": 0})


def test_who_may_scrape(sqlite_bench):
    bench = sqlite_bench
    http = TestClient(create_app(bench.system))
    keys = {role: {"Authorization": f"Bearer {bench.key(role, role).key}"} for role in ("user", "monitor", "auditor")}
    answers = [http.get("/metrics", headers=headers) for headers in ({}, *keys.values())]

    assert [answer.status_code for answer in answers] == [401, 403, 200, 200]
    assert [answer.json()["code"] for answer in answers[:2]] == ["credentials_missing", "permission_denied"]
    assert answers[2].headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert values(answers[2].content)["unsealed_events"] >= len(keys)
    assert refusal(http.get(f"/v1/runs/{bench.start()}", headers=keys["monitor"])) == (404, "run_not_found")


def test_the_example_rules_fire_when_they_should():
    promtool("test", "rules", RULES / "alerts.test.yml")
