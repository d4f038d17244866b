import csv
import io
import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from fastapi.testclient import TestClient

from pawl.api.app import create_app
from pawl.audit import search as finding
from pawl.domain.errors import Forbidden, InvalidRequest
from pawl.features.audit.search import Search, export_events, search_events
from pawl.gateway.inputs import parse_moment
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.processes import pawl, pawl_json
from tests.support.refusals import refusal


def found(bench, caller=None, **terms):
    return search_events(
        bench.system.gateway, bench.system.settings, caller or bench.admin, Search(**terms), limit=500
    ).items


def streams(bench, **terms):
    return {hit.stream for hit in found(bench, **terms)}


def test_filters_narrow_and_combine(bench):
    bench.files["agents/other.yaml"] = {"name": "other", "instructions": "Help.", "tools": ["lookup"]}
    refund = bench.run(call("refund", amount=500), say("Refused."))
    bench.decide(refund.approvals[0], "reject")
    bench.settle(refund.id)
    cy = bench.user("cy")
    bench.pass_time(days=2)
    lookup = bench.run(call("lookup", order=7), say("Found."), agent="other", user=cy)
    assert streams(bench, agent="other") == streams(bench, tool="lookup") == streams(bench, user="Cy") == {lookup.id}
    assert streams(bench, since="1d", type="run") == {lookup.id}
    assert streams(bench, until="1d", type="run") == {refund.id}
    assert len(found(bench, user="ann")) == len(found(bench, run=refund.id)) == len(bench.events(refund.id))
    [vote] = found(bench, decision="reject")
    assert (vote.type, vote.user, vote.agent, vote.tool) == ("approval.voted", "bo", "support", "refund")
    assert vote in found(bench, user="bo")
    assert [hit.type for hit in found(bench, tool="lookup", decision="allow")] == ["call.decided"]
    assert not found(bench, tool="refund", decision="allow")


def test_text_is_literal_in_any_case(bench):
    tasks = ["请核实并退款", 'say "hi"', r"C:\new", "100%_sure", "ÄRGER Straße", "one\newe", "100 x sure"]
    chinese, quoted, path, percent, german, lines, _ = map(bench.start, tasks)
    wanted = {"核实": chinese, '"HI"': quoted, '"': quoted, "\\n": path, "%_": percent, "ärger STRASSE": german}
    for text, run_id in (wanted | {"e\ne": lines}).items():
        assert streams(bench, text=text, user="ann") == {run_id}, text
    assert not found(bench, text="newe")
    assert not found(bench, text="request_digest")
    assert not found(bench, text="\0\ud800")


def test_pages_are_stable_while_the_log_grows(bench, monkeypatch):
    monkeypatch.setattr(finding, "BATCH", 3)
    run = bench.run(call("lookup", order=7), say("Found."))
    seen, cursor = [], None
    for _ in range(20):
        page = search_events(
            bench.system.gateway, bench.system.settings, bench.admin, Search(user="ann"), cursor=cursor, limit=4
        )
        seen += [(hit.stream, hit.seq) for hit in page.items]
        bench.start()
        if not (cursor := page.next):
            break
    assert seen == [(run.id, event.seq) for event in reversed(bench.events(run.id))]


@pytest.mark.parametrize("few", [1, 1000])
def test_an_impatient_search_says_how_far_it_got_and_loses_nothing(bench, monkeypatch, few):
    first = bench.run(call("lookup", order=7), say("A needle."))
    bench.pass_time(days=2)
    second = bench.run(call("lookup", order=8), say("Hay."))
    searches = [
        {"text": "needle"},
        {"tool": "lookup"},
        {"agent": "support", "since": "1d"},
        {"user": "ann", "until": "1d"},
    ]
    whole = [found(bench, **terms) for terms in searches]
    assert [{hit.stream for hit in hits} for hits in whole] == [
        {first.id},
        {first.id, second.id},
        {second.id},
        {first.id},
    ]
    for name, value in (("FEW", few), ("STRIDE", 3), ("BATCH", 2)):
        monkeypatch.setattr(finding, name, value)

    for terms, expected in zip(searches, whole, strict=True):
        pages = [search_events(bench.system.gateway, bench.system.settings, bench.admin, Search(**terms), patience=0)]
        while cursor := pages[-1].next:
            seen = [hit for page in pages for hit in page.items]
            assert all(hit in seen for hit in expected if hit.time > pages[-1].searched_to)
            pages.append(
                search_events(
                    bench.system.gateway, bench.system.settings, bench.admin, Search(**terms), cursor=cursor, patience=0
                )
            )
        assert [hit for page in pages for hit in page.items] == expected
        assert len(pages) > 1
        assert pages[-1].searched_to is None


def test_only_auditors_search_and_only_their_own_tenant(bench):
    run_id = bench.start("needle")
    stranger = bench.user("zed", "auditor", tenant="acme")
    assert streams(bench, text="needle") == {run_id}
    assert found(bench, stranger, text="needle") == found(bench, stranger, run=run_id) == []
    with raises_code(Forbidden, "permission_denied"):
        found(bench, bench.operator)
    with raises_code(Forbidden, "permission_denied"):
        export_events(bench.system.gateway, bench.system.settings, bench.operator, Search(), "csv")


def test_searches_and_exports_are_recorded_before_they_read(sqlite_bench):
    bench = sqlite_bench
    auditor = bench.user("audrey", "auditor")
    export_events(bench.system.gateway, bench.system.settings, auditor, Search(tool="refund"), "csv")
    assert [hit.payload for hit in found(bench, auditor, type="audit.read")] == [
        {"action": "search", "query": {"type": "audit.read"}, "by": "audrey"},
        {"action": "export", "query": {"tool": "refund", "format": "csv"}, "by": "audrey"},
    ]


def test_csv_is_whole_and_safe_in_a_spreadsheet(bench, monkeypatch):
    monkeypatch.setattr(finding, "BATCH", 2)
    for _ in range(5):
        bench.start('退款,"now"\n=1+1', user=bench.user("=1+1"))
    data = b"".join(
        export_events(bench.system.gateway, bench.system.settings, bench.admin, Search(type="run.created"), "csv")
    )
    assert data.startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))
    assert [(row["user"], json.loads(row["payload"])["input"]) for row in rows] == [("'=1+1", '退款,"now"\n=1+1')] * 5


@pytest.mark.parametrize(
    ("text", "end", "utc"),
    [
        ("2026-03-01", False, "2026-02-28 16:00"),
        ("2026/03/01", True, "2026-03-01 16:00"),
        ("2026-03-01 14:30", True, "2026-03-01 06:30"),
        ("2026-03-01T14:30:00Z", False, "2026-03-01 14:30"),
        ("Today", False, "2026-03-10 16:00"),
        ("yesterday", True, "2026-03-10 16:00"),
        ("1h 30m ago", False, "2026-03-10 18:30"),
    ],
)
def test_times_are_read_in_the_workspaces_zone(text, end, utc):
    moment = parse_moment(text, datetime(2026, 3, 10, 20, tzinfo=UTC), ZoneInfo("Asia/Shanghai"), end=end)
    assert f"{moment:%Y-%m-%d %H:%M}" == utc


def test_mistakes_are_refused_rather_than_finding_nothing(sqlite_bench):
    mistakes = [
        ({"since": "2026"}, "not a time"),
        ({"until": "9999-12-31"}, "not a time"),
        ({"since": "1h", "until": "2h"}, "is empty"),
        ({"decision": "denied"}, "Did you mean 'deny'"),
        ({"type": "call.decide"}, "Did you mean 'call.decided'"),
        ({"tool": "a\0"}, "cannot be a tool"),
    ]
    for terms, message in mistakes:
        with pytest.raises(InvalidRequest, match=message):
            found(sqlite_bench, **terms)


def test_routes(sqlite_bench):
    bench = sqlite_bench
    first, second = bench.start("needle"), bench.start("needle")
    api = TestClient(create_app(bench.system), headers={"Authorization": f"Bearer {bench.key('a', 'auditor').key}"})
    page = api.get("/v1/audit/events?text=needle&limit=1").json()
    rest = api.get("/v1/audit/events", params={"text": "needle", "cursor": page["next"]}).json()
    assert ([hit["stream"] for hit in page["items"] + rest["items"]], rest["next"]) == ([second, first], None)
    lines = api.get("/v1/audit/events/export?text=needle").text.splitlines()
    assert list(map(json.loads, lines)) == page["items"] + rest["items"]
    assert api.get("/v1/audit/events/export?format=csv").headers["content-type"].startswith("text/csv")
    mistakes = {"?usr=ann": "invalid_request", "?cursor=x": "invalid_cursor", "/export?since=soon": "invalid_time"}
    for wrong, code in mistakes.items():
        assert refusal(api.get("/v1/audit/events" + wrong)) == (422, code)


def test_command(sqlite_bench):
    bench = sqlite_bench
    run_id = bench.start("张伟")
    assert [hit["stream"] for hit in pawl_json(bench.root, "audit", "search", "张伟")["items"]] == [run_id]
    assert run_id in pawl(bench.root, "audit", "search", "--user", "ann").stdout
    pawl(bench.root, "audit", "search", "--run", run_id, "--output", "found.csv")
    assert (bench.root / "found.csv").read_text("utf-8-sig").startswith('"time","stream"')
    assert (bench.root / "found.csv").stat().st_mode & 0o077 == 0
