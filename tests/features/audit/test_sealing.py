import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import sqlalchemy as sa

from pawl.audit import sealer, tables
from pawl.audit.key_store import KeyStore
from pawl.audit.keyring import Keyring
from pawl.audit.sealer import LogDamaged
from pawl.audit.statements import Checkpoint, TrustedKeys
from pawl.domain.errors import Forbidden, PawlError, Unavailable
from pawl.features.audit import sealing
from pawl.features.audit.config import AuditConfig
from pawl.features.audit.evidence import gather_evidence
from pawl.features.audit.jobs import seal_journal
from pawl.features.audit.verification import verify_journal, verify_workspace
from pawl.features.audit.witnesses import file_name
from pawl.runtime.signing_key import keyring, signer
from tests.audit import logs
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.tool_server import reply


@contextmanager
def sealing_in_background(system):
    loop = asyncio.new_event_loop()
    task = loop.create_task(seal_journal(system))

    def serve():
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(task)
        loop.run_until_complete(loop.shutdown_default_executor())

    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(serve)
        try:
            yield
        finally:
            loop.call_soon_threadsafe(task.cancel)
            serving.result()
            loop.close()


def sealed(bench):
    return logs.verify(bench).logs[0].sealed


def test_each_tenant_is_sealed_in_bounded_batches_and_an_idle_log_is_not_written(bench, monkeypatch):
    monkeypatch.setattr(sealer, "BATCH", 2)
    for name in "abcde":
        bench.key(name)
    bench.key("a", tenant="acme")
    latest = sealing.seal(bench.system)
    assert {tenant: checkpoint.size for tenant, checkpoint in latest.items()} == {"acme": 1, "default": 5}
    with bench.system.database.read() as connection:
        assert sorted(connection.scalars(sa.select(tables.checkpoints.c.size))) == [1, 2, 4, 5]
    monkeypatch.setattr(bench.system.database, "submit", None)
    assert sealing.seal(bench.system) == latest


def test_an_event_that_commits_after_a_higher_id_is_still_sealed(bench):
    bench.key("a")
    sealing.seal(bench.system)
    bench.key("b")
    logs.execute(bench, logs.edit("admin:default", 2, id=-1))
    assert sealing.seal(bench.system)["default"].size == 2


WRITER = """
import sys, pathlib
from pawl.features.access.service import create_key
from pawl.features.audit import sealing
from pawl.gateway.identity.callers import local_user
from pawl.runtime.system import System
with System(pathlib.Path(sys.argv[1])) as system:
    print(flush=True)
    input()
    for number in range(15):
        create_key(system.gateway, local_user(system.gateway), f"{sys.argv[2]}{number}", ["user"])
        sealing.seal(system)
"""


def test_two_processes_append_and_seal_one_log_that_verifies_meanwhile(bench):
    bench.settings["audit"] = {"witnesses": "witness"}
    command = [sys.executable, "-c", WRITER, str(bench.system.root)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, "a"], **pipes) as one, subprocess.Popen([*command, "b"], **pipes) as other:
        assert one.stdout.readline() == other.stdout.readline() == b"\n"
        for writer in (one, other):
            writer.stdin.write(b"\n")
        while None in (one.poll(), other.poll()):
            report = verify_workspace(bench.system)
            assert report.ok, report.summary
    assert (one.returncode, other.returncode, sealed(bench)) == (0, 0, 30)


@pytest.mark.parametrize(
    "harm",
    [
        sa.update(tables.tiles).values(hashes=bytes(512)),
        sa.delete(tables.tiles),
        sa.delete(tables.checkpoints),
        sa.update(tables.checkpoints).values(body=sa.func.replace(tables.checkpoints.c.body, '"time":"2', '"time":"1')),
    ],
    ids=["changed tree", "no tree", "no checkpoint", "changed checkpoint"],
)
def test_nothing_is_signed_on_top_of_damage(sqlite_bench, harm):
    bench = sqlite_bench
    bench.key("a")
    sealing.seal(bench.system)
    logs.execute(bench, harm)
    bench.key("b")
    bench.key("b", tenant="zeta")
    with raises_code(LogDamaged, "journal_damaged", match="pawl audit verify"):
        sealing.seal(bench.system)
    with bench.system.database.read() as connection:
        assert sealer.unsealed_tenants(connection) == {"default"}


def test_the_head_of_a_run_that_has_lost_its_end_is_not_signed(sqlite_bench):
    run = logs.approved_run(sqlite_bench)
    logs.execute(sqlite_bench, sa.delete(tables.events).where(logs.events.type == "run.ended"))
    with raises_code(LogDamaged, "journal_damaged", match="are missing"):
        gather_evidence(sqlite_bench.system, sqlite_bench.admin, run)


def test_the_key_is_private_and_made_once(tmp_path):
    keyring = Keyring(KeyStore(tmp_path / "keys/signing.json"))
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: keyring.create().key, range(8)))) == 1
    assert [path.stat().st_mode & 0o777 for path in keyring.path.parent.iterdir()] == [0o600]


def test_a_lost_key_is_not_silently_replaced(sqlite_bench):
    sqlite_bench.key("a")
    sealing.seal(sqlite_bench.system)
    keyring(sqlite_bench.system.gateway).path.unlink()
    with raises_code(PawlError, "key_file_unusable", match="from a backup"):
        sealing.seal(sqlite_bench.system)
    assert not logs.verify(sqlite_bench).ok


def test_the_first_key_verifies_after_rotations_that_every_tenant_is_told_of(bench):
    outsider = bench.user("root", "admin", tenant="acme")
    first = signer(bench.system.gateway)
    for caller, code in ((outsider, "default_tenant_only"), (bench.user("aud", "auditor"), "permission_denied")):
        with raises_code(Forbidden, code):
            sealing.rotate_key(bench.system, caller)
    for _ in range(2):
        sealing.rotate_key(bench.system, bench.admin)
    assert sealing.seal(bench.system)["acme"].key != first.key
    assert verify_journal(bench.system, outsider, trust=TrustedKeys.of([first.key])).ok
    assert first.kept.seed not in keyring(bench.system.gateway).path.read_text()
    told = logs.entries(bench, "admin:acme")[1:]
    assert [(entry.type, entry.event().by) for entry in told] == [("signing_key.rotated", "kernel")] * 2


def test_a_folder_is_never_overwritten_and_its_forgeries_are_passed_over(sqlite_bench):
    bench = sqlite_bench
    bench.settings["audit"] = {"witnesses": ["witness"]}
    assert sealing.newest_witnessed(bench.system, "default") is None
    bench.key("a")
    first = sealing.seal(bench.system)["default"]
    bench.key("b")
    second = sealing.seal(bench.system)["default"]
    _, path = sorted((bench.root / "witness/default").iterdir())
    assert Checkpoint.read(path) == sealing.newest_witnessed(bench.system, "default") == second
    path.unlink()
    path.write_text(second.model_copy(update={"size": 9}).model_dump_json())
    sealing.seal(bench.system)
    assert sealing.newest_witnessed(bench.system, "default") == first
    assert "signature" in logs.verify(bench).summary


def test_a_failing_witness_is_retried_without_proxies_or_redirects(sqlite_bench, monkeypatch):
    bench = sqlite_bench
    bench.settings["audit"] = {"witnesses": [f"{bench.service.url}/seals/"]}
    monkeypatch.setenv("HTTP_PROXY", bench.model.url)
    monkeypatch.setenv("NO_PROXY", "")
    bench.key("a")
    with monkeypatch.context() as quiet:
        quiet.setattr(sealing.Witnesses, "publish", lambda *_: None)
        checkpoint = sealing.seal(bench.system)["default"]
    path = f"/seals/default/{file_name(checkpoint)}"
    bench.service.on(path, reply({}, 500), reply({}, 307, {"Location": "/elsewhere"}), reply({}, 201))
    witnesses = sealing.witnesses(bench.system.settings, bench.system.root)
    for _ in range(5):
        witnesses.publish([checkpoint])
    *_, taken = requests = bench.service.sent(path)
    assert (len(requests), bench.service.sent("/elsewhere")) == (3, [])
    assert (taken.method, taken.headers["If-None-Match"], Checkpoint(**taken.body)) == ("PUT", "*", checkpoint)


def test_a_witness_is_sent_the_credentials_in_its_address(sqlite_bench):
    bench = sqlite_bench
    bench.settings["audit"] = {"witnesses": [bench.service.url.replace("//", "//ann:p%40ss@")]}
    bench.key("a")
    [request] = bench.service.sent(f"/default/{file_name(sealing.seal(bench.system)['default'])}")
    assert request.headers["Authorization"] == "Basic YW5uOnBAc3M="


@pytest.mark.parametrize("place", ["", "s3://bucket", "https://", "http://["])
def test_a_witness_is_a_folder_or_a_web_address(place):
    with pytest.raises(ValueError, match="witnesses"):
        AuditConfig(witnesses=[place])


def test_the_background_sealer_outlasts_a_lost_database_and_a_stuck_witness(sqlite_bench, monkeypatch):
    bench = sqlite_bench
    bench.settings["audit"] = {"checkpoint_every": "10ms"}
    failures, released, real = [Unavailable("down")] * 2, threading.Event(), sealer.seal_batch

    def flaky(transaction, batch):
        if failures:
            raise failures.pop()
        return real(transaction, batch)

    monkeypatch.setattr(sealer, "seal_batch", flaky)
    monkeypatch.setattr(sealing.Witnesses, "publish", lambda *_: released.wait(60))
    with sealing_in_background(bench.system):
        for count, name in enumerate("ab", 1):
            bench.key(name)
            until(lambda count=count: sealed(bench) == count)
        released.set()


def test_the_background_sealer_seals_once_more_when_cancelled(sqlite_bench):
    bench = sqlite_bench
    bench.settings["audit"] = {"checkpoint_every": "1h", "witnesses": "witness"}
    bench.key("a")
    with sealing_in_background(bench.system):
        until(lambda: sealing.newest_witnessed(bench.system, "default"))
        bench.key("b")
    assert sealing.newest_witnessed(bench.system, "default").size == 2
