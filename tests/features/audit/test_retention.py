import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import sqlalchemy as sa
from fastapi.testclient import TestClient

from pawl.api.app import create_app
from pawl.audit import erasure, tables
from pawl.domain.errors import Conflict, Forbidden, Gone, InvalidRequest, NotFound
from pawl.domain.events import RunEnded, StepObserved
from pawl.features.audit import holds, jobs, retention
from pawl.features.audit.search import Search, search_events
from pawl.features.audit.verification import verify_journal
from pawl.features.notifications import tables as notifications_tables
from pawl.features.runs import control
from tests.support.background import running
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.processes import pawl, pawl_json
from tests.support.refusals import refusal
from tests.support.tool_server import drop, reply

PRIVATE = "zq-private-张伟"


def finished(bench, task="Refund.", user=None):
    user = user or bench.requester
    return control.kill_run(bench.system, user, bench.start(task, user=user)).id


def erase(bench, run_id, **options):
    return retention.erase_run(bench.system.gateway, bench.admin, run_id, "Asked to.", **options)


def rows(bench, table, **where):
    with bench.system.database.read() as connection:
        return connection.execute(sa.select(table).filter_by(**where)).all()


def remaining(bench):
    return {row.id for row in rows(bench, tables.runs)}


def on_disk(bench):
    return any(PRIVATE.encode() in path.read_bytes() for path in bench.system.state.glob("pawl.db*"))


def test_erasure_leaves_only_envelopes_and_a_log_that_verifies(bench):
    bench.settings["webhooks"] = [{"name": "chat", "format": "slack", "url": bench.service.url}]
    run = bench.run(call("refund", amount=500, to=PRIVATE), say(PRIVATE), task=PRIVATE)
    bench.decide(run.approvals[0], comment=PRIVATE)
    bench.settle(run.id)
    other, length = bench.run(say("Kept.")), len(bench.events(run.id))
    assert rows(bench, notifications_tables.outbox, run_id=run.id)
    assert erase(bench, run.id).runs == [run.id]
    *covered, last = sorted(rows(bench, tables.events, stream=run.id), key=lambda row: row.seq)
    assert [(row.salt, row.payload, row.tool, row.decision) for row in covered] == [(None,) * 4] * length
    assert (last.type, last.actor) == ("run.erased", bench.admin.actor)
    assert last.payload == f'{{"through":{length},"reason":"Asked to."}}'
    assert rows(bench, tables.approvals) == rows(bench, notifications_tables.outbox, run_id=run.id) == []
    assert not search_events(bench.system.gateway, bench.system.settings, bench.admin, Search(text=PRIVATE)).items
    assert (
        len(search_events(bench.system.gateway, bench.system.settings, bench.admin, Search(run=run.id)).items)
        == length + 1
    )
    with raises_code(Gone, "run_erased"):
        bench.view(run.id)
    assert erase(bench, run.id).erased == 0
    assert bench.view(other.id).output == "Kept."
    assert verify_journal(bench.system, bench.admin).ok
    bench.run(say("Later."))
    assert verify_journal(bench.system, bench.admin).ok


def test_erased_text_is_gone_from_sqlites_files(sqlite_bench):
    bench = sqlite_bench
    bench.service.on("/lookup", reply({"customer": PRIVATE * 1000}))
    run = bench.run(call("lookup", order=7), say(PRIVATE), task=PRIVATE)
    with closing(sqlite3.connect(bench.system.state / "pawl.db", isolation_level=None)) as raw:
        # Stale copies, such as the moving of rows between pages leaves now and then.
        raw.executescript("PRAGMA secure_delete=OFF; CREATE TABLE moved AS SELECT * FROM events; DROP TABLE moved")
    assert on_disk(bench)
    assert erase(bench, run.id).purged
    assert not on_disk(bench)


def test_a_long_read_is_reported_and_erasing_again_finishes(sqlite_bench, monkeypatch):
    monkeypatch.setattr(erasure, "PATIENCE_SECONDS", 0.1)
    bench = sqlite_bench
    run_id = finished(bench, PRIVATE)
    with bench.system.database.read() as reader:
        reader.execute(sa.select(tables.events)).all()
        assert not erase(bench, run_id).purged
    assert erase(bench, run_id).purged
    assert not on_disk(bench)


def test_only_a_run_at_rest_is_erased(bench):
    bench.service.on("/refund", drop())
    doubtful = bench.run(call("refund", amount=5))
    with raises_code(Conflict, "run_not_finished", match="only finished"):
        erase(bench, doubtful.id)
    control.kill_run(bench.system, bench.admin, doubtful.id)
    with raises_code(Conflict, "call_in_doubt", match="in doubt"):
        erase(bench, doubtful.id, dry_run=True)
    bench.pass_time(days=2)
    assert retention.erase_older(bench.system.gateway, bench.admin, "1d", "Old.").unsettled == 1
    control.resolve_doubt(bench.system, bench.admin, doubtful.id, doubtful.doubts[0].call, "happened")
    assert erase(bench, doubtful.id).erased == 1


def test_a_request_in_flight_prevents_erasure(sqlite_bench):
    bench = sqlite_bench
    run_id = bench.start()

    def die_thinking(tx):
        tx.append(StepObserved(step=1, model="default"))
        tx.append(RunEnded(status="killed", reason="killed"))

    bench.system.recorder.record(run_id, die_thinking).result()
    with raises_code(Conflict, "request_in_flight", match="in flight"):
        erase(bench, run_id)


def test_holds_cover_their_scope_until_released(bench):
    system, admin = bench.system, bench.admin
    named, cys, free = finished(bench), finished(bench, user=bench.user("cy")), finished(bench)
    acted_in = control.kill_run(system, bench.user("di", "operator"), bench.start()).id
    holds.place_hold(
        system.gateway, bench.user("zed", "admin", tenant="acme"), "tenant", None, "Another tenant's case."
    )
    for scope, target in (("run", named), ("user", "Cy"), ("user", "di")):
        holds.place_hold(system.gateway, admin, scope, target, "Case 7.")
    everything = holds.place_hold(system.gateway, admin, "tenant", None, "Case 8.")
    with raises_code(Conflict, "legal_hold", match=everything.id):
        erase(bench, free)
    released = holds.release_hold(system.gateway, admin, everything.id)
    assert holds.release_hold(system.gateway, admin, everything.id) == released
    assert len(holds.list_holds(system.gateway, admin).items) == 3
    bench.pass_time(days=2)
    report = retention.erase_older(system.gateway, admin, "1d", "Old.")
    assert (report.runs, report.held) == ([free], 3)
    assert remaining(bench) == {named, cys, acted_in}
    assert verify_journal(system, admin).ok


def test_an_erasure_waits_for_a_hold_that_is_being_placed(bench, monkeypatch):
    system, admin, run_id = bench.system, bench.admin, finished(bench)
    placing, administer = threading.Event(), system.gateway.administer

    def linger(transaction, *arguments):
        administer(transaction, *arguments)
        placing.set()
        if transaction.connection.dialect.name == "postgresql":
            blocked = sa.text("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
            until(lambda: transaction.connection.scalar(blocked))

    monkeypatch.setattr(system.gateway, "administer", linger)
    with ThreadPoolExecutor() as pool:
        placed = pool.submit(holds.place_hold, system.gateway, admin, "run", run_id, "Case 7.")
        assert placing.wait(30)
        with raises_code(Conflict, "legal_hold", match="legal hold"):
            erase(bench, run_id)
        assert placed.result().target == run_id


def test_age_tenant_and_dry_run(bench, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 2)
    old = [finished(bench) for _ in range(5)]
    kept = {bench.start(), finished(bench, user=bench.user("zed", tenant="acme"))}
    bench.pass_time(days=31)
    kept.add(finished(bench))
    assert retention.erase_older(bench.system.gateway, bench.admin, "30d", "", dry_run=True).runs == old
    assert remaining(bench) == kept | set(old)
    assert retention.erase_older(bench.system.gateway, bench.admin, "30d", "Old.").runs == old
    assert remaining(bench) == kept


def test_retention_goes_on_in_every_tenant_past_holds_and_damage(bench, monkeypatch):
    monkeypatch.setattr(jobs, "RETENTION_SECONDS", 0.01)
    bench.settings["retention"] = "30d"
    damaged, held = finished(bench), finished(bench)
    finished(bench, PRIVATE, bench.user("zed", tenant="acme"))
    hold = holds.place_hold(bench.system.gateway, bench.admin, "run", held, "Case 7.")
    damage = sa.update(tables.events).filter_by(stream=damaged).values(payload="{")
    bench.system.database.write(lambda transaction: transaction.connection.execute(damage))
    bench.pass_time(days=31)
    young = finished(bench)
    with running(jobs.apply_retention(bench.system)):
        until(lambda: remaining(bench) == {damaged, held, young} and not on_disk(bench))
        holds.release_hold(bench.system.gateway, bench.admin, hold.id)
        until(lambda: remaining(bench) == {damaged, young})


def test_refusals(sqlite_bench):
    bench = sqlite_bench
    system, admin, run_id = bench.system, bench.admin, finished(bench)
    auditor, stranger = bench.user("audrey", "auditor"), bench.user("zed", "admin", tenant="acme")
    hold = holds.place_hold(system.gateway, admin, "user", "audrey", "Case 7.")
    refused = [
        (Forbidden, "permission_denied", retention.erase_run, auditor, run_id, "Why."),
        (Forbidden, "permission_denied", holds.place_hold, auditor, "tenant", None, "Why."),
        (Forbidden, "permission_denied", holds.release_hold, auditor, hold.id),
        (Forbidden, "permission_denied", holds.list_holds, bench.requester),
        (NotFound, "run_not_found", retention.erase_run, stranger, run_id, "Why."),
        (NotFound, "run_not_found", holds.place_hold, stranger, "run", run_id, "Why."),
        (NotFound, "hold_not_found", holds.release_hold, stranger, hold.id),
        (InvalidRequest, "value_required", retention.erase_run, admin, run_id, " "),
        (InvalidRequest, "invalid_duration", retention.erase_older, admin, "90", "Why."),
        (InvalidRequest, "invalid_duration", retention.erase_older, admin, "a year", "Why."),
        (InvalidRequest, "user_not_found", holds.place_hold, admin, "user", "nobody", "Why."),
    ]
    for error, code, operation, *arguments in refused:
        with raises_code(error, code):
            operation(system.gateway, *arguments)


def test_routes(sqlite_bench):
    bench = sqlite_bench
    run_id = finished(bench)
    api = TestClient(create_app(bench.system), headers={"Authorization": f"Bearer {bench.key('root', 'admin').key}"})
    hold, erasing = {"scope": "run", "target": run_id, "reason": "Case 7."}, {"run": run_id, "reason": "Asked to."}
    placed = api.post("/v1/audit/holds", json=hold).json()
    assert api.get("/v1/audit/holds").json()["items"] == [placed]
    assert refusal(api.post("/v1/audit/erasures", json=erasing)) == (409, "legal_hold")
    assert api.delete(f"/v1/audit/holds/{placed['id']}").json()["released_by"] == "root"
    assert refusal(api.post("/v1/audit/erasures", json=erasing | {"older_than": "1d"})) == (422, "conflicting_options")
    assert api.post("/v1/audit/erasures", json=erasing).json()["runs"] == [run_id]
    assert (
        refusal(api.get(f"/v1/runs/{run_id}")) == refusal(api.post("/v1/audit/holds", json=hold)) == (410, "run_erased")
    )


def test_commands(sqlite_bench):
    bench = sqlite_bench
    run_id = finished(bench)
    hold = pawl_json(bench.root, "audit", "hold", "--user", "ann", "--reason", "Case 7.")["id"]
    assert hold in pawl(bench.root, "audit", "holds").stdout
    pawl(bench.root, "audit", "release", hold)
    assert run_id in pawl(bench.root, "audit", "erase", "--older-than", "1ms", "--dry-run").stdout
    assert pawl_json(bench.root, "audit", "erase", run_id, "--reason", "Asked to.")["erased"] == 1


def test_the_later_runs_that_were_shown_a_run_go_with_it_or_are_named(bench):
    bench.agent["history"] = 2
    before, erased, second, held, beyond = (
        bench.run(say("Noted."), task=PRIVATE if number == 1 else "Next.", conversation="main").id
        for number in range(5)
    )
    hold = holds.place_hold(bench.system.gateway, bench.admin, "run", held, "Case 1")

    preview = erase(bench, erased, dry_run=True)
    assert (preview.runs, preview.copies_in, len(remaining(bench))) == ([erased, second], [held], 5)
    assert pawl_json(bench.root, "audit", "erase", erased, "--reason", "Asked.", exits=1)["copies_in"] == [held]
    holds.release_hold(bench.system.gateway, bench.admin, hold.id, "")

    again = erase(bench, erased)
    assert (again.runs, again.copies_in, remaining(bench)) == ([held], [], {before, beyond})
    assert not search_events(bench.system.gateway, bench.system.settings, bench.admin, Search(text=PRIVATE)).items
