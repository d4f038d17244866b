"""What people type with an administrative act can be read where it always was, and can be erased."""

import json

import pytest
import sqlalchemy as sa

from pawl.audit import erasure, notes, tables
from pawl.domain.errors import NotFound
from pawl.features.admin.backup import make_backup
from pawl.features.admin.migration import move_to_postgres
from pawl.features.admin.restore import restore
from pawl.features.audit import holds, jobs, retention, sealing
from pawl.features.audit.evidence import export_journal
from pawl.features.audit.search import Search, export_events, search_events
from pawl.features.audit.verification import verify_journal
from pawl.features.switches import service as switches
from pawl.runtime import tables as runtime_tables
from tests.audit import independent
from tests.audit.logs import execute
from tests.support.background import running
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.notes import PRIVATE, erase_notes, notes_with, tables_with
from tests.support.postgres import shared_postgres


def found(bench, caller=None, **terms):
    return search_events(
        bench.system.gateway, bench.system.settings, caller or bench.admin, Search(**terms), limit=500
    ).items


def test_a_search_is_recorded_for_good_and_its_text_until_it_is_erased(bench):
    audrey = bench.user("audrey", "auditor")
    assert found(bench, audrey, text=PRIVATE, since="1d") == []
    [before] = found(bench, type="audit.read", user="audrey")
    [note_id] = notes_with(bench)
    with bench.system.database.read() as connection:
        assert notes.read_note(connection, "default", note_id).act == "audit.read"

    erase_notes(bench)

    [after] = found(bench, type="audit.read", user="audrey")
    assert before.payload == {"action": "search", "query": {"since": "1d", "text": PRIVATE}, "by": "audrey"}
    assert after.payload == {"action": "search", "query": {"since": "1d", "text": "(erased)"}, "by": "audrey"}
    assert (after.hash, after.user) == (before.hash, "audrey")
    assert [(hit.stream, hit.user) for hit in found(bench, type="run.erased")] == [(note_id, bench.admin.id)]
    assert tables_with(bench) == set()
    assert verify_journal(bench.system, bench.admin).ok
    with raises_code(NotFound, "note_not_found"), bench.system.database.read() as connection:
        notes.read_note(connection, "default", note_id)


def test_a_search_finds_other_searches_and_not_itself(bench):
    audrey = bench.user("audrey", "auditor")
    assert found(bench, audrey, text=PRIVATE) == found(bench, audrey, text=PRIVATE.upper()) == []

    assert [hit.payload["query"]["text"] for hit in found(bench, text=PRIVATE)] == [PRIVATE.upper(), PRIVATE]
    assert len(found(bench, audrey, text="zq-priv")) == 3
    assert len(found(bench, audrey, text=PRIVATE, type="audit.read", user="audrey")) == 3
    assert not found(bench, text="note_")
    assert "note.written" not in {hit.type for hit in found(bench)}


def test_erasing_reasons_clears_their_copies_and_leaves_switches_and_holds_in_force(bench):
    system, admin = bench.system, bench.admin
    run_id = bench.start()
    lifted = switches.set_switch(system, admin, "tenant", None, "supervise", f"{PRIVATE} called")
    assert (
        switches.lift_switch(system.gateway, system.recorder, admin, lifted.id, f"{PRIVATE} hung up").lift_reason
        == f"{PRIVATE} hung up"
    )
    switch = switches.set_switch(system, admin, "tenant", None, "pause", f"{PRIVATE} sued")
    hold = holds.place_hold(system.gateway, admin, "run", run_id, f"{PRIVATE} v. us")
    assert (switch.reason, hold.reason) == (f"{PRIVATE} sued", f"{PRIVATE} v. us")
    assert [hit.type for hit in found(bench, text="v. us")] == ["hold.placed"]
    assert (
        f"{PRIVATE} sued"
        in b"".join(export_events(system.gateway, system.settings, admin, Search(type="switch"), "csv")).decode()
    )
    assert tables_with(bench) == {"events", "switches", "holds"}
    assert verify_journal(system, admin).ok
    earlier = sealing.take_checkpoint(system, admin).model_dump(mode="json")

    erase_notes(bench)

    assert tables_with(bench) == set()
    assert [(each.id, each.reason) for each in switches.list_switches(system.gateway, admin).items] == [
        (switch.id, "(erased)")
    ]
    assert [(each.id, each.reason) for each in holds.list_holds(system.gateway, admin).items] == [(hold.id, "(erased)")]
    assert switches.get_switch(system.gateway, admin, lifted.id).lift_reason == "(erased)"
    assert verify_journal(system, admin).ok
    exported = b"".join(export_journal(system, admin))
    assert PRIVATE.encode() not in exported
    records = list(map(json.loads, exported.splitlines()))
    independent.verify_export(records, sealing.public_keys(system.gateway, admin).first, earlier)


@pytest.mark.parametrize(
    ("scope", "target", "is_held"), [("tenant", None, 1), ("user", "audrey", 1), ("user", "bo", 0)]
)
def test_a_hold_on_the_tenant_or_on_the_author_covers_a_note(bench, scope, target, is_held):
    found(bench, bench.user("audrey", "auditor"), text=PRIVATE)
    assert bench.approver.id == "bo"
    hold = holds.place_hold(bench.system.gateway, bench.admin, scope, target, "Case 7")

    if is_held:
        with raises_code(erasure.UnderLegalHold, "legal_hold", match=hold.id):
            erase_notes(bench)
        holds.release_hold(bench.system.gateway, bench.admin, hold.id)
    erase_notes(bench)

    assert tables_with(bench) == set()


def test_one_tenant_cannot_erase_the_note_of_another(sqlite_bench):
    found(sqlite_bench, sqlite_bench.user("zed", "auditor", tenant="acme"), text=PRIVATE)

    with raises_code(NotFound, "note_not_found"):
        erase_notes(sqlite_bench)


@pytest.mark.parametrize(
    ("is_erased", "tampering"),
    [
        (False, sa.update(runtime_tables.switches).values(reason="(erased)")),
        (False, sa.update(tables.events).filter_by(type="note.written").values(payload="{")),
        (False, sa.update(tables.events).filter_by(type="note.written").values(payload=None, salt=None)),
        (False, sa.delete(tables.events).filter_by(type="note.written")),
        (True, sa.update(runtime_tables.switches).values(reason="Something else.")),
    ],
)
def test_tampering_with_a_reason_shows_and_does_not_block_a_lift(sqlite_bench, is_erased, tampering):
    bench = sqlite_bench
    switch = switches.set_switch(bench.system, bench.admin, "tenant", None, "pause", PRIVATE)
    if is_erased:
        erase_notes(bench)

    execute(bench, tampering)

    assert not verify_journal(bench.system, bench.admin).ok
    assert switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.admin, switch.id).lifted_at


def test_retention_erases_old_searches_in_every_tenant_and_keeps_reasons(bench, monkeypatch):
    monkeypatch.setattr(jobs, "RETENTION_SECONDS", 0.01)
    bench.settings["retention"] = "30d"
    found(bench, bench.user("audrey", "auditor"), text="zq-held")
    for searcher in (bench.admin, bench.user("zed", "auditor", tenant="acme")):
        found(bench, searcher, text=PRIVATE)
    switches.set_switch(bench.system, bench.admin, "tenant", None, "pause", "zq-reason")
    hold = holds.place_hold(bench.system.gateway, bench.admin, "user", "audrey", "zq-reason")
    bench.pass_time(days=31)
    found(bench, text="zq-young")

    with running(jobs.apply_retention(bench.system)):
        until(lambda: not notes_with(bench))
        assert notes_with(bench, "zq-held")
        holds.release_hold(bench.system.gateway, bench.admin, hold.id)
        until(lambda: not notes_with(bench, "zq-held"))

    assert (len(notes_with(bench, "zq-reason")), len(notes_with(bench, "zq-young"))) == (2, 1)
    assert verify_journal(bench.system, bench.admin).ok


def test_erasing_by_age_takes_the_tenants_old_searches_out_of_sqlites_files(sqlite_bench):
    bench = sqlite_bench
    found(bench, text=PRIVATE)
    found(bench, bench.user("zed", "auditor", tenant="acme"), text="zq-theirs")
    bench.pass_time(days=2)

    assert retention.erase_older(bench.system.gateway, bench.admin, "1d", "", dry_run=True).searches == 1
    assert notes_with(bench)
    assert [retention.erase_older(bench.system.gateway, bench.admin, "1d", "Old.").searches for _ in range(2)] == [1, 0]
    stored = b"".join(path.read_bytes() for path in bench.system.state.glob("pawl.db*"))
    assert (PRIVATE.encode() in stored, b"zq-theirs" in stored) == (False, True)


def test_kept_and_erased_notes_survive_a_restore_and_a_move_to_postgresql(sqlite_bench, tmp_path):
    bench = sqlite_bench
    for reason in (PRIVATE, "zq-kept"):
        switches.set_switch(bench.system, bench.admin, "tenant", None, "pause", reason)
    erase_notes(bench)
    make_backup(bench.system, tmp_path / "backup")
    bench.stop()

    restore(bench.root, tmp_path / "backup", replace=True)
    move_to_postgres(bench.root, url := shared_postgres().new_database())
    bench.settings["database"] = url

    assert [hit.payload["reason"] for hit in found(bench, type="switch.set")][1:] == ["zq-kept", "(erased)"]
    erase_notes(bench, "zq-kept")
    assert tables_with(bench, "zq-") == set()
    assert verify_journal(bench.system, bench.admin).ok
