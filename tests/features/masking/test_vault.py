"""Erasing a person's values, and rotating the key that guards the rest."""

import shutil
import stat
import threading

import pytest
import sqlalchemy as sa

from pawl.domain.errors import Conflict, Forbidden, Gone, NotFound, PawlError, Unavailable
from pawl.features.admin.backup import make_backup
from pawl.features.admin.restore import restore
from pawl.features.audit import holds, retention
from pawl.features.audit.verification import verify_journal
from pawl.features.erasure.masked_values import erase_values
from pawl.features.masking.key_rotation import rotate_key
from pawl.features.masking.reveals import reveal
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.gateway import tables
from pawl.gateway.masking import vault
from pawl.gateway.masking.vault_keys import KeyFile
from pawl.runtime.system import System
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.mailing import EMAIL, OTHER, mailing, prompt
from tests.support.model_server import call, say
from tests.support.processes import pawl, pawl_json
from tests.support.tool_server import hold, reply


def task_of(bench, run_id, user=None):
    return runs.get_run(bench.system, user or bench.requester, run_id).input


def sealed(bench):
    with bench.system.database.read() as connection:
        return connection.scalars(sa.select(tables.vault.c.sealed).where(tables.vault.c.key.is_not(None))).all()


def test_a_value_goes_from_every_run_of_the_tenant_however_it_was_typed_and_the_log_verifies(bench):
    stranger = bench.user("dee", tenant="acme")
    ours = [bench.start(task) for task in (f"138 0013 8000, {EMAIL}", "+8613800138000")]
    theirs = bench.start("13800138000", user=stranger)
    preview = erase_values(bench.system, bench.admin, "", values=["138-0013-8000"], dry_run=True)

    assert (preview.values, preview.runs, len(sealed(bench))) == (2, ours, 4)
    with raises_code(Forbidden, "permission_denied"):
        erase_values(bench.system, bench.operator, "Asked", values=["13800138000"])
    assert erase_values(bench.system, bench.admin, "Asked", values=["13800138000"]).values == 2
    assert [task_of(bench, run_id) for run_id in ours] == [f"[PHONE_1], {EMAIL}", "[PHONE_1]"]
    assert (task_of(bench, theirs, stranger), len(sealed(bench))) == ("13800138000", 2)
    assert verify_journal(bench.system, bench.admin).ok
    with raises_code(Gone, "value_erased"):
        reveal(bench.system, bench.requester, ours[0], ["PHONE_1"])


def test_by_supplier_it_takes_what_they_typed_in_anyones_run(bench):
    mailing(bench, "approve").service.on("/lookup", reply({"owner": "tool@corp.test"}))
    run = bench.run(call("lookup"), call("mail"), say("Done."), task=EMAIL)
    bench.decide(run.approvals[0], "reject", comment=f"Ask {OTHER}")
    own = bench.start("bo@corp.test", user=bench.user("cy"))

    assert erase_values(bench.system, bench.admin, "Left", supplier="BO").runs == [run.id]
    [erased] = bench.events(run.id, "values.erased")
    assert erased == {"tokens": ["[EMAIL_3]"], "artifacts": [], "by": bench.admin.id, "reason": "Left"}
    assert erase_values(bench.system, bench.admin, "Left", supplier="bo").values == 0
    assert (task_of(bench, run.id), task_of(bench, own, bench.user("cy"))) == (EMAIL, "bo@corp.test")
    with raises_code(NotFound, "user_not_found"):
        erase_values(bench.system, bench.admin, "Left", supplier="nobody")


def test_a_run_under_way_cannot_send_an_erased_value_and_never_reuses_its_placeholder(bench):
    release = threading.Event()
    mailing(bench).service.on("/lookup", hold(release, reply({"owner": OTHER})))
    bench.model.script(call("lookup"), call("mail", to=["[EMAIL_1]"]), say("No."))
    run_id = bench.serve().start(EMAIL)
    until(lambda: bench.sent("lookup"))
    erase_values(bench.system, bench.admin, "Asked", values=[EMAIL.upper()])
    release.set()

    assert (bench.settle(run_id).status, bench.sent("mail")) == ("succeeded", [])
    assert (bench.told()[0], "erased" in bench.told()[1]) == ('{"owner": "[EMAIL_2]"}', True)


def test_a_legal_hold_keeps_a_runs_values(sqlite_bench):
    bench = sqlite_bench
    kept, free = bench.start(EMAIL), bench.start(EMAIL)
    holds.place_hold(bench.system.gateway, bench.admin, "run", kept, "Case 1")
    report = erase_values(bench.system, bench.admin, "Asked", values=[EMAIL])

    assert (report.runs, report.held, task_of(bench, kept)) == ([free], 1, EMAIL)


def test_neither_the_encrypted_value_nor_the_reason_leaves_it_in_the_files(sqlite_bench):
    bench = sqlite_bench
    bench.tools["lookup"]["result"] = {"mask": {"name": "name"}}
    bench.service.on("/lookup", reply({"name": "Alice Wong"}))
    bench.run(call("lookup"), say("Done."))
    [ciphertext] = sealed(bench)

    assert erase_values(bench.system, bench.admin, "Alice Wong asked", values=["alice  wong", "ALICE WONG"]).values == 1
    files = b"".join(path.read_bytes() for path in bench.system.state.glob("pawl.db*"))
    assert (ciphertext in files, b"Alice" in files, b"[erased] asked" in files) == (False, False, True)


def test_erasing_a_run_takes_its_values_and_spares_those_of_the_run_before_it(bench):
    first, second = (bench.run(say("Noted."), task=EMAIL, conversation="main") for _ in range(2))
    retention.erase_run(bench.system.gateway, bench.admin, second.id, "Old")

    assert (len(sealed(bench)), task_of(bench, first.id)) == (1, EMAIL)


def test_a_rotation_by_another_process_loses_nothing_and_retires_the_old_key(bench):
    bench.agent["history"] = 0
    run = bench.run(say("Noted."), task=f"{EMAIL} {OTHER}", conversation="main")
    path = bench.system.gateway.key_file.path
    [old], before = bench.system.gateway.vault_keys().secrets, sealed(bench)
    racing = []
    racer = threading.Thread(target=lambda: racing.extend(bench.start(f"n{n}@corp.test") for n in range(20)))
    bench.model.script(*[say("Noted.")] * 21)
    racer.start()
    with System(bench.root) as shell:
        assert rotate_key(shell).unreadable == 0
    racer.join()

    assert (old in path.read_text(), stat.S_IMODE(path.stat().st_mode)) == (False, 0o600)
    assert set(before).isdisjoint(sealed(bench))
    assert [bench.settle(run_id, bench.requester).input for run_id in racing] == [f"n{n}@corp.test" for n in range(20)]
    bench.settle(bench.start(OTHER, conversation="main"))
    assert (prompt(bench), task_of(bench, run.id)) == ("[EMAIL_2]", f"{EMAIL} {OTHER}")


@pytest.mark.parametrize("bench", ["postgres"], indirect=True)
def test_a_machine_without_the_new_key_seals_nothing_once_a_rotation_has_begun(bench, tmp_path, monkeypatch):
    behind = KeyFile(tmp_path / "behind")
    behind.save(bench.system.gateway.vault_keys())
    monkeypatch.setattr("pawl.runtime.artifacts.reseal_all", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rotate_key(bench.system)

    with bench.system.database.read() as connection, pytest.raises(Unavailable, match="does not hold"):
        behind.load(connection)


def test_a_rotation_that_is_cut_short_loses_nothing(sqlite_bench, monkeypatch):
    bench = sqlite_bench
    run_id = bench.start(EMAIL)
    with monkeypatch.context() as patch:
        patch.setattr(vault, "reseal", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            rotate_key(bench.system)

    assert task_of(bench, run_id) == EMAIL
    assert (rotate_key(bench.system).resealed, len(bench.system.gateway.vault_keys().secrets)) == (1, 1)


def test_a_value_moved_to_another_row_does_not_open(sqlite_bench):
    bench = sqlite_bench
    bench.start(OTHER, user=bench.user("cy"))
    [stolen], own = sealed(bench), bench.start(EMAIL)
    moved = sa.update(tables.vault).filter_by(run_id=own).values(sealed=stolen)
    bench.system.database.write(lambda transaction: transaction.connection.execute(moved))

    assert task_of(bench, own) == "[EMAIL_1]"


def test_without_the_key_nothing_starts_but_runs_can_be_stopped(sqlite_bench):
    bench = sqlite_bench
    run_id, path = bench.start(EMAIL), bench.system.gateway.key_file.path
    with raises_code(Conflict, "key_not_lost", match="not lost"):
        rotate_key(bench.system, lost=True)
    bench.stop()
    path.unlink()

    with raises_code(PawlError, "key_file_unusable", match="json, is missing"):
        bench.start()
    assert control.kill_run(bench.system, bench.requester, run_id, "Lost").input == "[EMAIL_1]"
    assert rotate_key(bench.system, lost=True).unreadable == 1
    assert task_of(bench, bench.start(OTHER)) == OTHER


@pytest.mark.parametrize("new_machine", [False, True])
def test_a_backup_brings_its_values_back_after_a_rotation(sqlite_bench, new_machine):
    bench = sqlite_bench
    run_id = bench.start(EMAIL, idempotency_key="once")
    path = make_backup(bench.system, bench.root.parent / "pawl.backup").path
    rotate_key(bench.system)
    bench.stop()
    if new_machine:
        shutil.rmtree(bench.root / ".pawl")
    restore(bench.root, path, replace=True, keep_keys=True)

    assert (task_of(bench, run_id), bench.start(EMAIL, idempotency_key="once")) == (EMAIL, run_id)


def test_the_commands(sqlite_bench):
    bench = sqlite_bench
    run_id, key = bench.start(f"{EMAIL} {OTHER}"), bench.key("ann").key

    assert pawl_json(bench.root, "vault", "rotate")["resealed"] == 2
    erased = pawl(bench.root, "vault", "erase", "--value", "-", "--reason", "Asked", stdin=f"\ufeff{EMAIL}\r\n\r\n")
    assert ("1 value" in erased.stdout, run_id in erased.stdout) == (True, True)
    assert pawl_json(bench.root, "vault", "reveal", run_id, "--key", key) == {"values": {"[EMAIL_2]": OTHER}}
    assert "may not see [EMAIL_2]" in pawl(bench.root, "vault", "reveal", run_id, "EMAIL_2", exits=1).stderr
    assert "--reason" in pawl(bench.root, "vault", "erase", "--user", "ann", exits=2).stderr
    pawl(bench.root, "audit", "verify")
