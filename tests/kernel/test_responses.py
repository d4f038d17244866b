"""What a run makes of a tool's status, headers, files and refusals."""

from types import SimpleNamespace

import pytest

from pawl.domain.errors import Forbidden
from pawl.domain.tools import Outcome
from pawl.features.runs.service import open_artifact
from pawl.kernel.results import evaluate
from pawl.tools.mcp.parsing import read_result
from pawl.workspace.tools import tool_model
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.tool_server import reply


def test_the_model_is_told_the_status_and_location_and_the_result_stays_the_body(bench):
    bench.service.on("/note", reply(b"", 201, {"Location": "/tickets/8841"}))
    bench.rule("small")["when"] = "results.note == null"
    bench.run(call("note"), call("refund", amount=5), say("Done."))

    assert bench.told()[0] == '[Response: {"status": "201 Created", "headers": {"location": "/tickets/8841"}}]'
    assert bench.sent("refund") == [{"amount": 5}]


def test_headers_are_masked_however_they_are_encoded(bench):
    link = '</people?email=ann%40corp.test&phone=%2B86+138+0013+8000&page=2>; rel="next"'
    bench.service.on("/lookup", reply([], headers={"Link": link}))
    run = bench.run(call("lookup"), say("Done."))

    assert "email=[EMAIL_1]&phone=[PHONE_1]&page=2" in bench.told()[0]
    assert "corp.test" not in str(bench.events(run.id))


@pytest.mark.parametrize(
    ("body", "trusted", "asked_for", "header", "is_shown", "is_clean"),
    [
        ({"id": 7}, "id", None, {"Location": "/note/8841"}, True, True),
        ({"id": 7}, "id", None, {"Location": "/pay-me-now"}, False, True),
        ({"id": 7}, "id", ["Location"], {"Location": "/pay-me-now"}, True, False),
        ({"id": 7}, "*", None, {"Location": "/pay-me-now"}, True, True),
        (b"", [], None, {"Location": "/note/123e4567-e89b-12d3-abcd-426614174000"}, True, True),
        (b"", [], None, {"Location": "/pay-me-now"}, True, False),
        (b"", [], None, {"ETag": "W/xyz"}, False, True),
    ],
)
def test_a_header_with_words_taints_or_is_left_out(sqlite_bench, body, trusted, asked_for, header, is_shown, is_clean):
    bench = sqlite_bench
    bench.tools["note"]["result"] = {"trusted": trusted}
    bench.tools["note"]["http"]["response_headers"] = asked_for
    bench.rule("small")["when"] = "!run.tainted"
    bench.service.on("/note", reply(body, 201, header))
    bench.run(call("note"), call("refund", amount=5), say("Done."))

    assert (any(value in bench.told()[0] for value in header.values()), bool(bench.sent("refund"))) == (
        is_shown,
        is_clean,
    )


def test_a_flow_uses_the_id_of_what_it_created(sqlite_bench):
    bench = sqlite_bench
    created = "responses.made.headers.location"
    bench.agent["flow"] = [
        {"id": "made", "tool": "note"},
        {
            "id": "read",
            "when": f"{created}.startsWith('/tickets/')",
            "tool": "lookup",
            "arguments": {"order": "{{ int(" + created + ".split('/')[2]) }}"},
        },
    ]
    bench.service.on("/note", reply(b"", 201, {"Location": "/tickets/8841"}))

    assert bench.run().status == "succeeded"
    assert "8841" in str(bench.service.sent("/lookup"))


def test_a_header_does_not_repeat_a_masked_field(sqlite_bench):
    bench = sqlite_bench
    bench.tools["note"]["result"] = {"mask": {"staff": "employee"}}
    bench.service.on("/note", reply({"staff": 90417}, 201, {"Location": "/staff/90417"}))
    run = bench.run(call("note"), say("Done."))

    assert "[EMPLOYEE_1]" in bench.told()[0]
    assert "staff/90417" not in str([bench.told(), bench.events(run.id)])


def test_mcp_text_does_not_repeat_a_masked_field():
    tool = tool_model().model_validate(
        {"name": "hr", "effect": "read", "mcp": {"command": ["hr"]}, "result": {"mask": {"salary": "pay"}}}
    )
    answer = {"content": [{"type": "text", "text": "She earns 90,000."}], "structuredContent": {"salary": 90000}}

    outcome = read_result(tool, answer, str)
    assert (outcome.result, outcome.metadata) == ({"salary": 90000}, None)


def test_a_cached_copy_keeps_its_headers(bench):
    bench.tools["lookup"]["cache"] = {"fresh": "5m"}
    bench.service.on("/lookup", reply([1], headers={"X-Total-Count": "40"}))
    for _ in range(2):
        bench.run(call("lookup"), say("Done."))

    assert len(bench.sent("lookup")) == 1
    assert '"x-total-count": "40"' in bench.told()[0]


@pytest.mark.parametrize(("select", "is_shown"), [(None, True), (["id"], False)])
def test_text_beside_a_result_does_not_get_around_select(select, is_shown):
    outcome = Outcome(status="ok", result={"id": 7, "salary": 90}, metadata={"content": "The salary is 90."})
    finished = SimpleNamespace(id="c1", outcome=outcome, result=outcome.result)
    tool = tool_model().model_validate(
        {"name": "t", "effect": "read", "python": "t.py:t", "result": {"select": select}}
    )

    assert ("salary" in str(evaluate(finished, tool, lambda value: value).metadata)) == is_shown


def test_a_pdf_is_an_artifact_of_the_run(bench):
    bench.service.on("/lookup", reply(b"%PDF-1.7\n\xe2\xe3", headers={"Content-Type": "application/pdf"}))
    run = bench.run(call("lookup"), say("Done."))

    assert [(each.name, each.size) for each in run.artifacts] == [("file-1.pdf", 11)]
    assert "file-1.pdf" in bench.told()[0]


@pytest.mark.parametrize(
    ("content", "result", "may_open"),
    [(b"%PDF-1.7", {}, True), (b"%PDF-1.7", {"select": ["id"]}, False), (b"a,b\n" * 2**19, {}, False)],
    ids=["pdf", "hidden fields", "large text"],
)
def test_only_the_requester_opens_a_document_and_that_is_recorded(sqlite_bench, content, result, may_open):
    bench = sqlite_bench
    bench.tools["lookup"]["result"] = result
    bench.service.on("/lookup", reply(content, headers={"Content-Disposition": "attachment"}))
    run = bench.run(call("lookup"), say("Done."))
    [file] = run.artifacts

    for reader in [bench.admin] if may_open else [bench.admin, bench.requester]:
        with raises_code(Forbidden, "reveal_not_allowed"):
            open_artifact(bench.system, reader, run.id, file.id)
    if may_open:
        assert open_artifact(bench.system, bench.requester, run.id, file.id).content == content
        assert [each["artifact"] for each in bench.events(run.id, "values.revealed")] == [file.id]


def test_a_refusal_in_the_body_does_not_use_up_a_total(bench):
    bench.tools["refund"]["result"] = {"refused_when": "result.ok == false"}
    bench.rules.append(
        {
            "id": "cap",
            "tools": ["refund"],
            "total": {"sum": "args.amount", "per": "run", "above": 100},
            "decision": "deny",
        }
    )
    bench.service.on("/refund", reply({"ok": False, "error": "card_expired"}), reply({"ok": True}))
    bench.run(*(call("refund", amount=amount) for amount in (90, 80, 70)), say("Done."))

    assert bench.sent("refund") == [{"amount": 90}, {"amount": 80}]
    assert bench.told()[0] == 'The call failed. The tool refused the call: {"ok": false, "error": "card_expired"}'
