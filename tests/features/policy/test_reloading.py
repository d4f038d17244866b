"""Changing the agents, tools and policy under a server that is running."""

import asyncio
import json
import os
import shutil

import pytest
import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.errors import Conflict, Forbidden
from pawl.features.policy import enforcement
from pawl.features.policy.service import policy_status, reload_policy
from pawl.gateway.masking.detection.detector import Detector
from pawl.tools.toolbox import Toolbox
from pawl.workspace import documents
from tests.console.conftest import site  # noqa: F401
from tests.support.bench import schema, until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.opa import OpaServer, need_opa, own_opas, rego
from tests.support.processes import pawl, pawl_json

STOP = {"id": "stop", "tools": ["refund"], "decision": "deny"}


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    for name in ("POLL_SECONDS", "SETTLE_SECONDS", "RETRY_SECONDS"):
        monkeypatch.setattr(enforcement, name, 0.02)


@pytest.fixture
def on_request_only(quickly, monkeypatch):
    monkeypatch.setattr(enforcement, "SETTLE_SECONDS", 600)


def save(bench, name, content):
    draft = bench.root / "draft"
    draft.write_text(content if isinstance(content, str) else json.dumps(content))
    draft.replace(bench.root / "policies" / name)


def status(bench):
    return policy_status(bench.system.gateway, bench.system.state, bench.admin)


def reload(bench):
    return reload_policy(bench.system, bench.admin)


def refund(bench):
    return bench.events(bench.run(call("refund", amount=50), say("Done.")).id, "call.decided")[-1]


def recorded(bench, *types):
    events = tables.events.c
    with bench.system.database.read() as connection:
        rows = connection.execute(sa.select(events.type, events.payload).order_by(events.id))
        return [(row.type, json.loads(row.payload)) for row in rows if row.type in types]


def test_a_change_is_noticed_and_recorded_before_it_decides(bench):
    old = refund(bench)["policy_version"]
    before = status(bench)
    save(bench, "stop.yaml", STOP)
    until(lambda: refund(bench)["decision"] == "deny")
    after = status(bench)
    assert before.version == old != after.version == bench.system.workspace.policy_snapshot.version
    assert after.since > before.since
    loaded = set()
    for kind, payload in recorded(bench, "workspace.loaded", "call.decided"):
        if kind == "workspace.loaded":
            loaded.add(payload["policy"])
        else:
            assert payload["policy_version"] in loaded
            assert (payload["decision"] == "deny") == (payload["policy_version"] == after.version)
    with bench.system.database.read() as connection:
        assert '"stop"' in connection.scalar(sa.select(tables.definitions.c.body).filter_by(version=after.version))


def test_a_run_under_way_meets_the_new_policy(bench, on_request_only):
    run = bench.run(call("refund", amount=500), say("Done."))
    save(bench, "stop.yaml", STOP)
    assert reload(bench).changed
    bench.decide(bench.events(run.id, "approval.requested")[0]["approval"])
    until(lambda: bench.view(run.id).status == "succeeded")
    assert bench.sent("refund") == []
    assert not reload(bench).changed


def test_a_broken_file_keeps_the_last_good_policy_and_says_so_once(sqlite_bench):
    bench = sqlite_bench.serve()
    good = status(bench)
    save(bench, "stop.yaml", STOP | {"tools": ["refnud"]})
    (fault,) = until(lambda: status(bench).faults)
    assert fault.startswith("policies/stop.yaml:1: tools: unknown tool 'refnud'")
    assert (reload(bench).faults, reload(bench).changed) == ((fault,), False)
    assert refund(bench)["policy_version"] == good.version
    assert len(recorded(bench, "policy.refused")) == 1
    save(bench, "stop.yaml", "")
    until(lambda: len(recorded(bench, "policy.refused")) == 2)
    (bench.root / "policies/stop.yaml").unlink()
    until(lambda: status(bench) == good)


def test_a_vanished_folder_is_a_fault(sqlite_bench):
    bench = sqlite_bench.serve()
    (bench.root / "policies").rename(bench.root / "gone")
    assert "this folder cannot be read" in until(lambda: status(bench).faults)[0]
    assert refund(bench)["decision"] == "allow"
    assert not status(bench.restart()).faults


def test_a_workspace_may_start_without_the_folder(sqlite_bench):
    bench = sqlite_bench
    bench.rules = []
    shutil.rmtree(bench.system.root / "policies")
    assert not reload(bench.serve()).faults


def test_files_that_have_not_settled_are_not_loaded(sqlite_bench, on_request_only, monkeypatch):
    bench, looks, look = sqlite_bench.serve(), [], enforcement.fingerprint_folders
    save(bench, "stop.yaml", STOP)
    monkeypatch.setattr(enforcement, "fingerprint_folders", lambda root: looks.append(1) or look(root))
    until(lambda: len(looks) > 5)
    assert refund(bench)["decision"] == "allow"


def test_what_changed_while_it_was_read_is_read_again(sqlite_bench, on_request_only, monkeypatch):
    bench, load = sqlite_bench.serve(), enforcement.load_own
    save(bench, "half.yaml", STOP | {"id": "half"})

    def load_amid_a_checkout(system):
        loaded = load(system)
        if not (bench.root / "policies/stop.yaml").exists():
            save(bench, "stop.yaml", STOP)
        return loaded

    monkeypatch.setattr(enforcement, "load_own", load_amid_a_checkout)
    reload(bench)
    assert {"half", "stop"} <= set(refund(bench)["rules"])
    assert len(recorded(bench, "workspace.loaded")) == 2


def add_wire_with_a_lower_threshold(bench, **more):
    bench.add_tool("wire", "write", schema("amount", amount="number"), **more)
    bench.rules.append({"id": "wires", "tools": ["wire"], "decision": "allow"})
    bench.rule("small")["when"], bench.rule("large")["when"] = "args.amount <= 10", "args.amount > 10"


def test_a_tool_its_agent_and_its_rules_come_into_force_together(bench):
    bench.serve()
    add_wire_with_a_lower_threshold(bench)
    bench.write()
    until(lambda: "wire" in recorded(bench, "workspace.loaded")[-1][1]["tools"])

    run = bench.run(call("wire", amount=5), call("refund", amount=50))

    assert (run.status, bench.sent("wire"), bench.sent("refund")) == ("waiting_approval", [{"amount": 5}], [])


def test_a_run_of_a_new_agent_waits_for_the_server_to_load_it(sqlite_bench, monkeypatch):
    bench = sqlite_bench.serve()
    monkeypatch.setattr(enforcement, "SETTLE_SECONDS", 1.5)
    bench.files["agents/new.yaml"] = bench.agent | {"name": "new"}
    bench.model.script(call("refund", amount=5), say("Done."))

    pawl(bench.write(), "run", "new", "Refund 5.")

    assert bench.sent("refund") == [{"amount": 5}]


def test_check_repeats_what_the_running_server_has_against_sound_files(sqlite_bench, on_request_only, monkeypatch):
    bench = sqlite_bench.serve()
    bench.rule("small")["when"] = "args.amount <= ${SMALL}"
    bench.write()
    reload(bench)
    monkeypatch.setenv("SMALL", "10")

    assert "the running server last refused the files" in pawl(bench.root, "check").stdout


def test_a_fault_in_any_file_keeps_the_whole_version_that_is_in_force(sqlite_bench, on_request_only):
    bench = sqlite_bench.serve()
    bench.tools["refund"]["http"]["url"] = f"{bench.service.url}/elsewhere"
    bench.files["agents/broken.yaml"] = "{"
    bench.write()

    assert reload(bench).faults[0].startswith("agents/broken.yaml:1:")
    assert (refund(bench)["decision"], bench.sent("refund")) == ("allow", [{"amount": 50}])


def test_a_tool_whose_variable_the_server_lacks_is_held_and_the_rest_comes_into_force(sqlite_bench, on_request_only):
    bench = sqlite_bench.serve()
    add_wire_with_a_lower_threshold(bench)
    bench.tools["wire"]["http"]["headers"] = {"Authorization": "Bearer ${WIRE_TOKEN}"}
    bench.settings["models"]["other"] = bench.model_at(bench.model, api_key="${OTHER_KEY}")
    bench.settings["webhooks"] = [{"name": "chat", "format": "slack", "url": "${CHAT_URL}"}]
    bench.write()

    done = reload(bench)

    assert (done.faults, done.changed, "WIRE_TOKEN is not set" in done.held["wire"]) == ((), True, True)
    assert bench.run(call("refund", amount=50)).status == "waiting_approval"
    assert "The tool 'wire' is held" in pawl(bench.root, "policy", "status", exits=1).stdout


def test_a_new_credential_file_is_read_without_a_restart(sqlite_bench):
    bench = sqlite_bench
    bench.files["token"] = "the-first-token"
    bench.tools["refund"]["http"]["headers"] = {"Authorization": "Bearer ${file:token}"}
    bench.serve()
    (bench.root / "token").write_text("the-second-token")

    until(lambda: refund(bench) and "second" in bench.service.sent("/refund")[-1].headers["authorization"])


def test_a_new_model_and_a_new_pattern_come_with_the_agent_that_uses_them(sqlite_bench, on_request_only):
    bench = sqlite_bench
    bench.run(say("Hello."))
    bench.settings["models"]["big"] = bench.model_at(bench.model) | {"model": "bigger"}
    bench.settings["masking"] = {"patterns": [{"kind": "contract", "pattern": "K-[0-9]{6}"}]}
    bench.agent |= {"model": "big", "masking": {"contract": "mask"}}
    bench.write()
    assert not reload(bench).faults

    bench.run(say("Hello."), task="Look at K-123456.")

    assert (bench.model.requests[-1]["model"], "[CONTRACT_1]" in str(bench.model.requests[-1])) == ("bigger", True)


def test_changed_python_runs_without_a_restart(sqlite_bench, on_request_only):
    bench, code = sqlite_bench, "def stock() -> int:\n    'Count.'\n    return {}\n"
    bench.files["tools/stock.yaml"] = {"name": "stock", "effect": "read", "python": "code/stock.py:stock"}
    bench.files["tools/stock.yaml"]["cache"] = {"fresh": "1h"}  # what the old code gave must not be served either
    bench.agent["tools"].append("stock")
    for number in (1, 2):
        bench.files["code/stock.py"] = code.format(number)
        bench.serve().write()
        reload(bench)
        run = bench.run(call("stock"), say("Done."))
        assert bench.events(run.id, "call.finished")[0]["outcome"]["result"] == number


def test_a_reload_parses_only_the_files_that_have_changed(sqlite_bench, on_request_only, monkeypatch):
    bench, parsed, parse = sqlite_bench.serve(), [], documents._parse
    monkeypatch.setattr(documents, "_parse", lambda text: parsed.append(text) or parse(text))
    save(bench, "stop.yaml", STOP)

    assert reload(bench).changed
    assert [text for text in parsed if '"name"' in text or '"stop"' in text] == [json.dumps(STOP)]


def switch(link, target):
    link.with_name("next").symlink_to(target)
    link.with_name("next").replace(link)


def test_a_workspace_that_is_a_link_can_be_switched_to_another_release(sqlite_bench, tmp_path):
    bench, first, second = sqlite_bench, tmp_path / "first", tmp_path / "second"
    for folder in (first, tmp_path / "state"):
        folder.mkdir()
    (first / ".pawl").symlink_to(tmp_path / "state")
    bench.root = tmp_path / "current"
    switch(bench.root, first)
    assert refund(bench)["decision"] == "allow"

    shutil.copytree(first, second, symlinks=True)
    (second / "policies/stop.yaml").write_text(json.dumps(STOP))
    switch(bench.root, second)
    shutil.rmtree(first)

    until(lambda: refund(bench)["decision"] == "deny")
    assert not status(bench).faults


def test_folders_can_be_switched_as_kubernetes_does_and_unchanged_python_keeps_its_state(sqlite_bench):
    bench, root = sqlite_bench, sqlite_bench.root
    bench.files["tools/stock.yaml"] = {"name": "stock", "effect": "read", "python": "tools/stock.py:stock"}
    bench.files["tools/stock.py"] = "def stock() -> int:\n    'Count.'\n    return 1\n"
    (bench.write() / "..first").mkdir()
    switch(root / "..data", "..first")
    for name in ("pawl.yaml", "agents", "tools", "policies"):
        (root / name).rename(root / "..first" / name)
        (root / name).symlink_to(f"..data/{name}")
    function = bench.serve().system.workspace.tools["stock"].config.function.call

    shutil.copytree(root / "..first", root / "..second")
    (root / "..second/policies/stop.yaml").write_text(json.dumps(STOP))
    switch(root / "..data", "..second")
    shutil.rmtree(root / "..first")

    until(lambda: refund(bench)["decision"] == "deny")
    assert bench.system.workspace.tools["stock"].config.function.call is function


def test_a_call_runs_the_python_that_it_was_admitted_with(sqlite_bench, on_request_only, monkeypatch):
    bench, code, attempt = sqlite_bench, "def stock() -> int:\n    'Count.'\n    return {}\n", Toolbox.attempt
    bench.files["tools/stock.yaml"] = {"name": "stock", "effect": "read", "python": "code/stock.py:stock"}
    bench.files["code/stock.py"] = code.format(1)
    bench.agent["tools"].append("stock")

    async def attempt_after_a_reload(*arguments):
        (bench.root / "code/stock.py").write_text(code.format(2))
        assert (await asyncio.to_thread(reload, bench)).changed
        return await attempt(*arguments)

    monkeypatch.setattr(Toolbox, "attempt", attempt_after_a_reload)
    run = bench.run(call("stock"), say("Done."))
    assert bench.events(run.id, "call.finished")[0]["outcome"]["result"] == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tools": ["lookup"]}, "taken from your tools"),
        ({"roles": ["operator"]}, "does not hold a role"),
        ({"name": "helpdesk"}, "has been removed"),
    ],
)
def test_a_waiting_run_loses_what_its_agent_has_lost(sqlite_bench, on_request_only, change, words):
    bench = sqlite_bench
    run = bench.run(call("refund", amount=500), say("No."))
    bench.agent |= change
    bench.write()
    reload(bench)
    bench.decide(run.approvals[0])
    until(lambda: bench.view(run.id).status == "succeeded")

    assert (bench.sent("refund"), words in bench.told()[0]) == ([], True)


def test_a_reload_detects_with_the_detector_that_it_checked(sqlite_bench, on_request_only, monkeypatch):
    bench, loaded = sqlite_bench.serve(), []
    monkeypatch.setattr(Detector, "load", lambda detector: loaded.append(detector))
    bench.settings["masking"] = {"patterns": [{"kind": "contract", "pattern": "K-[0-9]{6}"}]}
    bench.write()
    reload(bench)
    until(lambda: bench.system.workspace.settings.masking.patterns)

    assert loaded == [bench.system.gateway.scanner.detector()]


def test_rules_and_rego_switch_together(sqlite_bench, on_request_only):
    need_opa()
    bench = sqlite_bench
    bench.files["policies/main.rego"] = rego('decision := "allow"')
    bench.serve()
    save(bench, "also.yaml", {"id": "also", "decision": "allow"})
    save(bench, "main.rego", rego("decision := nowhere"))
    assert reload(bench).faults[0].startswith("policies/main.rego:2:")
    assert refund(bench)["rules"] == ["small", "opa"]
    save(bench, "main.rego", rego('decision := "deny"'))
    version = reload(bench).version
    decided = refund(bench)
    assert (decided["decision"], decided["rules"]) == ("deny", ["also", "small", "opa"])
    assert decided["policy_version"] == version
    assert len(own_opas(os.getpid())) == 1
    (bench.root / "policies/main.rego").unlink()
    reload(bench)
    assert refund(bench)["rules"] == ["also", "small"]
    assert not own_opas(os.getpid())


def test_rego_that_met_a_server_that_was_down_is_tried_again(sqlite_bench):
    bench = sqlite_bench
    with OpaServer() as server:
        bench.settings["opa"] = {"url": server.url}
        bench.serve()
        server.stop()
        save(bench, "main.rego", rego('decision := "deny"'))
        assert "cannot be reached" in until(lambda: status(bench).faults)[0]
        server.start()
        until(lambda: refund(bench)["decision"] == "deny")
        bench.stop()


def test_it_takes_the_default_tenants_admin_and_a_server(sqlite_bench):
    bench = sqlite_bench
    for user in (bench.operator, bench.user("zed", "admin", tenant="other")):
        with raises_code(Forbidden, "default_tenant_only"):
            reload_policy(bench.system, user)
    with raises_code(Conflict, "no_server", match="No server is running"):
        reload(bench)
    assert recorded(bench, "reload.requested") == []


def test_the_commands_report_what_the_server_did(sqlite_bench, on_request_only):
    bench = sqlite_bench.serve()
    save(bench, "stop.yaml", STOP)
    assert "loaded a new version" in pawl(bench.root, "policy", "reload").stdout
    save(bench, "stop.yaml", "{")
    assert "policies/stop.yaml:1: not valid YAML" in pawl(bench.root, "policy", "reload", exits=1).stdout
    assert pawl_json(bench.root, "policy", "status", exits=1)["version"] == refund(bench)["policy_version"]


def test_the_api_and_the_console_show_faults_and_shadows(site):  # noqa: F811
    bench, admin = site.bench, site.headers("root", "admin")
    bench.serve()
    save(bench, "stop.yaml", STOP | {"shadow": True})
    assert site.send("POST", "/v1/policy/reload", by=admin).json()["faults"] == []
    save(bench, "broken.yaml", {"id": "broken", "decision": "<b>"})
    (fault,) = site.send("POST", "/v1/policy/reload", by=admin).json()["faults"]
    assert site.send("GET", "/v1/policy", by=admin).json()["faults"] == [fault]
    page = site.get("/workspace", by=site.member("olga", "operator")).text
    assert "policies/broken.yaml:1" in page
    assert page.count(">Shadow<") == 1
