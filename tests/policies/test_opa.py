"""Rego beside the rules, against the real `opa`."""

import asyncio
import json
import os
import random
import signal
import stat
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest
import trustme

from pawl.domain.errors import PawlError, Unavailable
from pawl.features.admin.doctor import diagnose
from pawl.features.admin.service import check_workspace
from pawl.features.runs import control
from pawl.policies.opa import evaluator
from pawl.runtime.loaded_workspace import opening_policy
from pawl.workspace.loader import load_policy, load_workspace
from pawl.workspace.model import WorkspaceError
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.opa import OpaServer, need_opa, own_opas, rego
from tests.support.processes import Served
from tests.support.tool_server import reply

ALLOW = rego('decision := "allow"')


@pytest.fixture
def bench(sqlite_bench, monkeypatch):
    need_opa()
    monkeypatch.setattr(evaluator, "_CHECK_SECONDS", 0.05)
    sqlite_bench.files["policies/main.rego"] = ALLOW
    return sqlite_bench


@pytest.fixture
def server(bench):
    with OpaServer() as server:
        bench.settings["opa"] = {"url": server.url, "timeout": 10}
        yield server
        bench.stop()


def decided(bench, tool="refund", **arguments):
    run = bench.run(call(tool, **arguments or {"amount": 50}), say("Done."))
    return bench.events(run.id, "call.decided")[-1]


def answers(bench, *documents):
    async def ask():
        async with opening_policy(load_workspace(bench.write())) as policy:
            return [await policy.consultant.ask(document) for document in documents]

    return asyncio.run(ask())


def faults(bench):
    with pytest.raises(WorkspaceError) as caught:
        check_workspace(bench.write())
    return str(caught.value)


def test_the_stricter_answer_wins(bench):
    bench.rules.append({"id": "never", "tools": ["note"], "decision": "deny"})
    bench.files["policies/main.rego"] = rego(
        'default decision := "allow"',
        'decision := {"decision": "deny", "reason": "Not 13."} if input.args.amount == 13',
    )
    assert decided(bench, amount=50)["decision"] == "allow"
    unlucky = decided(bench, amount=13)
    assert (unlucky["decision"], unlucky["reason"]) == ("deny", "Not 13.")
    assert "opa" in unlucky["rules"]
    assert decided(bench, "note", text="Hello.")["decision"] == "deny"
    assert decided(bench, amount=500)["decision"] == "approve"
    assert bench.sent("refund") == [{"amount": 50}]


def test_rego_can_ask_for_a_quorum(bench):
    bench.files["policies/main.rego"] = rego(
        'decision := {"decision": "approve", "approval": {"role": "finance", "count": 2, "expires": "1h"}}'
    )
    run = bench.run(call("refund", amount=50), say("Done."))
    approval = bench.events(run.id, "approval.requested")[0]["approval"]
    bench.decide(approval, by=bench.user("fay", "finance"))
    assert bench.settle(run.id).status == "waiting_approval"
    assert bench.sent("refund") == []
    bench.decide(approval, by=bench.user("flo", "finance"))
    until(lambda: bench.sent("refund") == [{"amount": 50}])


def test_rego_sees_real_values_and_its_reason_is_masked(bench):
    bench.tools["refund"]["reveal"] = ["to"]
    bench.files["policies/main.rego"] = rego(
        'decision := {"decision": "deny", "reason": sprintf("Not to %s.", [input.args.to])} if {',
        '  input.args.to == "eve@corp.test"',
        "  input.trusted.to",
        "}",
    )
    bench.model.script(call("refund", amount=5, to="[EMAIL_1]"), say("Done."))
    run = bench.settle(bench.start("Refund eve@corp.test today."))
    assert bench.events(run.id, "call.decided")[0]["reason"] == "Not to [EMAIL_1]."


def test_anything_but_a_sound_decision_denies_without_quoting_a_value(bench):
    bench.files["policies/main.rego"] = rego(
        "decision := input.say",
        'decision := "allow" if to_number(input.number) > 0',
        'decision := "deny" if input.also',
    )
    cases = [
        ({}, "'decision' is undefined"),
        ({"number": "s3cret"}, "failed on a value at policies/main.rego:3"),
        ({"say": "s3cret", "also": True}, "two different values"),
        *(
            ({"say": said}, "malformed decision")
            for said in (
                True,
                None,
                "ALLOW",
                "s3cret",
                ["allow"],
                {"decision": ["allow"]},
                {"decision": "allow", "shadow": True},
                {"decision": "allow", "reason": ["s3cret"]},
                {"decision": "allow", "approval": {}},
                {"decision": "approve", "approval": {"count": 0, "role": "s3cret"}},
            )
        ),
    ]
    for (document, cause), answer in zip(cases, answers(bench, *(case[0] for case in cases)), strict=True):
        assert (answer.id, answer.decision) == ("opa", "deny"), document
        assert cause in answer.reason
        assert "s3cret" not in answer.reason


def test_money_is_exact(bench):
    bench.files["policies/main.rego"] = rego(
        "max := 500",
        "got := [input.a + input.b, input.a - input.b, input.a * 0.075, input.a / 4, sum([input.a, input.b, 1])]",
        "others := [{1, 2} - {1}, sum([]), 1834567890123456789 + 1, 1e-5 + 0] == [{2}, 0, 1834567890123456790, 1e-5]",
        'decision := "allow" if [got, others] == [input.expected, true]',
    )
    draw = random.Random(1)
    pairs = [(10010, 4020), *((draw.randint(-(10**11), 10**11), draw.randint(0, 10**6)) for _ in range(60))]
    documents = [
        {"a": float(a), "b": float(b), "expected": [float(x) for x in (a + b, a - b, a * 75 / 1000, a / 4, a + b + 1)]}
        for a, b in ((Decimal(a) / 100, Decimal(b) / 100) for a, b in pairs)
    ]
    assert {answer.decision for answer in answers(bench, *documents)} == {"allow"}
    assert "in a calculation" in answers(bench, {"a": "text", "b": 1, "expected": []})[0].reason


def test_a_blocked_or_erased_field_that_the_rego_names_denies(bench):
    rules = ('default decision := "allow"', 'decision := "deny" if input.args.to == "eve@corp.test"')
    documents = [{"args": {"to": "[ERASED]"}, "lost": [field]} for field in ("to", "note")]
    bench.files["policies/main.rego"] = rego(*rules)
    assert [answer.decision for answer in answers(bench, *documents)] == ["deny", "allow"]

    bench.files["policies/main.rego"] = rego(*rules, 'decision := "approve" if "to" in input.lost')
    assert [answer.decision for answer in answers(bench, *documents)] == ["approve", "allow"]


def test_a_slow_policy_denies(bench):
    bench.settings["opa"] = {"timeout": 0.2}
    bench.files["policies/main.rego"] = rego(
        "many := numbers.range(1, 3000)", 'decision := "allow" if { some a in many; some b in many; a * b < 0 }'
    )
    assert decided(bench)["reason"] == "Open Policy Agent did not answer within 0.2 s."


def test_files_refer_to_each_other_and_tests_are_left_out(bench):
    bench.files |= {
        "policies/main.rego": rego("import input.args", "limit := 10", 'decision := "allow" if { small; args.ok }'),
        "policies/more/small.rego": "# Limits\n" + rego("import input.args", "small if args.amount < limit"),
        "policies/main_test.rego": "package elsewhere\nnot even Rego",
    }
    found = answers(bench, {"args": {"amount": 5, "ok": True}}, {"args": {"amount": 50, "ok": True}})
    assert [answer.decision for answer in found] == ["allow", "deny"]


def test_rego_is_part_of_the_version_wherever_the_folder_is(bench, tmp_path):
    workspace = load_workspace(bench.write())
    assert json.loads(workspace.policy_snapshot.body)["rego"] == {"main.rego": ALLOW}
    candidate = (bench.root / "policies").rename(tmp_path / "candidate")
    assert load_policy(workspace, candidate).policy_snapshot == workspace.policy_snapshot
    (candidate / "main.rego").unlink()
    assert json.loads(load_policy(workspace, candidate).policy_snapshot.body).keys() == {"rules"}


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (rego("", "x := nowhere"), "other.rego:3: OPA refuses this: var nowhere is unsafe"),
        (rego("x { true }"), "other.rego:2: OPA refuses this: `if` keyword is required"),
        ("# Ours\npackage other\n", "other.rego:2: Pawl reads only one package"),
        (rego("", 'x := http["send"]({})'), "other.rego:3: http.send reaches the network"),
        (rego("f(a) := a", "x if f({}) with f as http.send"), "other.rego:3: http.send reaches the network"),
        (rego("x := net.lookup_ip_addr(input.x)"), "other.rego:2: net.lookup_ip_addr reaches the network"),
        (rego("x if data.pawl.y"), "other.rego:2: the package has another name"),
        (rego("x if data.blocked[input.x]"), "other.rego:2: data.blocked is never defined"),
    ],
)
def test_check_names_file_and_line(bench, text, fault):
    bench.files["policies/other.rego"] = text
    assert f"policies/{fault}" in faults(bench)


def test_rego_without_a_decision_and_a_rule_called_opa_are_faults(bench):
    bench.files["policies/main.rego"] = rego("allow := true")
    assert "no Rego file has a rule 'decision'" in faults(bench)
    bench.rules.append({"id": "opa", "decision": "allow"})
    assert "the id 'opa' is kept" in faults(bench)


def test_without_opa_nothing_starts_but_runs_can_be_stopped(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    run_id = bench.start()
    with raises_code(PawlError, "policy_server_unavailable", match="`opa` is not on the PATH"):
        bench.serve()
    assert "the Rego was not checked" in check_workspace(bench.root).warnings[-1].message
    control.kill_run(bench.system, bench.operator, run_id)
    assert bench.view(run_id).status == "killed"


def test_its_own_opa_is_private_and_is_started_again(bench):
    bench.serve()
    (first,) = own_opas(os.getpid())
    command = subprocess.run(["ps", "-ww", "-o", "args=", "-p", str(first)], capture_output=True, text=True).stdout
    (address,) = (word for word in command.split() if word.startswith("--addr"))
    folder = Path(address.removeprefix("--addr=unix://")).parent
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert "--skip-version-check" in command
    os.kill(first, signal.SIGKILL)
    until(lambda: decided(bench)["decision"] == "allow")
    bench.stop()
    assert not own_opas(os.getpid())
    assert not folder.exists()


def test_its_own_opa_dies_with_a_killed_server(bench):
    with Served(bench.write()) as served:
        (child,) = own_opas(served.process.pid)
        served.kill()
        state = ["ps", "-o", "stat=", "-p", str(child)]
        until(lambda: subprocess.run(state, capture_output=True, text=True).stdout.strip()[:1] in ("", "Z"))


def test_a_server_that_is_down_denies_and_is_loaded_again(bench, server):
    server.stop()
    assert "has not loaded the policy yet" in decided(bench)["reason"]
    server.start()
    until(lambda: decided(bench)["decision"] == "allow")
    server.stop()
    assert decided(bench)["reason"] == "Open Policy Agent cannot be reached."
    server.start()
    until(lambda: decided(bench)["decision"] == "allow")


def test_a_server_that_restarts_empty_denies(bench, server, monkeypatch):
    monkeypatch.setattr(evaluator, "_CHECK_SECONDS", 600)
    bench.serve()
    server.stop()
    server.start()
    until(lambda: "has lost the policy" in decided(bench)["reason"])
    assert bench.sent("refund") == []


def test_a_kill_does_not_wait_for_a_server_that_hangs(bench, server, monkeypatch):
    asked, ask = [], evaluator.OpaPolicy.ask
    monkeypatch.setattr(evaluator.OpaPolicy, "ask", lambda self, document: asked.append(1) or ask(self, document))
    bench.settings["opa"]["timeout"] = 20
    bench.model.script(call("refund", amount=50))
    bench.serve()
    server.freeze()
    run_id = bench.start()
    until(lambda: asked)
    control.kill_run(bench.system, bench.operator, run_id)
    until(lambda: bench.view(run_id).status == "killed", patience=10)
    server.stop()
    assert not any("Open Policy Agent" in each["reason"] for each in bench.events(run_id, "call.decided"))
    assert bench.sent("refund") == []


def test_policies_that_share_a_server_answer_for_themselves(bench, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", bench.service.url)
    allowing = load_workspace(bench.write())
    bench.files["policies/main.rego"] = rego('decision := "deny"')
    denying = load_workspace(bench.write())

    async def ask():
        async with opening_policy(allowing) as first, opening_policy(denying) as second:
            async with opening_policy(allowing):
                assert len(server.modules()) == 6
            return [(await each.consultant.ask({})).decision for each in (first, second)]

    assert asyncio.run(ask()) == ["allow", "deny"]
    assert server.modules() == []


def test_the_token_is_sent(bench, tmp_path):
    guard = tmp_path / "authz.rego"
    guard.write_text('package system.authz\ndefault allow := false\nallow if input.identity == "right"\n')
    with OpaServer("--authentication=token", "--authorization=basic", str(guard)) as server:
        bench.settings["opa"] = {"url": server.url, "token": "right"}
        assert answers(bench, {})[0].decision == "allow"
        bench.settings["opa"]["token"] = "wrong"
        with raises_code(Unavailable, "policy_server_unavailable", match="refuses Pawl's token"):
            answers(bench)


def test_a_private_ca_is_trusted_only_when_named(bench, tmp_path):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    bench.files["ca.pem"] = authority.cert_pem.bytes().decode()
    with OpaServer(f"--tls-cert-file={pem}", f"--tls-private-key-file={pem}") as server:
        bench.settings["opa"] = {"url": server.url.replace("http", "https")}
        with raises_code(Unavailable, "policy_server_unavailable", match="certificate that is not trusted"):
            answers(bench)
        bench.settings["opa"]["ca_file"] = "ca.pem"
        assert answers(bench, {})[0].decision == "allow"


def test_the_documented_policy_works(bench):
    page = (Path(__file__).parents[2] / "docs/policies.md").read_text()
    bench.files["policies/main.rego"] = page.split("```rego\n")[1].split("```")[0]
    cases = [(5, {"to": True}), (60, {"to": True}), (5, {"to": False}), (5, {})]
    found = answers(bench, *({"tool": "refund", "args": {"amount": n}, "trusted": trusted} for n, trusted in cases))
    assert [answer.decision for answer in found] == ["allow", "approve", "deny", "deny"]


def test_a_redirect_is_not_followed(bench):
    bench.settings["opa"] = {"url": bench.service.url}

    async def load():
        consultant = evaluator.OpaPolicy(load_workspace(bench.write()))
        asked = f"/v1/data/{consultant._module.entry_package}/pawl_loaded"
        bench.service.on(asked, reply({}, 307, {"Location": f"{bench.service.url}/elsewhere"}))
        with raises_code(Unavailable, "policy_server_unavailable", match="HTTP 307"):
            await consultant.load()
        await consultant.close()

    asyncio.run(load())
    assert bench.service.sent("/elsewhere") == []


def test_doctor_probes_it(bench, server):
    async def examine():
        return [(each.ok, each.detail) async for each in diagnose(bench.write()) if each.subject == "opa"]

    assert asyncio.run(examine()) == [(True, f"The server at {server.url} loads the Rego.")]
    server.stop()
    ((ok, detail),) = asyncio.run(examine())
    assert not ok
    assert "cannot be reached" in detail
