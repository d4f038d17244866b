"""A person is planted at every entrance of a real server and erased. Then the raw bytes are searched for her."""

import subprocess

import httpx2
import pytest
import sqlalchemy as sa

from pawl.features.audit.evidence import export_journal
from pawl.features.knowledge import service as knowledge
from pawl.features.memory import tables as memory_tables
from pawl.gateway import tables as gateway_tables
from pawl.runtime import tables as runtime_tables
from pawl.storage.catalog import declared_tables
from tests.features.evals.golden import evaluated, write_set
from tests.features.knowledge.library import Library
from tests.proof.test_planted_values import stored_bytes
from tests.support.bench import schema, until
from tests.support.model_server import call, fail, fragment, say, stream
from tests.support.postgres import find_binaries
from tests.support.processes import Served, pawl, pawl_json
from tests.support.tool_server import drop, reply

KNOWN = ["Quilla Zorvath", "虢翾", "+49 171 2345678", "qz@corp.test", "Wombatweg 5, 10115 Berlin"]
CLEAR = "x_quilla_zorvath x虢翾x ref-01712345678 wombatweg_5"
"""Spellings that no detector finds, so they are stored as they are."""
MASKED = "Ms Quilla Zorvath, QZ@corp.test, Telefon: 0171 / 234 56 78"
TRACES = ["quilla", "zorvath", "虢翾", "2345678", "234 56 78", "qz@corp", "wombatweg"]

SEARCHED = {
    *("events", "vault", "artifacts", "memories", "outbox", "documents", "passages", "definitions"),
    *("switches", "holds", "alerts", "baselines", "evaluations", "keys", "sign_ins", "sessions", "covers", "pins"),
}
"""Tables that an erasure searches, or whose text is a copy of events that it searches."""
NO_PERSONAL_TEXT = {
    *("tiles", "checkpoints", "cursors", "agreed", "runs", "approvals", "users", "subjects", "usage", "uses", "loads"),
    *("cache", "chat_turns", "chat_replies", "samples", "watches", "draws", "picks", "reviews", "feeds", "servers"),
    *("libraries", "memory_spaces", "running_totals", "total_entries", "approval_audience"),
}
"""They hold ids, users' names, numbers, keyed digests and the workspace's own names."""


def test_every_table_is_searched_or_holds_no_personal_text():
    assert {table.name for table in declared_tables()} == SEARCHED | NO_PERSONAL_TEXT


class Staff:
    """An admin and a user who work through the API."""

    def __init__(self, bench, http):
        self.bench, self.http = bench, http
        self.keys = {"ann": bench.key("ann").key, "bo": bench.key("bo", "approver", "admin").key}

    def send(self, method, path, by="bo", params=None, **body):
        headers = {"Authorization": f"Bearer {self.keys[by]}"}
        response = self.http.request(method, path, json=body or None, params=params, headers=headers)
        assert response.is_success, response.text
        return response.json()

    def run(self, *replies, status="succeeded", **body):
        """Return the run's path and its view, once it has that status."""
        self.bench.model.script(*replies)
        path = "/runs/" + self.send("POST", "/runs", "ann", **{"agent": "support", "input": "Go."} | body)["id"]
        return path, self.reaches(path, status)

    def reaches(self, path, status):
        return until(lambda: (view := self.send("GET", path))["status"] == status and view)


def plant_in_runs(staff, text):
    """Each entrance has a run of its own, so that no run is erased on account of another entrance."""
    run, send, service, done = staff.run, staff.send, staff.bench.service, say("Done.")
    run(done, input=text, conversation="main")
    run(done, conversation="main")
    run(done, context=[text])
    run(done, conversation=text)
    run(say(text))
    run(fail(500, text), done)
    run(stream({"reasoning": text}, fragment(0, name="note", arguments="{}"), finish="tool_calls"), done)
    run(call("note", text=text), done)
    for answer in (reply({"who": text}), reply({text: 1}), reply(text, 404)):
        service.on("/lookup", answer)
        run(call("lookup"), done)
    service.on("/lookup", reply(f"{text}\0".encode("utf-16"), headers={"Content-Type": "application/octet-stream"}))
    run(call("lookup"), done)
    service.on("/cached", reply([text]))
    for _ in range(2):
        run(call("cached"), done)
    run(call("memory__remember", kind="fact", text=f"Giraffes: {text}"), done)
    run(call("memory__recall", query="Giraffes"), done)
    staff.bench.model.script(done)
    send("POST", "/chat/completions", "ann", model="support", messages=[{"role": "user", "content": text}])

    path, _ = run(call("ask_user", question="Who?"), done, status="waiting_input")
    send("POST", f"{path}/reply", "ann", text=text)
    staff.reaches(path, "succeeded")
    path, view = run(call("refund", amount=500), done, status="waiting_approval")
    send("POST", f"/approvals/{view['approvals'][0]}/decision", decision="reject", comment=text)
    staff.reaches(path, "succeeded")
    service.on("/refund", drop())
    path, view = run(call("refund", amount=5), done, status="in_doubt")
    send("POST", f"{path}/calls/{view['doubts'][0]['call']}/resolution", resolution="happened", comment=text)
    staff.reaches(path, "succeeded")
    for action, body in (("pause", {"reason": text}), ("guidance", {"text": text}), ("answer", {"output": text})):
        path, _ = run(call("refund", amount=500), status="waiting_approval")
        if action != "pause":
            send("POST", f"{path}/pause")
        send("POST", f"{path}/{action}", **body)
        if action != "answer":
            send("POST", f"{path}/kill")
    send("POST", f"{run(call('refund', amount=500), status='waiting_approval')[0]}/kill", reason=text)


def plant_in_records(staff, text):
    send = staff.send
    send("GET", "/audit/events", params={"text": text})
    switch = send("POST", "/switches", scope="tool", target="note", mode="pause", reason=text)
    send("DELETE", f"/switches/{switch['id']}", params={"reason": text})
    hold = send("POST", "/audit/holds", scope="tenant", reason=text)
    send("DELETE", f"/audit/holds/{hold['id']}", params={"reason": text})
    send("POST", "/audit/erasures", run=staff.run(say("Done."))[1]["id"], reason=text)


def everything_stored(bench):
    """SQLite's files or a dump of PostgreSQL, and a fresh export."""
    if url := bench.settings.get("database"):
        database = subprocess.run([find_binaries() / "pg_dump", url], capture_output=True, check=True).stdout
    else:
        database = stored_bytes(bench.system)
    return {"database": database.lower(), "export": b"".join(export_journal(bench.system, bench.admin)).lower()}


def sealed_values(bench):
    with bench.system.database.read() as connection:
        columns = (table.c.sealed for table in (gateway_tables.vault, runtime_tables.artifacts, memory_tables.memories))
        return [sealed for column in columns for sealed in connection.scalars(sa.select(column)) if sealed]


@pytest.mark.parametrize("text", [CLEAR, MASKED], ids=["in the clear", "masked"])
def test_nothing_is_left_of_her(bench, text):
    library = Library(bench)
    bench.agent |= {"ask_user": True, "tools": [*bench.agent["tools"], "memory"]}
    bench.tools["memory"] = {"name": "memory", "memory": {"history": False, "recall_first": False}}
    bench.rules.append({"id": "memory", "tools": ["memory"], "decision": "allow"})
    bench.add_tool("cached", "read", schema(), cache={"fresh": "1h"})
    write_set(bench, {"name": text, "input": "Hello.", "facts": text}, defaults={"agent": "support"})
    evaluated(bench)
    bench.model.respond = None
    (bench.root / "evals/refunds.yaml").unlink()
    document = library.add("letter.md", text).document
    with Served(bench.root) as server, httpx2.Client(base_url=f"{server.url}/v1", trust_env=False) as http:
        staff = Staff(bench, http)
        plant_in_runs(staff, text)
        plant_in_records(staff, text)
        staff.run(call("search", query="letter zorvath"), say("Done."))
        bystander, _ = staff.run(say("Done."), input="Refund Bob Zorvat, 0171 2345.")
        before, sealed = everything_stored(bench), sealed_values(bench)
        assert text != CLEAR or all(b"zorvath" in content for content in before.values())

        command = ["erase", *(f"--value={value}" for value in KNOWN), "--reason", f"{text} asked", "--yes"]
        first = pawl_json(bench.root, *command, exits=1)
        assert [(group["why"], group["ids"]) for group in first["remaining"]] == [("company_document", [document.id])]
        knowledge.remove_document(bench.system, bench.admin, document.id)
        assert staff.send("POST", "/erasures", values=KNOWN, reason="Request 7")["complete"]
        assert staff.send("GET", bystander, "ann")["input"] == "Refund Bob Zorvat, 0171 2345."
        stored = everything_stored(bench) | {"receipt": str(first).lower().encode(), "log": server.log.lower().encode()}

    assert [(name, trace) for name in stored for trace in TRACES if trace.encode() in stored[name]] == []
    left = sealed_values(bench)
    destroyed = set(sealed) - set(left)
    assert (len(destroyed) > 0, len(left) <= 2) == (True, True)  # the bystander's name and number may be masked
    assert not [each for each in destroyed if each.lower() in stored["database"]]
    pawl(bench.root, "audit", "verify")
