"""A restore repeats the erasures and legal holds that came after its backup, or says that it cannot."""

import json
import shutil

import pytest
import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.errors import Gone
from pawl.features.admin import restore as restoring
from pawl.features.admin.backup import make_backup
from pawl.features.audit import holds, retention, sealing
from pawl.features.audit.evidence import export_journal
from pawl.features.audit.verification import verify_journal
from pawl.features.erasure.masked_values import erase_values
from pawl.features.memory import service as memory
from pawl.features.memory import tables as memory_tables
from pawl.features.runs import control
from pawl.features.runs.service import open_artifact
from tests.audit import independent
from tests.features.erasure.test_person import CLEAR, EMAIL, NAME, erase, look_up
from tests.support.bench import until
from tests.support.cast import Cast
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.processes import pawl
from tests.support.remembering import plant
from tests.support.tool_server import reply


def back_up(bench, name="backup"):
    return make_backup(bench.system, bench.root.parent / name).path


def restore(bench, path, **options):
    """Restore, check the log with both verifiers, and return what was carried over."""
    done = restoring.restore(bench.root, path, replace=True, keep_keys=True, **options)
    assert verify_journal(bench.system, bench.admin).ok
    checkpoint = sealing.take_checkpoint(bench.system, bench.admin).model_dump(mode="json")
    records = list(map(json.loads, b"".join(export_journal(bench.system, bench.admin)).splitlines()))
    independent.verify_export(records, sealing.public_keys(bench.system.gateway, bench.admin).first, checkpoint)
    return done.erasures


def stored(bench, column):
    with bench.system.database.read() as connection:
        return set(connection.scalars(sa.select(column)))


def test_an_erased_person_stays_erased(bench):
    clear, masked, other = look_up(bench, CLEAR), look_up(bench, [EMAIL, "bob@corp.test"]), look_up(bench, "ok")
    bench.service.on("/lookup", reply(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", headers={"Content-Type": "image/png"}))
    with_file = bench.run(call("lookup"), say("Done."), task=f"For {EMAIL}")
    plant(bench, other, f"See {CLEAR}", key="a")
    items = {plant(bench, other, f"Write to {EMAIL}", key="b"), plant(bench, other, "Likes tea", key="c")}
    retention.erase_run(bench.system.gateway, bench.admin, look_up(bench, "old"), f"See {CLEAR}")
    holds.place_hold(bench.system.gateway, bench.admin, "user", bench.approver.id, f"Case {CLEAR}")
    path = back_up(bench)
    assert erase(bench, NAME, EMAIL).complete

    for _ in range(2):
        erasures = restore(bench, path)
        assert erasures.erased == {"run": 1, "run_values": 2, "note": 2, "memory": 1, "memory_values": 1}
        assert (erasures.all_known, erasures.failed) == (True, [])

    assert bench.events(masked, "values.erased")[0]["tokens"] == ["[EMAIL_1]"]
    assert (bench.view(other).status, stored(bench, memory_tables.memories.c.id)) == ("succeeded", items)
    with raises_code(Gone, "run_erased"):
        bench.view(clear)
    with raises_code(Gone, "artifact_unreadable"):
        open_artifact(bench.system, bench.requester, with_file.id, with_file.artifacts[0].id)
    left = erase(bench, NAME, EMAIL, dry_run=True)
    assert (left.erased, left.remaining) == ([], [])
    files = [file for file in (bench.root / ".pawl").rglob("*") if file.is_file()]
    assert [file.name for file in files if b"zorvath" in file.read_bytes().lower()] == []


@pytest.mark.parametrize("erased", ["tree", "child"])
def test_runs_that_were_unfinished_in_the_backup_are_erased_too(sqlite_bench, erased):
    bench, cast = sqlite_bench, Cast(sqlite_bench)
    bench.agent["delegates"] = ["clerk"]
    cast.agent("clerk", call("refund", amount=500), tools=list(bench.tools))
    cast.script("support", call("clerk", task="Refund it."), say("Done."))
    parent = bench.run().id
    until(lambda: stored(bench, tables.approvals.c.id))
    [child] = stored(bench, tables.runs.c.id) - {parent}
    path = back_up(bench)
    control.kill_run(bench.system, bench.admin, parent)
    until(lambda: stored(bench, tables.runs.c.wake_at) == {None})
    retention.erase_run(bench.system.gateway, bench.admin, parent if erased == "tree" else child, "Asked.")

    assert restore(bench, path).erased == {"run": 2 if erased == "tree" else 1}
    assert stored(bench, tables.approvals.c.id) == set()
    if erased == "child":  # its parent does not wait for it for ever
        assert bench.events(parent, "call.finished")[0]["outcome"]["error"].startswith("'clerk' was stopped")
    assert stored(bench, tables.runs.c.id) == (set() if erased == "tree" else {parent})


def test_retention_is_repeated_in_every_tenant_and_spares_an_approved_lesson(sqlite_bench):
    bench = sqlite_bench
    bench.settings["retention"] = "1d"
    lesson = plant(bench, look_up(bench, "ok"), "Check the order first.", "lesson")
    memory.decide_lesson(bench.system.gateway, bench.system.settings, bench.approver, lesson, "approve")
    dee = bench.user("dee", tenant="acme")
    bench.model.script(say("Done."))
    bench.settle(bench.start(user=dee), dee)
    path = back_up(bench)
    bench.pass_time(days=2)
    bench.restart()
    until(lambda: not stored(bench, tables.runs.c.id))

    assert restore(bench, path).erased == {"run": 2}
    assert (stored(bench, tables.runs.c.id), stored(bench, memory_tables.memories.c.id)) == (set(), {lesson})


def test_holds_follow_the_replaced_database_and_do_not_bring_back_what_was_erased_before_them(bench):
    system, admin = bench.system, bench.admin
    gone, kept = look_up(bench, "one"), look_up(bench, "two")
    plant(bench, kept, "Likes tea")
    first = holds.place_hold(system.gateway, admin, "run", gone, "Case 1")
    path = back_up(bench)
    holds.release_hold(system.gateway, admin, first.id)
    retention.erase_run(system.gateway, admin, gone, "Asked.")
    second = holds.place_hold(system.gateway, admin, "tenant", None, "Case 2")
    memory.delete_all(system.gateway, bench.requester)

    erasures = restore(bench, path)

    assert (erasures.erased, erasures.holds_placed, erasures.holds_released) == ({"run": 1, "memory": 1}, 1, 1)
    [hold] = holds.list_holds(system.gateway, admin).items
    assert (hold.id, hold.reason, hold.placed_by) == (second.id, "Case 2", admin.id)
    assert (stored(bench, tables.runs.c.id), stored(bench, memory_tables.memories.c.retired)) == ({kept}, {True})


def test_what_the_replaced_database_never_had_is_not_taken_for_deleted(sqlite_bench):
    bench = sqlite_bench
    run_id = look_up(bench, "ok")
    deleted, older = plant(bench, run_id, "Likes tea"), back_up(bench, "older")
    later, newer = plant(bench, run_id, "Works on Sundays"), back_up(bench, "newer")
    memory.delete_memory(bench.system.gateway, bench.requester, deleted)
    restore(bench, older)

    erasures = restore(bench, newer)

    assert (stored(bench, memory_tables.memories.c.id), erasures.all_known) == ({later}, False)


def test_an_erasure_that_cannot_be_repeated_is_named_and_the_restore_goes_on(sqlite_bench):
    bench = sqlite_bench
    run_id, whole = look_up(bench, EMAIL), look_up(bench, EMAIL)
    path = back_up(bench)
    erase_values(bench.system, bench.admin, "Asked.", values=[EMAIL])
    with sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool).begin() as connection:
        connection.execute(sa.update(tables.events).filter_by(stream=run_id, seq=2).values(payload="damaged"))

    erasures = restoring.restore(bench.root, path, replace=True, keep_keys=True).erasures

    assert (erasures.failed, erasures.erased, len(bench.events(whole, "values.erased"))) == (
        [run_id],
        {"run_values": 1},
        1,
    )


def test_a_restore_that_is_cut_short_brings_nothing_back(sqlite_bench, monkeypatch):
    bench = sqlite_bench
    run_id, path = look_up(bench, CLEAR), back_up(bench)
    retention.erase_run(bench.system.gateway, bench.admin, run_id, "Asked.")
    with monkeypatch.context() as patch:
        patch.setattr(restoring, "forget_sign_ins", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            restore(bench, path)

    assert stored(bench, tables.runs.c.id) == set()
    assert restore(bench, path).erased == {"run": 1}


def test_the_command_says_what_it_repeated_and_when_it_cannot_know(sqlite_bench):
    bench = sqlite_bench
    run_id, path = look_up(bench, CLEAR), back_up(bench)
    retention.erase_run(bench.system.gateway, bench.admin, run_id, "Asked.")
    bench.stop()

    def said(*options):
        return " ".join(pawl(bench.root, "restore", path, *options).stdout.split())

    assert ("erasures repeated 1 (run: 1)" in (text := said("--replace")), "warning" in text) == (True, False)
    assert "UTC is back. Repeat the erasures that were no mistake." in said("--replace", "--undo-erasures")
    assert stored(bench, tables.runs.c.id) == {run_id}
    shutil.rmtree(bench.root / ".pawl")
    assert "Repeat the erasures that were made after that date" in said()
    assert not restoring.restore(bench.root, path, replace=True).erasures.all_known  # nor after such a restore
