"""A reader of the journal misses no event, though on PostgreSQL a lower id may commit later."""

import threading

import pytest

from pawl.audit import tail
from pawl.audit.tail import Tail
from pawl.features.admin.backup import make_backup
from pawl.features.admin.events import BackupMade
from pawl.features.admin.restore import restore


def append(bench, tenant, then=lambda: None):
    def work(transaction):
        bench.system.journal.append_admin(transaction, tenant, BackupMade(backup="b", by="x"), "kernel")
        then()

    return bench.system.database.submit(work)


def read_and_keep(bench, reader, span=1000):
    batch = reader.read(span)
    bench.system.database.write(lambda transaction: reader.save_position(transaction, batch))
    return [entry.tenant for entry in batch.entries]


@pytest.mark.parametrize("bench", ["postgres"], indirect=True)
@pytest.mark.parametrize(("commits", "seen"), [(True, ["slow", "quick"]), (False, ["quick"])])
def test_it_waits_for_a_lower_id_that_is_still_to_be_committed(bench, monkeypatch, commits, seen):
    monkeypatch.setattr(tail, "_PATIENCE_SECONDS", 0.02)
    reader, drawn, released = Tail(bench.system.database, "test"), threading.Event(), threading.Event()

    def linger():
        drawn.set()
        released.wait(30)
        assert commits

    slow = append(bench, "slow", linger)
    drawn.wait(30)
    append(bench, "quick").result()
    early = read_and_keep(bench, reader)
    released.set()
    slow.exception()

    assert (early, read_and_keep(bench, reader)) == ([], seen)


def test_a_batch_comes_again_until_it_is_kept(sqlite_bench):
    for tenant in "abc":
        append(sqlite_bench, tenant).result()
    reader = Tail(sqlite_bench.system.database, "test")

    assert reader.read(2) == reader.read(2)
    assert [read_and_keep(sqlite_bench, reader, 2) for _ in range(3)] == [["a", "b"], ["c"], []]
    assert Tail(sqlite_bench.system.database, "late", from_now=True).read().entries == []


def test_a_batch_from_before_a_restore_is_not_kept(bench):
    """Ids are used again after a restore, so that place would be beyond events that nobody has read."""
    reader, path = Tail(bench.system.database, "test"), bench.root.parent / "pawl.backup"
    bench.key("kept")
    read_and_keep(bench, reader)
    make_backup(bench.system, path)
    for _ in range(20):
        append(bench, "lost").result()
    batch = reader.read()
    restore(bench.root, path, replace=True)

    assert not bench.system.database.write(lambda transaction: reader.save_position(transaction, batch))
    assert "backup.restored" in [entry.type for entry in reader.read().entries]
    assert read_and_keep(bench, reader)
    assert not read_and_keep(bench, reader)
