import json

import pytest
from fastapi.testclient import TestClient

from pawl.api.app import create_app
from pawl.audit.merkle import proves_consistency, proves_inclusion
from tests.audit import logs
from tests.support.refusals import refusal


@pytest.fixture
def ask(bench):
    def request(method, path, key, **options):
        client = TestClient(create_app(bench.system), headers={"Authorization": f"Bearer {key.key}"})
        return client.request(method, f"/v1/audit/{path}", **options)

    return request


def unhex(steps):
    return [bytes.fromhex(step) for step in steps]


def test_an_auditor_gets_an_export_evidence_and_proofs_that_hold(bench, ask, tmp_path):
    auditor = bench.key("aud", "auditor")
    earlier = ask("GET", "checkpoint", auditor).json()
    run = logs.approved_run(bench)
    for path, action in (("export", "export"), (f"evidence/{run}", "evidence")):
        records = [json.loads(line) for line in ask("GET", path, auditor).content.splitlines()]
        assert logs.check_records(tmp_path / "file", records, logs.trust_of(bench)).ok
        reading = logs.entries(bench, "admin:default")[-1].event()
        assert (reading.action, reading.by) == (action, "aud")

    found = ask("GET", f"proofs/inclusion?stream={run}&seq=3", auditor).json()
    size, root = found["checkpoint"]["size"], bytes.fromhex(found["checkpoint"]["root"])
    assert proves_inclusion(logs.entries(bench, run)[2].hash, found["leaf"], size, unhex(found["proof"]), root)
    proof = unhex(ask("GET", f"proofs/consistency?since={earlier['size']}", auditor).json()["proof"])
    assert proves_consistency(earlier["size"], bytes.fromhex(earlier["root"]), size, root, proof)
    assert refusal(ask("GET", f"proofs/consistency?since={size + 1}", auditor)) == (422, "checkpoint_mismatch")
    assert ask("POST", "verify", auditor, json={"checkpoint": earlier}).json()["logs"][0]["outside_checkpoints"] == 1
    logs.rewrite_vote(bench, run)
    assert ask("POST", "verify", auditor).json()["ok"] is False


def test_nothing_crosses_tenants_or_reaches_other_roles(bench, ask):
    run = logs.approved_run(bench)
    outsider, operator = bench.key("root", "admin", tenant="acme"), bench.key("olga", "operator")
    theirs = [f"evidence/{run}", *(f"proofs/inclusion?stream={stream}&seq=1" for stream in (run, "admin:default"))]
    for path, code in zip(theirs, ("event_not_found", "event_not_found", "id_not_found"), strict=True):
        assert refusal(ask("GET", path, outsider)) == (404, code)
    export = ask("GET", "export", outsider).text
    assert [json.loads(line)["record"] for line in export.splitlines()] == ["export", "event", "event"]
    assert "default" not in export
    assert [log["tenant"] for log in ask("POST", "verify", outsider).json()["logs"]] == ["acme"]
    assert refusal(ask("POST", "rotate-key", outsider)) == (403, "default_tenant_only")
    for path in (*theirs, "export", "checkpoint", "public-key", "proofs/consistency?since=1"):
        assert refusal(ask("GET", path, operator)) == (403, "permission_denied")
    for path in ("verify", "rotate-key"):
        assert refusal(ask("POST", path, operator)) == (403, "permission_denied")
    assert "/v1/audit/export" in create_app(bench.system).openapi()["paths"]
