"""Marked values go in at every entrance of a real server, and are looked for in everything that it lets out."""

import base64
import json
from pathlib import Path

import httpx2
import pytest

from pawl.features.audit.evidence import export_journal
from tests.support.bench import schema, until
from tests.support.collector import Collector
from tests.support.mailing import mailing
from tests.support.model_server import call, calls, fail, fragment, say, stream
from tests.support.processes import Served
from tests.support.tool_server import drop, reply

ENTRANCES = """
    input context conversation idempotency model_error thought reasoning argument unknown_tool unusable result
    result_key field tool_error exception tool_log question reply edit vote rejection pause guidance supplied resolved
    resolution answer reveal takeover kill switch lift hold release search erasure run_erasure
"""
MARK = "quokka"
PLANTED = {name: f"{MARK}.{name}@corp.test" for name in ENTRANCES.split()} | {"field": f"Alice {MARK.title()}"}
OTHER_KINDS = ["4111111111111111", "13800138000", "11010519491231002X", "DE89370400440532013000", "536-90-4399"]

CARELESS_TOOL = f"""
import logging

def careless() -> str:
    logging.getLogger("crm").warning("looking up %s", "{MARK}" ".tool_log@corp.test")
    raise KeyError("{MARK}" ".exception@corp.test")
"""


@pytest.fixture
def workspace(bench):
    mailing(bench, "approve").agent |= {"ask_user": True, "limits": {"max_steps": 30}}
    bench.agent["tools"].append("careless")
    bench.files["tools/careless.py"] = CARELESS_TOOL
    bench.files["tools/careless.yaml"] = {"name": "careless", "effect": "read", "python": "tools/careless.py:careless"}
    bench.tools["lookup"] |= {"result": {"mask": {"name": "name"}}, "parameters": schema(who="string")}
    secret = "whsec_" + base64.b64encode(bytes(32)).decode()
    bench.settings["webhooks"] = [{"name": "hook", "url": f"{bench.service.url}/hook", "secret": secret}]
    return bench


@pytest.fixture
def collector(workspace):
    with Collector() as collector:
        workspace.settings["telemetry"] = {"otlp": {"url": collector.url, "content": "restricted"}}
        yield collector


def test_no_planted_value_reaches_a_model_a_log_a_webhook_a_span_an_export_or_the_database(workspace, collector):
    bench, unplanted = workspace, dict(PLANTED)
    plant = unplanted.pop
    del unplanted["exception"], unplanted["tool_log"]  # the tool has them
    result = {"name": plant("field"), plant("result_key"): [plant("result"), *OTHER_KINDS, int(OTHER_KINDS[1])]}
    bench.service.on("/lookup", reply(result), reply(f"no {plant('tool_error')} or {PLANTED['field']}", 404))
    bench.service.on("/refund", drop())
    bench.model.script(
        fail(500, f"cannot take {plant('model_error')}"),
        stream({"reasoning": plant("reasoning")}, {"content": plant("unusable")}, finish="length"),
        calls(("lookup", {"who": plant("argument")}), (plant("unknown_tool"), {}), ("careless", {})),
        stream({"content": plant("thought")}, fragment(0, name="lookup", arguments="{}"), finish="tool_calls"),
        call("ask_user", question=plant("question")),
        *(call("mail", to=["[EMAIL_1]"], text=str(number)) for number in range(3)),
        call("refund", amount=5),
        say(plant("answer")),
        *[call("mail")] * 2,
    )
    keys = {"ann": bench.key("ann").key, "bo": bench.key("bo", "approver", "admin").key}
    bench.write()
    with Served(bench.root) as server, httpx2.Client(base_url=f"{server.url}/v1", trust_env=False) as http:

        def send(method, path, by="bo", headers=None, params=None, **body):
            headers = {"Authorization": f"Bearer {keys[by]}", **(headers or {})}
            response = http.request(method, path, json=body or None, params=params, headers=headers)
            assert response.is_success, response.text
            return response.json()

        def start(**body):
            return "/runs/" + send("POST", "/runs", "ann", agent="support", **body)["id"]

        def reaches(run, status):
            return until(lambda: (view := send("GET", run))["status"] == status and view)

        def decide(run, **ballot):
            send("POST", f"/approvals/{reaches(run, 'waiting_approval')['approvals'][0]}/decision", **ballot)

        run = start(
            input=f"请发到{plant('input')}谢谢",
            context=[plant("context"), "，".join(OTHER_KINDS)],
            conversation=plant("conversation"),
            headers={"Idempotency-Key": plant("idempotency")},
        )
        reaches(run, "waiting_input")
        send("POST", f"{run}/reply", "ann", text=plant("reply"))
        decide(run, decision="approve", arguments={"to": [plant("edit")]}, comment=plant("vote"))
        decide(run, decision="reject", comment=plant("rejection"))
        [waiting] = reaches(run, "waiting_approval")["waiting_calls"]
        send("POST", f"{run}/pause", reason=plant("pause"))
        send("POST", f"{run}/guidance", text=plant("guidance"))
        send("POST", f"{run}/calls/{waiting['call']}/result", result=plant("supplied"))
        send("POST", f"{run}/resume")
        [doubt] = reaches(run, "in_doubt")["doubts"]
        resolution = {"resolution": "happened", "result": plant("resolved"), "comment": plant("resolution")}
        send("POST", f"{run}/calls/{doubt['call']}/resolution", **resolution)
        reaches(run, "succeeded")
        assert send("GET", run, "ann")["output"] == PLANTED["answer"]
        send("POST", f"{run}/reveal", "ann", reason=plant("reveal"))

        taken, killed = start(input="One"), start(input="Two")
        reaches(taken, "waiting_approval")
        reaches(killed, "waiting_approval")
        send("POST", f"{taken}/pause")
        send("POST", f"{taken}/answer", output=plant("takeover"))
        send("POST", f"{killed}/kill", reason=plant("kill"))
        switch = send("POST", "/switches", scope="tenant", mode="pause", reason=plant("switch"))
        before_erasure = stored_bytes(bench.system)  # which rewrites SQLite's file, and could hide a leak
        send(
            "POST",
            "/audit/erasures",
            run=send("POST", f"{start(input='Three')}/kill")["id"],
            reason=plant("run_erasure"),
        )
        send("DELETE", f"/switches/{switch['id']}", params={"reason": plant("lift")})
        hold = send("POST", "/audit/holds", scope="tenant", reason=plant("hold"))
        send("DELETE", f"/audit/holds/{hold['id']}", params={"reason": plant("release")})
        send("GET", "/audit/events", params={"text": plant("search")})
        send("POST", "/vault/erasures", values=[PLANTED["context"]], reason=plant("erasure"))
        until(lambda: [notice["type"] for notice in bench.sent("hook")].count("run.finished") >= 3)
        until(lambda: len(collector.named("invoke_agent support")) >= 3)
        exits = {
            "spans": b"".join(request.body for request in collector.requests),
            "metrics": http.get(f"{server.url}/metrics", headers={"Authorization": f"Bearer {keys['bo']}"}).content,
            "model": json.dumps(bench.model.requests, ensure_ascii=False).encode(),
            "log": server.log.encode(),
            "webhooks": json.dumps(bench.sent("hook")).encode(),
            "export": b"".join(export_journal(bench.system, bench.admin)),
            "database": before_erasure + stored_bytes(bench.system),
        }

    assert (unplanted, bench.sent("mail")) == ({}, [{"to": [PLANTED["edit"]]}])
    known = {"model": "[EMAIL_1]", "log": "looking up [EMAIL]", "webhooks": "approval.waiting", "export": "[IBAN_1]"}
    known["metrics"] = 'tool="(unknown)"'
    for name, content in exits.items():
        assert known.get(name, "[IBAN_1]").encode() in content, f"this is not the real {name}"
        leaked = [value for value in (*PLANTED.values(), MARK, *OTHER_KINDS) if value.encode() in content]
        assert (name, leaked) == (name, [])


def stored_bytes(system):
    """The database's own files, as a thief would get them."""
    if system.database.engine.dialect.name == "sqlite":
        return b"".join(path.read_bytes() for path in system.state.glob("pawl.db*"))
    with system.database.read() as connection:
        connection.exec_driver_sql("CHECKPOINT")
        where = "SELECT current_setting('data_directory'), oid FROM pg_database WHERE datname = current_database()"
        data, number = connection.exec_driver_sql(where).one()
    return b"".join(path.read_bytes() for path in Path(data, "base", str(number)).iterdir())
