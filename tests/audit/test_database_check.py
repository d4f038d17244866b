"""Tampering by someone who can write the database."""

import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.events import HoldPlaced, Restored
from pawl.domain.values import utc_now
from pawl.features.audit import sealing
from pawl.features.audit.verification import verify_workspace
from pawl.features.switches import service as switches
from pawl.gateway import tables as gateway_tables
from tests.audit import logs
from tests.audit.logs import edit, events, execute, first_bad, verify


@pytest.fixture
def run(bench):
    run_id = logs.approved_run(bench)
    sealing.seal(bench.system)
    assert verify(bench).ok
    return run_id


def administer(bench, event):
    system, admin = bench.system, bench.admin
    system.database.write(lambda transaction: system.gateway.administer(transaction, admin, event))


def test_an_edit_of_any_field_names_its_event(bench, run):
    seq = logs.seq_of(bench, run, "approval.voted")
    vote = logs.entries(bench, run)[seq - 1]
    moved = {"salt": vote.salt + b"{", "payload": vote.payload[1:]}
    changes = [{"payload": vote.payload.replace('"bo"', '"eve"')}, {"payload": None, "salt": None}, moved, {"v": 2}]
    changes += [{name: "other"} for name in ("tenant", "time", "actor", "type")]
    changes += [{name: bytes(32)} for name in ("payload_hash", "prev", "hash", "salt")]
    for change in changes:
        execute(bench, edit(run, seq, **change))
        assert first_bad(verify(bench)) == (run, seq), change
        execute(bench, edit(run, seq, **vote._asdict()))
    assert verify(bench).ok


def test_deleting_events_names_the_first_that_is_gone(bench, run):
    last = len(logs.entries(bench, run))
    for seq in (last, 5, 1):
        execute(bench, sa.delete(tables.events).where(events.stream == run, events.seq == seq))
        assert first_bad(verify(bench)) == (run, seq)


def test_reordering_names_the_first_that_moved(bench, run):
    execute(bench, edit(run, 4, seq=99), edit(run, 5, seq=4), edit(run, 99, seq=5))
    assert first_bad(verify(bench)) == (run, 4)


def test_a_renumbered_event_is_named_by_its_true_number(bench, run):
    for was, now in ((5, -1), (-1, 99)):
        execute(bench, edit(run, was, seq=now))
        assert first_bad(verify(bench)) == (run, 5)


def test_a_rewrite_shows_however_much_is_recomputed(bench, run):
    kept = sealing.seal(bench.system)["default"]
    seq = logs.rewrite_vote(bench, run)
    assert first_bad(verify(bench)) == (run, seq)

    logs.rebuild_tree(bench)
    report = verify(bench)
    with bench.system.database.read() as connection:
        leaf = connection.scalar(sa.select(events.leaf).filter_by(stream=run, seq=seq))
    first, last = report.logs[0].findings[0].leaves
    assert first <= leaf <= last
    assert first_bad(report) == (None, None)

    logs.unseal(bench)
    sealing.seal(bench.system)
    assert verify(bench).ok, "with every seal made anew, only an outside checkpoint can tell"
    assert "rewritten" in verify(bench, kept).summary


def test_an_emptied_log_shows_against_a_checkpoint_or_a_witness(bench):
    bench.settings["audit"] = {"witnesses": ["witness"]}
    bench.key("ann", tenant="acme")
    kept = sealing.seal(bench.system)["acme"]
    assert verify_workspace(bench.system).logs[0].outside_checkpoints == 1
    logs.empty(bench)
    assert "cut short" in verify_workspace(bench.system).summary
    assert verify(bench).ok, "another tenant learns nothing of it"
    (bench.root / "witness").rename(bench.root / "elsewhere")
    assert verify_workspace(bench.system).ok
    assert "cut short" in verify_workspace(bench.system, logs.held(kept)).summary


def test_projections_must_follow_from_the_journal(bench, run):
    switches.set_switch(bench.system, bench.admin, "tenant", None, "pause", "drill")
    administer(bench, HoldPlaced(hold="hold_1", scope="tenant", reason="case", by="x"))
    columns = {"runs": "status", "approvals": "status", "keys": "holder", "switches": "lifted_at"}
    for name, column in (columns | {"holds": "released_at", "users": "user_id"}).items():
        table = tables.events.metadata.tables[name]
        [key] = table.primary_key
        with bench.system.database.read() as connection:
            rows = [dict(row) for row in connection.execute(sa.select(table)).mappings()]
        row = next(row for row in rows if not row.get("user_id", "").startswith("local:"))
        invented = row | {unique: "invented" for unique in (key.name, "digest", "user_id") if unique in row}
        execute(bench, sa.update(table).where(key == row[key.name]).values({column: "other"}))
        assert f"{name} disagrees with the journal in: {column}" in verify(bench).summary
        execute(bench, sa.delete(table).where(key == row[key.name]))
        assert f"is missing from the table {name}" in verify(bench).summary
        execute(bench, sa.insert(table).values([row, invented]))
        assert f"invented of the table {name} has no basis" in verify(bench).summary
        execute(bench, sa.delete(table).where(key == "invented"))
    execute(bench, sa.update(tables.runs).values(wake_at="soon", epoch=9))
    assert verify(bench).ok
    seq = logs.seq_of(bench, run, "call.decided")
    execute(bench, edit(run, seq, decision="allow"))
    assert first_bad(verify(bench)) == (run, seq)


def test_kept_definitions_must_match_their_versions(bench, run):
    policy = tables.definitions.c.kind == "policy"
    execute(bench, sa.update(tables.definitions).where(policy).values(body='{"rules":[]}'))
    assert "policy definition" in verify(bench).summary
    execute(bench, sa.delete(tables.definitions).where(policy))
    assert verify(bench).summary.endswith("is missing.")


def test_damage_to_the_seals_is_not_blamed_on_an_event(bench, run):
    for level, hashes in ((4, bytes(32)), (0, bytes(512)), (0, b"torn")):
        execute(bench, sa.update(tables.tiles).filter_by(level=level, position=0).values(hashes=hashes))
        assert "stored tree" in verify(bench).summary
        logs.rebuild_tree(bench)
    execute(bench, sa.delete(tables.checkpoints))
    assert "no checkpoint covers" in verify(bench).summary


def test_an_erased_run_verifies_and_the_log_goes_on(bench, run):
    kept = sealing.seal(bench.system)["default"]
    erased = logs.erase(bench, run)
    for name in "vwxyz":
        bench.key(name)
    sealing.seal(bench.system)
    report = verify(bench, kept)
    assert (report.ok, report.logs[0].erased) == (True, erased)
    execute(bench, edit(run, 3, tool="refund"))
    assert first_bad(verify(bench)) == (run, 3)


def test_an_erasure_excuses_only_what_it_covers(bench, run):
    last = logs.erase(bench, run, short_by=2)
    assert first_bad(verify(bench)) == (run, last - 1)


def test_a_restore_is_a_gap_to_a_witness_and_a_failure_to_an_auditor(bench):
    bench.settings["audit"] = {"witnesses": "witness"}
    bench.key("ann")
    backup = sealing.seal(bench.system)["default"]
    bench.key("bo")
    lost = sealing.seal(bench.system)["default"]
    execute(
        bench,
        sa.delete(tables.events).where(events.leaf >= 1),
        sa.delete(tables.checkpoints).where(tables.checkpoints.c.size > 1),
        sa.delete(gateway_tables.keys).where(gateway_tables.keys.c.holder.contains('"id":"bo"')),
        sa.delete(tables.users).where(tables.users.c.user_id == "bo"),
    )
    logs.rebuild_tree(bench)
    assert "cut short" in verify(bench).summary

    administer(bench, Restored(backup="b", made_at=utc_now(), size=backup.size, by="x"))
    after = sealing.seal(bench.system)["default"]
    assert after.size == lost.size
    assert sealing.newest_witnessed(bench.system, "default") == after
    report = verify(bench, backup)
    assert report.ok
    assert "1 gap" in report.summary
    assert "It had reached 2" in report.logs[0].gaps[0]
    refused = verify(bench, lost)
    assert not refused.ok
    assert "restore" in refused.summary

    bench.key("cy")
    sealing.seal(bench.system)
    execute(bench, sa.delete(tables.events).where(events.leaf == 2))
    assert "in " + str(bench.root) in " ".join(finding.message for finding in verify(bench).logs[0].findings)


JUNK = ("x'ff00'", "CAST(x'ff' AS TEXT)", "'junk'", "-7", "1.5")


def test_a_value_of_any_type_anywhere_is_a_finding(sqlite_bench):
    bench = sqlite_bench
    logs.approved_run(bench)
    sealing.seal(bench.system)
    exempt = {"events.id", "runs.wake_at", "runs.epoch"}
    rows = {
        "events": "type = 'approval.voted'",
        "tiles": "level = 0 AND position = 0",
        "definitions": "kind = 'policy'",
    }
    rows |= {"checkpoints": "size = (SELECT max(size) FROM checkpoints)", "runs": "1", "approvals": "1"}
    with closing(sqlite3.connect(bench.system.state / "pawl.db", isolation_level=None)) as database:
        database.execute("PRAGMA synchronous=OFF")
        for table, which in rows.items():
            database.execute(f"CREATE TEMP TABLE sound_{table} AS SELECT * FROM {table}")
            for column in tables.events.metadata.tables[table].c.keys():  # noqa: SIM118
                for junk in () if f"{table}.{column}" in exempt else JUNK:
                    assert database.execute(f"UPDATE {table} SET {column} = {junk} WHERE {which}").rowcount
                    report = verify_workspace(bench.system)
                    assert not report.ok, (table, column, junk)
                    assert report.model_dump_json()
                    database.executescript(f"DELETE FROM {table}; INSERT INTO {table} SELECT * FROM sound_{table}")
    assert verify_workspace(bench.system).ok
