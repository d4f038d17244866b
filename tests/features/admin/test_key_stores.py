"""Keys outside the workspace: moving, rotating and restoring them, and failing closed without them."""

import json
import shutil
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pawl.audit.statements import TrustedKeys
from pawl.domain.errors import Conflict, InvalidRequest, PawlError, Unavailable
from pawl.features.admin.backup import make_backup
from pawl.features.admin.key_stores import examine_keys, move_keys
from pawl.features.admin.restore import restore
from pawl.features.audit import sealing
from pawl.features.audit.verification import verify_journal
from pawl.features.masking import key_rotation
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.runtime.signing_key import signer
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.audit import logs
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.processes import pawl
from tests.support.siem import write_certificates
from tests.support.tool_server import drop, hold, reply
from tests.support.transit import ROOT_TOKEN, TransitFront, transit_engine

EMAIL = "ops@corp.test"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with transit_engine(tmp_path_factory.mktemp("vault")) as found:
        yield found


@pytest.fixture
def transit(engine, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", ROOT_TOKEN)
    with TransitFront(engine) as front:
        yield front


@pytest.fixture
def bench(sqlite_bench):
    return sqlite_bench


def use_transit(bench, transit, **server):
    places = {
        "signing": {"transit": transit.make_key("ed25519")},
        "vault": {"transit": transit.make_key("aes256-gcm96")},
    }
    return configure(bench, transit={"url": transit.url, **server}, **places)


def use_mount(bench):
    places = {name: {"file": f"../mount/{name}.json"} for name in ("signing", "vault")}
    earlier = bench.settings.get("keys", {})
    return configure(bench, **earlier | {name: earlier.get(name, {}) | place for name, place in places.items()})


def configure(bench, **keys):
    bench.stop()
    bench.settings["keys"] = keys
    bench.write()
    return keys


def mount(bench, **files):
    """As Kubernetes does: read-only files in a new folder, and a link to that which is swapped."""
    top = bench.root.parent / "mount"
    version = top / f"..{len(list(top.glob('..*')))}"
    shutil.copytree(top / "..data", version) if top.exists() else version.mkdir(parents=True)
    for name, file in files.items():
        (version / f"{name}.json").unlink(missing_ok=True)
        shutil.move(file, version / f"{name}.json").chmod(0o444)
        if not (top / f"{name}.json").is_symlink():
            (top / f"{name}.json").symlink_to(f"..data/{name}.json")
    (top / "..next").symlink_to(version.name)
    (top / "..next").replace(top / "..data")


def move(bench, folder=None):
    reports = list(move_keys(bench.system, folder))
    assert all(report.ok for report in reports), reports


def move_to_mount(bench):
    use_mount(bench)
    move(bench, out := bench.root.parent / "out")
    mount(bench, signing=out / "signing.json", vault=out / "vault.json")
    move(bench)


def problems(bench):
    return [report.detail for report in examine_keys(bench.system.gateway) if not report.ok]


def task_of(bench, run_id):
    return runs.get_run(bench.system, bench.requester, run_id).input


def secrets_of(bench):
    return [signer(bench.system.gateway).kept.seed, *bench.system.gateway.vault_keys().secrets]


def leaks(secrets, *paths):
    content = b"".join(file.read_bytes() for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return [secret for secret in secrets if secret.encode() in content]


def verifies(bench, first_key):
    sealing.seal(bench.system)
    return verify_journal(bench.system, bench.admin, trust=TrustedKeys.of([first_key])).ok


def rotations(bench):
    return [entry.type for entry in logs.entries(bench, "admin:default") if entry.type.endswith(".rotated")]


def lose_everything(bench):
    bench.stop()
    shutil.rmtree(bench.root / ".pawl")


# A transit server


def test_an_installation_moves_behind_a_transit_server_and_back(bench, transit, tmp_path):
    run_id, first = bench.start(EMAIL), sealing.seal(bench.system)["default"]
    secrets, keys = secrets_of(bench), use_transit(bench, transit)
    assert ["key-stores move" in problem for problem in problems(bench)] == [True, True]
    move(bench)
    move(bench)

    backup = make_backup(bench.system, tmp_path / "pawl.backup")
    assert (problems(bench), backup.keys, leaks(secrets, bench.root, backup.path)) == ([], [], [])
    assert (task_of(bench, run_id), verifies(bench, first.key)) == (EMAIL, True)
    assert sealing.seal(bench.system)["default"].key != first.key

    lose_everything(bench)
    restore(bench.root, backup.path, keep_keys=True)
    configure(bench, transit=keys["transit"])
    move(bench)
    configure(bench)
    assert (task_of(bench, run_id), verifies(bench, first.key), problems(bench)) == (EMAIL, True, [])
    assert rotations(bench) == ["signing_key.rotated"] * 2


def test_rotations_on_either_side_keep_old_checkpoints_and_values(bench, transit):
    keys = use_transit(bench, transit)
    run_id, first = bench.start(EMAIL), sealing.seal(bench.system)["default"]
    for name in ("signing", "vault"):
        transit.administer(f"keys/{keys[name]['transit']}/rotate")
    bench.key("more")
    assert sealing.seal(bench.system)["default"].key == first.key

    for version in (2, 3):
        sealing.rotate_key(bench.system, bench.admin)
        assert signer(bench.system.gateway).kept.version == version
    before = bench.system.gateway.key_file.path.read_text()
    assert key_rotation.rotate_key(bench.system).resealed == 1
    transit.administer(f"keys/{keys['vault']['transit']}/config", {"min_decryption_version": 2})
    bench.stop()
    assert (task_of(bench, run_id), verifies(bench, first.key)) == (EMAIL, True)
    with raises_code(Unavailable, "key_store_unavailable", match="too old"):
        bench.system.gateway.key_file.open(before)


def test_a_shell_without_the_proxys_password_does_not_go_round_the_proxy(bench, transit):
    use_transit(bench, transit)
    move(bench)
    bench.stop()
    transit.requests.clear()
    bench.settings["network"] = {"proxy": {"url": transit.url, "user": "pawl", "password": "${PAWL_TEST_UNSET}"}}
    bench.write()

    assert ["PAWL_TEST_UNSET" in problem for problem in problems(bench)] == [True, True]
    assert not transit.requests
    assert verify_journal(bench.system, bench.admin).ok


def test_with_the_store_down_no_key_is_made_and_a_stop_a_backup_and_verifying_still_work(bench, transit, tmp_path):
    use_transit(bench, transit)
    transit.trouble = drop()
    with raises_code(Unavailable, "key_store_unavailable", match="could not be reached"):
        bench.start(EMAIL)
    with raises_code(Unavailable, "key_store_unavailable"):
        sealing.seal(bench.system)
    assert list(bench.root.glob(".pawl/keys/*.json")) == []

    transit.trouble = None
    run_id, _ = bench.start(EMAIL), sealing.seal(bench.system)
    transit.trouble = reply({"errors": ["Vault is sealed"]}, 503)
    assert task_of(bench, bench.start(EMAIL)) == EMAIL
    bench.stop()
    files = {path: path.read_bytes() for path in bench.root.glob(".pawl/keys/*.json")}
    with raises_code(Unavailable, "key_store_unavailable", match="Vault is sealed"):
        bench.serve()
    assert control.kill_run(bench.system, bench.admin, run_id, "Stop.").status == "killed"
    assert verify_journal(bench.system, bench.admin).ok
    backup = make_backup(bench.system, tmp_path / "pawl.backup")
    for attempt in (
        lambda: restore(bench.root, backup.path, replace=True),
        lambda: key_rotation.rotate_key(bench.system, lost=True),
        lambda: sealing.rotate_key(bench.system, bench.admin),
    ):
        with raises_code(Unavailable, "key_store_unavailable"):
            attempt()
    assert files == {path: path.read_bytes() for path in bench.root.glob(".pawl/keys/*.json")}
    assert pawl(bench.root, "key-stores", exits=1).stdout.count("Vault is sealed") == 2


def test_a_store_that_hangs_holds_up_no_write_and_no_other_sealer(bench, transit):
    use_transit(bench, transit, timeout="60s")
    run_id, first = bench.start(), signer(bench.system.gateway).key
    released, asked, engine = threading.Event(), len(transit.requests), transit._engine
    transit.trouble = hold(released, lambda sent: reply(engine("POST", sent.path[4:], ROOT_TOKEN, sent.body)[1]))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(sealing.seal, bench.system)
        until(lambda: len(transit.requests) > asked)
        transit.trouble = None
        control.kill_run(bench.system, bench.admin, run_id, "Stop.")
        quick = sealing.seal(bench.system)
        released.set()

        assert (slow.result(), verifies(bench, first)) == (quick, True)


def test_a_token_file_a_namespace_and_a_private_ca_are_used(bench, engine, tmp_path):
    certificates, tls = write_certificates(tmp_path), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    tls.load_verify_locations(tmp_path / "ca.pem")
    tls.verify_mode, token = ssl.CERT_REQUIRED, tmp_path / "token"
    with TransitFront(engine, tls) as transit:
        use_transit(bench, transit, token_file=str(token), namespace="/corp/ai/", **certificates)
        assert "No token" in problems(bench)[0]
        token.write_text("expired")
        assert "still valid" in problems(bench)[0]
        token.write_text(f"\ufeff{ROOT_TOKEN}\r\n")
        assert (problems(bench), transit.requests[-1].headers["X-Vault-Namespace"]) == ([], "corp/ai")
        use_transit(bench, transit, token_file=str(token))
        assert "not trusted" in problems(bench)[0]


def test_a_wrong_name_or_kind_of_key_is_named_and_no_key_is_made_on_the_server(bench, transit):
    places = {"signing": {"transit": transit.make_key("aes256-gcm96")}, "vault": {"transit": "typo"}}
    configure(bench, transit={"url": transit.url}, **places)
    signing, wrapping = problems(bench)

    assert ("type=ed25519" in signing, "Make the key there" in wrapping, transit.has_key("typo")) == (True, True, False)
    transit.trouble = reply(b"<html>")
    assert "does not answer like" in problems(bench)[0]


# Mounted files


@pytest.mark.parametrize("behind_transit", [False, True])
def test_keys_move_to_mounted_files_and_rotate_there(bench, transit, tmp_path, behind_transit):
    run_id, first = bench.start(EMAIL), sealing.seal(bench.system)["default"]
    secrets, following = secrets_of(bench), tmp_path / "next.json"
    if behind_transit:
        use_transit(bench, transit)
    move_to_mount(bench)
    assert (problems(bench), leaks(secrets, bench.root), task_of(bench, run_id)) == ([], [], EMAIL)

    with raises_code(InvalidRequest, "conflicting_options", match="--output"):
        sealing.rotate_key(bench.system, bench.admin)
    signing = sealing.seal(bench.system)["default"].key
    sealing.rotate_key(bench.system, bench.admin, following)
    assert sealing.seal(bench.system)["default"].key == signing
    mount(bench, signing=following)
    for finished in (False, True):
        assert key_rotation.rotate_key(bench.system, output=following).finished == finished
        mount(bench, vault=following)
        assert task_of(bench, run_id) == EMAIL

    assert (verifies(bench, first.key), leaks(secrets, tmp_path / "mount/..data/")) == (True, [])
    assert sorted(rotations(bench)) == ["signing_key.rotated"] * (1 + behind_transit) + ["vault.rotated"]


def test_a_backup_holds_no_mounted_key_and_a_restore_asks_for_the_right_ones(bench, tmp_path):
    move_to_mount(bench)
    run_id, first = bench.start(EMAIL), sealing.seal(bench.system)["default"]
    backup = make_backup(bench.system, tmp_path / "pawl.backup")
    assert (backup.keys, leaks(secrets_of(bench), backup.path)) == ([], [])
    lose_everything(bench)
    (tmp_path / "mount").rename(tmp_path / "kept")
    with raises_code(Conflict, "wrong_key_file", match="signed by the key"):
        restore(bench.root, backup.path)

    move_to_mount(bench)
    mount(bench, signing=shutil.copy(tmp_path / "kept/signing.json", tmp_path))
    with raises_code(Conflict, "wrong_key_file", match="--lost-vault-key"):
        restore(bench.root, backup.path)
    restore(bench.root, backup.path, keep_keys=True, lost_vault_key=True)
    assert (task_of(bench, run_id), problems(bench)) == ("[EMAIL_1]", [])

    lose_everything(bench)
    mount(bench, vault=shutil.copy(tmp_path / "kept/vault.json", tmp_path))
    restore(bench.root, backup.path, keep_keys=True)
    assert (task_of(bench, run_id), verifies(bench, first.key)) == (EMAIL, True)


def test_a_missing_or_foreign_file_is_never_made_up_for(bench, tmp_path):
    bench.start(EMAIL), sealing.seal(bench.system)
    use_mount(bench)
    assert ["is missing. Mount it." in problem for problem in problems(bench)] == [True, True]
    (tmp_path / "a").write_text(json.dumps({"seed": "1" * 64}))
    (tmp_path / "b").write_text("\ufeff" + json.dumps({"pepper": "2" * 64, "secrets": ["3" * 64]}) + "\r\n")
    mount(bench, signing=tmp_path / "a", vault=tmp_path / "b")

    assert [report.ok for report in move_keys(bench.system)] == [False, False]
    assert len(list(bench.root.glob(".pawl/keys/*.json"))) == 2
    with raises_code(PawlError, "key_file_unusable", match="not the key of this vault"):
        bench.start(EMAIL)
    assert key_rotation.rotate_key(bench.system, lost=True, output=tmp_path / "b").unreadable == 1
    mount(bench, vault=tmp_path / "b")
    assert task_of(bench, bench.start(EMAIL)) == EMAIL


def test_a_faulty_section_does_not_fall_back_to_local_keys(bench):
    configure(bench, vault={"file": "${NOT_SET_ANYWHERE}"})
    with pytest.raises(WorkspaceError, match="NOT_SET_ANYWHERE"):
        bench.system.gateway.vault_keys()
    with pytest.raises(WorkspaceError):
        signer(bench.system.gateway)

    assert not (bench.root / ".pawl/keys").exists()


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"signing": {"transit": "a"}}, "Add keys.transit"),
        ({"transit": {"url": "http://vault.corp.test:8200"}}, "in the clear"),
        ({"transit": {"url": "https://vault", "token_variable": "hvs.hunter2"}}, "not a variable's name"),
        ({"transit": {"url": "https://vault", "mount": "../sys"}}, "not such a path"),
        ({"signing": {"file": "a"}, "vault": {"file": "a"}}, "its own"),
    ],
)
def test_mistakes_in_the_settings_are_named(tmp_path, keys, problem):
    (tmp_path / "pawl.yaml").write_text(json.dumps({"keys": keys}))
    with pytest.raises(WorkspaceError, match=problem) as raised:
        load_workspace(tmp_path)

    assert "hunter2" not in str(raised.value)
