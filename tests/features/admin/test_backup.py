"""A restore brings back the past, and stops everything that could act on it."""

import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound, Unauthenticated
from pawl.features.admin.backup import make_backup
from pawl.features.admin.restore import restore
from pawl.features.approvals import service as approvals
from pawl.features.audit import retention, sealing
from pawl.features.audit.verification import verify_journal
from pawl.features.runs import control
from pawl.features.switches import service as switches
from pawl.runtime.system import System
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.postgres import shared_postgres
from tests.support.processes import pawl, pawl_json
from tests.support.sandbox import need_bubblewrap


def backed_up(bench):
    return make_backup(bench.system, bench.root.parent / "pawl.backup").path


def verifies(bench):
    return verify_journal(bench.system, bench.admin).ok


ON_A_FULL_DISK = """
cp -a "$1/." "$2" && mkfifo "$1/opened" || exit
if [ "$4" = open ]; then
    "$0" -c "$HOLD_OPEN" "$2/.pawl/pawl.db" > "$1/opened" & read _ < "$1/opened"
fi
cat /dev/zero > "$2/filler" 2> /dev/null
"$0" -m pawl backup "$3" -w "$2"
"""
HOLD_OPEN = """
import signal, sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
print(connection.execute("PRAGMA user_version").fetchall(), flush=True)
signal.pause()
"""


@pytest.mark.parametrize("database", ["open", "closed"])
def test_a_database_on_a_full_disk_is_backed_up_to_another(sqlite_bench, tmp_path, database):
    need_bubblewrap()
    bench, disk, path = sqlite_bench, tmp_path / "disk", tmp_path / "pawl.backup"
    run = bench.run(call("refund", amount=5), say("Done."), task="Refund ann@corp.test.")
    bench.stop()
    disk.mkdir()
    small_disk = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--unshare-pid",
        "--die-with-parent",
        "--size",
        str(2**22),
        "--tmpfs",
        disk,
    ]
    script = ["sh", "-c", ON_A_FULL_DISK, sys.executable, bench.root, disk, path, database]
    done = subprocess.run(
        small_disk + script, capture_output=True, text=True, env=os.environ | {"HOLD_OPEN": HOLD_OPEN}
    )

    assert (done.returncode, "does not show this backup" in " ".join(done.stdout.split())) == (0, True), done.stderr
    shutil.rmtree(bench.root / ".pawl")
    restore(bench.root, path, keep_keys=True)
    assert (bench.view(run.id).status, verifies(bench)) == ("succeeded", True)


def test_a_spent_approval_is_not_revived_under_a_live_server(bench):
    run = bench.run(call("refund", amount=500), say("Done."), say("I could not refund it."))
    path = backed_up(bench)
    bench.decide(run.approvals[0])
    bench.settle(run.id)
    done = restore(bench.root, path, replace=True, keep_keys=True)

    assert (done.runs_held, bench.settle(run.id).status) == (1, "paused")
    assert approvals.get_approval(bench.system, bench.admin, run.approvals[0]).status == "lapsed"
    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.admin, done.switch)
    assert bench.settle(run.id).status == "paused"
    with raises_code(Forbidden, "paused_by_operator"):
        control.resume_run(bench.system, bench.requester, run.id)
    control.resume_run(bench.system, bench.admin, run.id)
    assert (bench.settle(run.id).status, len(bench.sent("refund")), verifies(bench)) == ("succeeded", 1, True)
    assert "may have been made since" in bench.told()[0]
    assert "was not made" not in bench.told()[0]


def test_it_starts_paused_with_every_key_revoked_and_keeps_what_it_replaced(bench):
    key = bench.key("ann")
    path = backed_up(bench)
    lost = bench.run(say("Hello."))
    with raises_code(Conflict, "database_not_empty", match="--replace"):
        restore(bench.root, path)
    done = restore(bench.root, path, replace=True)

    with raises_code(Unauthenticated, "invalid_key"):
        bench.system.gateway.authenticate(key.key)
    with raises_code(NotFound, "run_not_found"):
        bench.view(lost.id)
    assert bench.settle(bench.start(user=bench.user("cy"))).status == "paused"
    restore(bench.root, done.replaced, replace=True)
    assert (bench.view(lost.id).output, verifies(bench)) == ("Hello.", True)


def test_after_losing_everything_the_gap_to_the_witness_is_recorded_and_stated(sqlite_bench):
    bench = sqlite_bench
    bench.settings["audit"] = {"witnesses": ["../witness"]}
    bench.run(say("One."))
    path = backed_up(bench)
    bench.run(say("Two."))
    newest = sealing.seal(bench.system)["default"]
    bench.stop()
    shutil.rmtree(bench.root / ".pawl")
    [gap] = restore(bench.root, path).gaps

    assert (gap.lost_through, gap.lost_through - gap.restored) == (newest.size, 4)
    assert sealing.seal(bench.system)["default"].key == newest.key
    assert "restore" in pawl(bench.root, "audit", "verify").stdout


def test_a_key_that_was_rotated_since_is_kept(sqlite_bench):
    path = backed_up(sqlite_bench)
    rotated = sealing.rotate_key(sqlite_bench.system, sqlite_bench.admin)
    restore(sqlite_bench.root, path, replace=True)

    assert (sealing.public_keys(sqlite_bench.system.gateway, sqlite_bench.admin), verifies(sqlite_bench)) == (
        rotated,
        True,
    )


def test_a_server_on_a_newer_policy_goes_on_with_a_log_that_verifies(bench):
    path = backed_up(bench)
    bench.rule("small")["reason"] = "Changed since the backup."
    bench.restart()
    switches.lift_switch(
        bench.system.gateway, bench.system.recorder, bench.admin, restore(bench.root, path, replace=True).switch
    )
    bench.run(call("refund", amount=5), say("Done."))

    assert (len(bench.sent("refund")), verifies(bench)) == (1, True)


def test_undoing_a_restore_is_a_stated_gap_and_not_tampering(sqlite_bench):
    bench = sqlite_bench
    bench.settings["audit"] = {"witnesses": ["../witness"]}
    path = backed_up(bench)
    for _ in range(3):
        bench.run(say("Hello."))
    undone = restore(bench.root, restore(bench.root, path, replace=True).replaced, replace=True)

    assert (len(undone.gaps), verifies(bench)) == (1, True)


def test_another_call_under_an_old_id_gets_another_idempotency_key(bench):
    run_id = bench.start()
    path = backed_up(bench)
    bench.model.script(call("note", text="A"), say("Done."), call("note", text="B"), say("Done."))
    bench.settle(run_id)
    switches.lift_switch(
        bench.system.gateway,
        bench.system.recorder,
        bench.admin,
        restore(bench.root, path, replace=True, keep_keys=True).switch,
    )
    control.resume_run(bench.system, bench.admin, run_id)
    bench.settle(run_id)

    assert len({request.headers["Idempotency-Key"] for request in bench.service.requests}) == 2


@pytest.mark.parametrize("damage", ["page", "lost key", "ruined key", "checkpoint"])
def test_it_repairs_the_damage_that_it_is_for(sqlite_bench, damage):
    run, path = sqlite_bench.run(say("One.")), backed_up(sqlite_bench)
    sqlite_bench.stop()
    file, key = sqlite_bench.root / ".pawl/pawl.db", sqlite_bench.root / ".pawl/keys/signing.json"
    with closing(sqlite3.connect(file)) as database, database:
        [(page,)] = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'runs'")
        database.execute("UPDATE checkpoints SET body = '{' WHERE ?", [damage == "checkpoint"])
    if damage == "page":
        with file.open("r+b") as raw:
            raw.seek((page - 1) * 4096)
            raw.write(b"\xff" * 4096)
    elif damage.endswith("key"):
        key.unlink() if damage == "lost key" else key.write_text("{")
    restore(sqlite_bench.root, path, replace=True)

    assert (sqlite_bench.view(run.id).output, verifies(sqlite_bench)) == ("One.", True)


def test_a_restore_that_fails_leaves_the_key_and_the_switches_as_they_were(sqlite_bench, tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/pawl.yaml").write_text("version: 1")
    with System(tmp_path / "other") as other:
        foreign = make_backup(other, tmp_path / "other.backup").path
    sqlite_bench.run(say("One."))
    monkeypatch.setattr("pawl.features.admin.restore.replace_all", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        restore(sqlite_bench.root, foreign, replace=True)

    assert (sqlite_bench.run(say("Two.")).status, verifies(sqlite_bench)) == ("succeeded", True)


def test_a_signing_key_that_comes_back_from_retirement_is_pointed_out(sqlite_bench):
    sqlite_bench.settings["audit"] = {"witnesses": ["../witness"]}
    path = backed_up(sqlite_bench)
    sealing.rotate_key(sqlite_bench.system, sqlite_bench.admin)
    assert not restore(sqlite_bench.root, path, replace=True).signing_key_retired
    sqlite_bench.stop()
    shutil.rmtree(sqlite_bench.root / ".pawl")

    assert restore(sqlite_bench.root, path).signing_key_retired


def test_backups_taken_amid_runs_are_consistent(bench):
    bench.model.respond = lambda body: say("Done.") if len(body["messages"]) > 2 else call("lookup")
    bench.serve().start()
    enough = threading.Event()

    def work():
        while not enough.is_set():
            bench.settle(bench.start())

    worker = threading.Thread(target=work)
    worker.start()
    until(lambda: len(bench.service.requests) > 3)
    path = backed_up(bench)
    enough.set()
    worker.join()
    restore(bench.root, path, replace=True)

    assert (verifies(bench), stat.S_IMODE(path.stat().st_mode)) == (True, 0o600)


def test_a_backup_of_sqlite_restores_to_postgres_and_the_log_goes_on(sqlite_bench):
    bench = sqlite_bench
    run = bench.run(say("One."))
    path = backed_up(bench)
    bench.stop()
    bench.settings["database"] = shared_postgres().new_database()
    done = restore(bench.write(), path, keep_keys=True)
    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.admin, done.switch)

    assert (bench.view(run.id).output, bench.run(say("Two.")).output, verifies(bench)) == ("One.", "Two.", True)


def test_retention_waits_for_the_holds_that_a_restore_has_lost(sqlite_bench):
    bench = sqlite_bench
    assert not retention.is_suspended(bench.system.database)
    done = restore(bench.root, backed_up(bench), replace=True)
    assert retention.is_suspended(bench.system.database)
    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.admin, done.switch)

    assert not retention.is_suspended(bench.system.database)


def test_the_commands_bring_back_a_database_that_no_longer_opens(sqlite_bench):
    run, root = sqlite_bench.run(say("One.")), sqlite_bench.root
    pawl(root, "backup", "../pawl.backup")
    assert "never replaces" in pawl(root, "backup", "../pawl.backup", exits=1).stderr
    sqlite_bench.stop()
    (root / ".pawl/pawl.db").write_text("ruined" * 1000)
    pawl(root, "restore", "../pawl.backup", "--replace")

    assert pawl_json(root, "runs", run.id)["output"] == "One."
    assert [path.read_text()[:6] for path in root.glob(".pawl/damaged_*/pawl.db")] == ["ruined"]


@pytest.mark.parametrize("damage", ["cut short", "text", "another database"])
def test_a_file_that_is_no_whole_backup_changes_nothing(sqlite_bench, damage):
    run, path = sqlite_bench.run(say("One.")), backed_up(sqlite_bench)
    if damage == "another database":
        with closing(sqlite3.connect(path)) as database:
            database.execute("DROP TABLE backup_manifest")
    else:
        path.write_bytes(path.read_bytes()[:20_000] if damage == "cut short" else b"notes")
    with raises_code(InvalidRequest, "invalid_backup", match="not a whole backup"):
        restore(sqlite_bench.root, path, replace=True)

    assert sqlite_bench.view(run.id).output == "One."
    assert switches.list_switches(sqlite_bench.system.gateway, sqlite_bench.admin).items == []
