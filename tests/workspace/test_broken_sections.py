"""A broken section of pawl.yaml raises where it is used, and never stands in the way of a stop."""

import json

import pytest
from structlog.testing import capture_logs
from typer.testing import CliRunner

from pawl.cli.main import app
from pawl.domain.users import User
from pawl.features.admin.backup import make_backup
from pawl.features.audit.evidence import export_journal
from pawl.features.audit.sealing import rotate_key
from pawl.features.audit.verification import verify_journal
from pawl.features.review.config import ReviewSettings
from pawl.gateway.identity.callers import local_user
from pawl.runtime.system import System
from pawl.workspace.loader import load_settings
from pawl.workspace.model import WorkspaceError
from pawl.workspace.settings import settings_model
from tests.support.model_server import call, say

SECTIONS = [key for key in settings_model().model_fields if key not in ("version", "database")]


def pawl_json(root, *arguments):
    result = CliRunner().invoke(app, [*arguments, "--workspace", str(root), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def settings_from(folder, text):
    (folder / "pawl.yaml").write_text(text)
    return load_settings(folder)


@pytest.mark.parametrize("key", SECTIONS)
@pytest.mark.parametrize("value", ["${UNSET_IN_TESTS}", "[[half, edited]]"])
def test_reading_a_broken_section_raises_and_the_others_can_be_read(tmp_path, key, value):
    settings = settings_from(tmp_path, f"version: 1\n{key}: {value}\n")

    with pytest.raises(WorkspaceError, match=f"pawl.yaml:2: {key}") as raised:
        getattr(settings, key)
    assert raised.value.code == "invalid_workspace"
    defaults = settings_model()()
    assert all(getattr(settings, other) == getattr(defaults, other) for other in SECTIONS if other != key)


def test_a_feature_reads_its_own_section_beside_a_broken_one(tmp_path):
    settings = settings_from(tmp_path, "review: {size: 7}\nmasking: 3\n")

    assert settings.of(ReviewSettings).review.size == 7
    with pytest.raises(WorkspaceError):
        settings.require("review", "masking")


def test_no_server_is_reached_while_the_network_section_is_broken(tmp_path):
    settings = settings_from(tmp_path, "opa: {url: 'https://opa.test'}\nnetwork: {proxy: 3}\n")

    assert settings.opa.url == "https://opa.test"
    with pytest.raises(WorkspaceError, match=":2: network"):
        settings.opa.network.proxy_for("opa.test")


def test_broken_roles_and_quotas_allow_nothing_more(tmp_path):
    settings_from(tmp_path, "roles: {auditor: {clearance: internl}}\nquotas: 3\n")
    auditor = User(id="al", actor="a", tenant="default", roles=("auditor",))

    with System(tmp_path) as system:
        assert not system.access.clears(auditor, "public")
        with pytest.raises(WorkspaceError):
            system.access.require_clearance(auditor, "restricted", "This run")
        with pytest.raises(WorkspaceError):
            system.gateway.quotas.admit_request(auditor, system.database)


def test_runs_are_stopped_and_keys_revoked_with_every_section_broken(sqlite_bench):
    bench = sqlite_bench
    waiting, other = (bench.run(call("refund", amount=500)).id for _ in range(2))
    bench.key("bo", "approver")
    bench.stop()
    key = next(each["id"] for each in pawl_json(bench.root, "keys", "list")["items"] if each["user"] == "bo")
    bench.settings |= dict.fromkeys(SECTIONS, "${UNSET_IN_TESTS}")
    root = bench.write()

    assert pawl_json(root, "pause", waiting)["status"] == "paused"
    assert pawl_json(root, "kill", waiting)["status"] == "killed"
    switch = pawl_json(root, "kill", "--agent", "support", "--reason", "Incident.")
    assert (switch["runs"], pawl_json(root, "runs", other)["status"]) == (1, "killed")
    assert pawl_json(root, "resume", switch["id"])["lifted_at"]
    assert pawl_json(root, "keys", "revoke", key)["revoked_at"]


def test_a_shell_without_a_witness_credential_backs_up_exports_and_rotates_but_cannot_verify(sqlite_bench, tmp_path):
    bench = sqlite_bench
    bench.run(say("Hello."))
    bench.stop()
    bench.settings["audit"] = {"witnesses": ["${UNSET_IN_TESTS}"]}
    backup, export = tmp_path / "nightly.backup", tmp_path / "export.jsonl"

    with System(bench.write()) as system, capture_logs() as logs:
        admin = local_user(system.gateway)
        make_backup(system, backup)
        export.write_bytes(b"".join(export_journal(system, admin)))
        keys = rotate_key(system, admin)
        with pytest.raises(WorkspaceError, match="UNSET_IN_TESTS is not set"):
            verify_journal(system, admin)

    assert backup.exists()
    assert b"backup.made" in export.read_bytes()
    assert keys.current != keys.first
    assert [each["event"] for each in logs].count("no witness was given a checkpoint") == 3


def test_a_missing_variable_breaks_only_the_key_that_needs_it(tmp_path):
    settings = settings_from(
        tmp_path,
        """\
models:
  default: {base_url: "${UNSET_IN_TESTS}", model: m, api_key: "${UNSET_IN_TESTS}", price: {input: 1, output: 2}}
  local: {base_url: "https://models.test", model: m, api_key: written}
webhooks: [{name: chat, url: "${UNSET_IN_TESTS}", secret: "${UNSET_IN_TESTS}"}]
siem: [{name: splunk, http: {url: "https://siem.test", headers: {Authorization: "Splunk ${UNSET_IN_TESTS}"}}}]
""",
    )
    model, webhook, collector = settings.models["default"], settings.webhooks[0], settings.siem[0].http

    assert settings.cost({"default": (1_000_000, 1_000_000)}) == 3
    assert settings.models["local"].api_key.get_secret_value() == "written"
    assert (webhook.name, collector.address) == ("chat", "https://siem.test")
    for section, key in [(model, "base_url"), (model, "api_key"), (webhook, "url"), (collector, "headers")]:
        with pytest.raises(WorkspaceError, match="UNSET_IN_TESTS is not set"):
            getattr(section, key)
    with pytest.raises(WorkspaceError):
        settings.require("models")


def test_commands_that_call_no_model_give_the_same_results_without_its_key(sqlite_bench, monkeypatch):
    bench = sqlite_bench
    monkeypatch.setenv("MODEL_KEY", "sk-only-for-this-test")
    price = {"input": 1000, "output": 1000}
    bench.settings["models"]["default"] |= {"api_key": "${MODEL_KEY}", "price": price}
    run = bench.run(call("refund", amount=5), say("Refunded."))
    bench.stop()
    commands = [["baselines"], ["baselines", "support"], ["alerts"], ["policy", "exposure"], ["runs", run.id]]

    monkeypatch.delenv("MODEL_KEY")
    without_key = [pawl_json(bench.root, *command) for command in commands]
    monkeypatch.setenv("MODEL_KEY", "sk-only-for-this-test")

    last = {trend["measure"]: trend["points"][-1]["value"] for trend in without_key[1]["trends"]}
    assert last["cost"] == pytest.approx(last["tokens"] / 1000)
    assert without_key == [pawl_json(bench.root, *command) for command in commands]
