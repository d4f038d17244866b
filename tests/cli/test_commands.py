"""The `pawl` command, as real processes."""

import socket
import subprocess

import pytest

from pawl.cli.output import one_line
from pawl.features.approvals.service import list_approvals
from tests.support.bench import until
from tests.support.model_server import call, say
from tests.support.processes import PAWL, Served, environment, pawl, pawl_json
from tests.support.tool_server import drop, reply


def make_key(root, user, role):
    return pawl(root, "keys", "create", user, "--role", role).stdout.strip()


def test_a_run_waits_is_approved_and_is_taken_up_again_without_any_server(sqlite_bench):
    root = sqlite_bench.write()
    sqlite_bench.model.script(call("refund", amount=500), say("Refunded."))
    waiting = pawl_json(root, "run", "support", "Refund order 7.", exits=3)
    [approval] = waiting["approvals"]
    assert '{"amount": 500}' in pawl(root, "approvals").stdout
    assert "someone else has to decide" in pawl(root, "approve", approval, exits=1).stderr
    pawl(
        root, "approve", approval, "--arguments", '{"amount": 400}', env={"PAWL_KEY": make_key(root, "bo", "approver")}
    )
    shown = pawl(root, "follow", waiting["id"]).stdout

    assert sqlite_bench.sent("refund") == [{"amount": 400}]
    assert all(part in shown for part in ("1 observe", "think", "needs approval", "bo approved", "Refunded."))
    assert pawl_json(root, "audit", "verify")["ok"]


def test_the_cli_works_beside_a_server(bench):
    root = bench.write()
    bench.model.script(say("Hello."))
    with Served(root) as server:
        assert pawl_json(root, "run", "support", "Hi.")["output"] == "Hello."

    assert server.url.startswith("http://127.0.0.1:")


def test_on_sqlite_a_second_server_is_refused(sqlite_bench):
    root = sqlite_bench.write()
    with Served(root) as server:
        refusal = pawl(root, "serve", "--port", "0", exits=1).stderr

    assert f"already served by `pawl serve` (process {server.process.pid})" in refusal


def test_a_waiting_run_survives_the_servers_death(bench):
    root, ann, bo = bench.write(), bench.key("ann"), bench.key("bo", "approver")
    bench.model.script(call("refund", amount=500), say("Done."))
    with Served(root) as server:
        run = server.client(ann).wait(server.client(ann).start_run("support", "Refund.").id)
    with Served(root) as server:
        server.client(bo).decide(run.approvals[0], "approve")

        assert (server.client(ann).wait(run.id).output, len(bench.sent("refund"))) == ("Done.", 1)


def test_a_switch_can_be_set_with_no_server_broken_files_and_no_model_key(sqlite_bench):
    run_id = sqlite_bench.start()
    sqlite_bench.settings["models"]["default"]["api_key"] = "${UNSET_IN_TESTS}"
    sqlite_bench.files["policies/rules.yaml"] = "rules: [oops"
    root = sqlite_bench.write()
    switch = pawl_json(root, "kill", "--agent", "support", "--reason", "Incident.")

    assert (switch["runs"], pawl_json(root, "runs", run_id)["status"]) == (1, "killed")
    assert "Incident." in pawl(root, "switches").stdout
    assert pawl_json(root, "resume", switch["id"])["lifted_at"]


def test_a_doubt_is_shown_with_the_command_that_resolves_it(sqlite_bench):
    sqlite_bench.service.on("/refund", drop())
    run = sqlite_bench.run(call("refund", amount=5))
    sqlite_bench.stop()
    assert f"pawl resolve {run.id} call00001" in pawl(sqlite_bench.root, "runs", run.id).stdout
    pawl(sqlite_bench.root, "pause", run.id)
    pawl(sqlite_bench.root, "resolve", run.id, "call00001", "happened")

    assert pawl_json(sqlite_bench.root, "takeover", "answer", run.id, "Refunded.")["output"] == "Refunded."


def test_what_models_and_tools_say_stays_text_in_the_terminal(sqlite_bench):
    hostile = "\x1b[2J[bold]ok[/bold]\u202e\r"
    sqlite_bench.service.on("/lookup", reply(hostile))
    sqlite_bench.model.script(call("lookup"), say(hostile + "!"))
    shown = pawl(sqlite_bench.write(), "run", "support", "Go.").stdout

    assert shown.count(r"\x1b[2J[bold]ok[/bold]\u202e\r") == 2
    assert one_line("a\nstatus  approved") == r"a\nstatus  approved"


def test_init_writes_a_workspace_that_checks_clean_and_will_not_overwrite_it(tmp_path):
    assert "only good for trying Pawl out" in pawl(tmp_path, "init", "--small").stdout
    report = pawl_json(tmp_path, "check")

    assert (report["ok"], report["warnings"]) == (True, [])
    assert "SmolLM2-135M-Instruct" in (tmp_path / "pawl.yaml").read_text()
    assert (tmp_path / ".pawl/schemas/tool.json").is_file()
    assert "already a workspace" in pawl(tmp_path, "init", "--small", exits=1).stderr
    error = pawl_json(tmp_path, "init", "--small", exits=1)
    assert (error["code"], "already a workspace" in error["error"]) == ("file_exists", True)


def test_check_lists_faults_and_serve_refuses_them(sqlite_bench):
    sqlite_bench.files["agents/x.yaml"] = "name: x\ninstructions: Help.\ntools: [refnd]\n"
    root = sqlite_bench.write()
    fault = "agents/x.yaml:3: tools: unknown tool 'refnd'. Did you mean 'refund'?"

    assert fault in pawl(root, "check", exits=1).stdout
    assert fault in pawl(root, "serve", "--port", "0", exits=1).stderr


def test_doctor_probes_the_database_and_each_model(sqlite_bench):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = {"base_url": f"http://127.0.0.1:{closed.getsockname()[1]}/v1", "model": "x"}
        sqlite_bench.settings["models"]["spare"] = down
        findings = pawl_json(sqlite_bench.write(), "doctor", exits=1)["findings"]

    assert {finding["subject"]: finding["ok"] for finding in findings} == {
        **dict.fromkeys(("workspace", "database", "signing key", "vault", "server", "model default"), True),
        **dict.fromkeys(("masking", "name model"), True),
        "model spare": False,
    }


def test_doctor_opens_each_sql_tools_database(sqlite_bench):
    sqlite_bench.tools["lookup"] = {
        "name": "lookup",
        "effect": "read",
        "sql": {"url": "sqlite:///no.db", "statement": "SELECT 2"},
    }

    assert "FAIL tool lookup" in pawl(sqlite_bench.write(), "doctor", exits=1).stdout


def test_a_misspelt_tenant_or_an_empty_key_is_refused(sqlite_bench):
    sqlite_bench.key("ann", tenant="acme")
    root = sqlite_bench.root

    assert "Did you mean 'acme'?" in pawl(root, "pause", "--all", "--tenant", "acmee", "--reason", "x", exits=1).stderr
    assert "it is empty" in pawl(root, "runs", env={"PAWL_KEY": ""}, exits=2).stderr


def test_waiting_for_an_approver_does_not_keep_the_workspace_to_itself(sqlite_bench):
    sqlite_bench.model.script(call("refund", amount=500), say("Hello."), say("Refunded."))
    system, command = sqlite_bench.system, [PAWL, "run", "support", "Refund.", "--wait"]
    with subprocess.Popen(command, cwd=system.root, env=environment(), stdout=subprocess.DEVNULL) as waiting:
        try:
            [approval] = until(lambda: list_approvals(system, sqlite_bench.admin).items)
            assert pawl_json(system.root, "run", "support", "Hi.")["output"] == "Hello."
            sqlite_bench.decide(approval.id)
            assert waiting.wait(60) == 0
        finally:
            waiting.kill()


def test_the_whole_log_exports_as_csv(sqlite_bench):
    run = sqlite_bench.run(say("Done."))

    assert pawl(sqlite_bench.root, "audit", "export", "--format", "csv").stdout.count(run.id) == 4


def test_a_port_in_use_is_named(sqlite_bench):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refusal = pawl(sqlite_bench.write(), "serve", "--port", taken.getsockname()[1], exits=1).stderr

    assert "Choose another with --host or --port" in refusal


@pytest.mark.parametrize("command", [["runs"], ["check"], ["serve"], ["audit", "verify"]])
def test_a_folder_that_is_no_workspace_is_left_untouched(tmp_path, command):
    assert "Run `pawl init`" in pawl(tmp_path, *command, exits=1).stderr
    assert list(tmp_path.iterdir()) == []
