"""The HTTP API, as an engineer uses it."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from pawl import ApiError
from tests.support.model_server import call, hang, say
from tests.support.refusals import refusal
from tests.support.tool_server import drop

TASK = {"agent": "support", "input": "Refund order 7."}
SSE = {"Accept": "text/event-stream"}


def assert_problem(response, status, code, detail=""):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert (response.json()["status"], response.json()["code"]) == (status, code)
    assert detail in response.json()["detail"]


def test_a_task_gets_its_id_before_the_model_has_answered(api):
    api.bench.model.script(hang())
    response = api.send("POST", "/v1/runs", json=TASK)

    assert (response.status_code, response.json()["status"]) == (202, "queued")
    assert api.send("GET", response.headers["location"]).json()["id"] == response.json()["id"]


def test_the_client_takes_a_run_through_its_approval(api):
    api.bench.model.script(call("refund", amount=500), say("Done."))
    with api.client("ann") as ann, api.client("bo", "approver") as bo:
        run = ann.wait(ann.start_run("support", "Refund order 7.").id)
        [approval] = bo.approvals()
        assert (run.status, approval.run_id, approval.arguments) == ("waiting_approval", run.id, {"amount": 500})
        assert bo.get_run(run.id).input == "Refund order 7."
        with pytest.raises(ApiError, match="someone else") as refused:
            ann.decide(approval.id, "approve")
        bo.decide(approval.id, "approve")

        assert (refused.value.status, ann.wait(run.id).output) == (403, "Done.")
        assert refused.value.code == "own_request"


def test_events_stream_live_through_a_wait_and_end_with_the_run(api):
    api.bench.model.script(call("refund", amount=500), say("Done."))
    ann, seen = api.client("ann"), []
    run = ann.start_run("support", "Refund order 7.")
    for event in ann.events(run.id):
        seen.append(event)
        if event.type == "approval.requested":
            api.bench.decide(event.payload["approval"])

    assert seen == api.bench.events(run.id)
    assert seen[-1].type == "run.ended"


def test_a_stream_resumes_after_last_event_id_and_says_when_nothing_is_left(api):
    run = api.bench.run(say("One\n\nid: 99\ndata: forged"))
    path = f"/v1/runs/{run.id}/events"
    text = api.send("GET", path, headers=SSE | {"Last-Event-ID": "2"}).text

    assert re.findall(r"^id: (\d+)\nevent: (\S+)$", text, re.MULTILINE) == [("3", "step.thought"), ("4", "run.ended")]
    assert api.send("GET", path, headers=SSE | {"Last-Event-ID": "4"}).status_code == 204


def test_revoking_a_key_ends_its_stream(api):
    run = api.bench.run(call("refund", amount=500))
    events = api.client("ann").events(run.id)
    next(events)
    api.bench.revoke("ann")

    with pytest.raises(ApiError, match="revoked") as refused:
        list(events)
    assert refused.value.code == "invalid_key"


def test_racing_repeats_of_an_idempotency_key_start_one_run(api):
    api.bench.model.script(say("Done."))
    headers = api.headers("ann") | {"Idempotency-Key": "k1"}
    url = api.url + "/v1/runs"
    with ThreadPoolExecutor(6) as pool:
        ids = set(
            pool.map(lambda _: httpx2.post(url, json=TASK, headers=headers, trust_env=False).json()["id"], range(6))
        )

    assert len(ids) == 1
    assert_problem(
        api.send("POST", "/v1/runs", json=TASK | {"input": "Other."}, headers=headers),
        409,
        "idempotency_key_reused",
        "new key",
    )
    assert api.send("POST", "/v1/runs", json=TASK, headers=headers | api.headers("cy")).json()["id"] not in ids


def test_lists_page_and_show_only_what_the_caller_may_see(api):
    mine = [api.bench.start() for _ in range(3)]
    theirs = api.bench.start(user=api.bench.user("cy"))
    first = api.send("GET", "/v1/runs?limit=2").json()
    second = api.send("GET", f"/v1/runs?limit=2&cursor={first['next']}").json()

    assert ([run["id"] for run in first["items"] + second["items"]], second["next"]) == (mine[::-1], None)
    assert len(list(api.client("audrey", "auditor").runs())) == 4
    for path in (f"/v1/runs/{theirs}", f"/v1/runs/{theirs}/events"):
        assert_problem(api.send("GET", path), 404, "run_not_found")
        assert_problem(api.send("GET", path, by=api.headers("bo", "approver"), headers=SSE), 404, "run_not_found")
        assert_problem(api.send("GET", path, by=api.headers("root", "admin", tenant="other")), 404, "run_not_found")


def test_pause_resume_and_kill_need_no_body(api):
    run = api.bench.run(call("refund", amount=500))
    statuses = [api.send("POST", f"/v1/runs/{run.id}/{verb}").json()["status"] for verb in ("pause", "resume", "kill")]

    assert statuses == ["paused", "waiting_approval", "killed"]


def test_an_operator_takes_over_and_resolves_through_the_api(api):
    api.bench.service.on("/refund", drop())
    run = api.bench.run(call("refund", amount=5), call("refund", amount=500))

    def post(path, **body):
        response = api.send("POST", f"/v1/runs/{run.id}/{path}", by=api.headers("olga", "operator"), json=body)
        return refusal(response) if response.is_error else response.json()["status"]

    assert post("calls/call00001/resolution", resolution="retry") == (409, "request_in_flight")
    assert post("calls/call00001/resolution", resolution="happened") == "running"
    assert api.bench.settle(run.id).status == "waiting_approval"
    assert {post("pause"), post("guidance", text="Stop."), post("calls/call00002/result", result=1)} == {"paused"}
    assert post("answer", output="Handled by phone.") == "succeeded"


def test_a_switch_is_set_and_lifted_through_the_api(api):
    olga = api.client("olga", "operator")
    switch = olga.set_switch("agent", "kill", "Incident.", target="support")
    refused = api.send("POST", "/v1/runs", json=TASK)
    assert_problem(refused, 409, "held_by_switch", switch.id)
    assert "Incident." not in refused.text

    assert olga.lift_switch(switch.id).lifted_by == "olga"
    assert api.send("POST", "/v1/runs", json=TASK).status_code == 202


def test_an_admin_makes_and_revokes_keys(api):
    root = api.headers("root", "admin")
    made = api.send("POST", "/v1/keys", by=root, json={"user": "cy", "roles": ["user"]}).json()
    cy = {"Authorization": f"Bearer {made['key']}"}
    assert [agent["name"] for agent in api.send("GET", "/v1/agents", by=cy).json()["items"]] == ["support"]
    assert made["key"] not in api.send("GET", "/v1/keys", by=root).text
    api.send("DELETE", f"/v1/keys/{made['id']}", by=root)

    assert_problem(api.send("GET", "/v1/agents", by=cy), 401, "invalid_key")


def test_every_route_under_v1_refuses_a_caller_without_a_valid_key(api):
    paths = api.send("GET", "/openapi.json").json()["paths"]
    routes = [(method, re.sub(r"\{\w+\}", "x", path)) for path in paths for method in paths[path] if "/v1/" in path]

    assert len(routes) > 20
    for method, path in routes:
        for credentials, code in (({}, "credentials_missing"), ({"Authorization": "Bearer pawl_wrong"}, "invalid_key")):
            assert_problem(api.send(method, path, by=credentials), 401, code)


BAD_BODIES = {
    "unknown agent": (json.dumps(TASK | {"agent": "suport"}), 404, "agent_not_found", "Did you mean 'support'?"),
    "unknown field": (json.dumps(TASK | {"tool": []}), 422, "invalid_request", "tool: Extra inputs"),
    "missing field": ('{"agent": "support"}', 422, "invalid_request", "input: Field required"),
    "blank input": (json.dumps(TASK | {"input": " "}), 422, "value_required", "input is empty"),
    "long input": (json.dumps(TASK | {"input": "x" * 200_001}), 422, "too_large", "limit is 200,000"),
    "huge body": (json.dumps(TASK | {"input": "x" * 2**22}), 413, "too_large", "larger than 4 MiB"),
    "not json": ('{"agent": ', 422, "invalid_request", "not valid JSON"),
    "too deep": ("[" * 100_000, 400, "unreadable_body", "nested"),
    "not utf-8": (b'{"agent": "\xff"}', 400, "unreadable_body", "UTF-8"),
}


def test_a_bad_body_gets_a_problem_document_that_names_the_cause(api):
    for content, status, code, detail in BAD_BODIES.values():
        response = api.send("POST", "/v1/runs", content=content, headers={"Content-Type": "application/json"})
        assert_problem(response, status, code, detail)
    assert_problem(api.send("POST", "/v1/runs", data=TASK), 422, "invalid_request", "Content-Type: application/json")
    assert_problem(api.send("GET", "/v1/nothing"), 404, "route_not_found", "/docs")
    assert api.send("GET", "/v1/runs").json()["items"] == []


def test_text_that_was_cut_inside_a_character_is_kept(api):
    body = b'{"agent": "support", "input": "cut \\ud83d"}'
    response = api.send("POST", "/v1/runs", content=body, headers={"Content-Type": "application/json"})

    assert response.json()["input"] == "cut \ufffd"


def test_openapi_describes_every_operation_and_its_errors(api):
    document = api.send("GET", "/openapi.json").json()
    operations = [each for path, methods in document["paths"].items() if "/v1/" in path for each in methods.values()]

    for operation in operations:
        assert operation["description"]
        assert operation["security"]
        assert list(operation["responses"]["422"]["content"]) == ["application/problem+json"]
    assert len({operation["operationId"] for operation in operations}) == len(operations)
    assert set(re.findall(r'#/components/schemas/([^"]+)', json.dumps(document))) <= set(
        document["components"]["schemas"]
    )


def test_the_docs_page_loads_nothing_from_outside(api):
    page = api.send("GET", "/docs", by={})
    assets = re.findall(r'(?:src|href)="(?!data:)([^"]+)"', page.text)

    assert page.headers["content-security-policy"].startswith("default-src 'self'")
    assert [api.send("GET", f"/{asset}", by={}).status_code for asset in assets] == [200, 200]


def test_health_needs_no_key(api):
    assert [api.send("GET", path, by={}).status_code for path in ("/healthz", "/readyz")] == [200, 200]
