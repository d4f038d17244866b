"""Spans, from real runs to a receiver on loopback."""

import asyncio
import json
import ssl
import sys

import pytest
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from structlog.testing import capture_logs

from pawl.domain.errors import PawlError
from pawl.domain.run_ids import read_traceparent
from pawl.features.audit import retention
from pawl.features.runs import control
from pawl.features.telemetry import activities
from pawl.features.telemetry import exporter as exporting
from pawl.features.telemetry import jobs as telemetry_jobs
from pawl.features.telemetry.config import TelemetrySettings
from pawl.features.telemetry.exporter import ExportCounts, SpanExporter
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from tests.features.baselines.habits import work
from tests.support.background import running
from tests.support.bench import until
from tests.support.cast import Cast
from tests.support.collector import Collector
from tests.support.errors import raises_code
from tests.support.model_server import call, calls, fail, say
from tests.support.tool_server import drop, hang, reply

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{CALLER}-01"


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


def traced(bench, collector, **settings):
    """Export is on from here."""
    bench.settings["telemetry"] = {"otlp": {"url": collector.url, **settings}}
    export(bench)
    return bench


def export(bench):
    """As a server that has just started would, with nothing in memory."""
    tally = ExportCounts()
    asyncio.run(
        SpanExporter(
            bench.system, bench.system.workspace.settings.of(TelemetrySettings).telemetry.otlp, tally
        ).catch_up()
    )
    return tally


def test_one_trace_spans_a_child_a_wait_and_a_restart(bench, collector):
    cast = Cast(bench)
    bench.agent["delegates"] = ["clerk"]
    cast.script("support", call("clerk", task="Refund it."), say("Done."))
    cast.agent("clerk", call("refund", amount=500), say("Paid."), tools=["refund"])
    bench.settings["models"]["default"]["price"] = {"input": 1000, "output": 2000}
    run = traced(bench, collector).run(traceparent=TRACEPARENT)
    export(bench)
    bench.pass_time(minutes=30)
    bench.restart().decide(run.approvals[0])
    run = bench.settle(run.id)
    export(bench)

    names = {span.id: span.name for span in collector.spans} | {CALLER: "caller"}
    assert [(span.name, names[span.parent]) for span in collector.spans] == [
        ("chat scripted", "invoke_agent support"),
        ("policy clerk", "invoke_agent support"),
        *((name, "invoke_agent clerk") for name in ("chat scripted", "policy refund", "approval refund")),
        *((name, "invoke_agent clerk") for name in ("policy refund", "execute_tool refund", "chat scripted")),
        ("invoke_agent clerk", "execute_tool clerk"),
        ("execute_tool clerk", "invoke_agent support"),
        ("chat scripted", "invoke_agent support"),
        ("invoke_agent support", "caller"),
    ]
    assert len(names) == len(collector.spans) + 1
    assert {span.trace for span in collector.spans} == {TRACE, run.trace_id, bench.view(run.children[0].id).trace_id}
    assert not any(span.failed for span in collector.spans)
    [wait], [refund], chat = *map(collector.named, ("approval refund", "execute_tool refund")), collector.spans[0]
    assert wait.seconds >= 1800
    assert wait.attributes["pawl.approval.id"] == refund.attributes["pawl.approval.id"]
    assert bench.service.sent("/refund")[0].headers["traceparent"] == f"00-{TRACE}-{refund.id}-01"
    assert [span.attributes["pawl.policy.decision"] for span in collector.named("policy refund")] == [
        "approve",
        "allow",
    ]
    expected = {
        "service.name": "pawl",
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "scripted",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        "pawl.cost": 0.12,
        "pawl.run.id": run.id,
    }
    assert chat.is_client
    assert expected.items() <= chat.attributes.items()
    assert collector.spans[-1].attributes["gen_ai.usage.input_tokens"] == 200


def test_failures_have_a_type_and_nothing_that_anyone_wrote_is_sent(sqlite_bench, collector):
    bench = traced(sqlite_bench, collector)
    bench.service.on("/lookup", reply("quokka", 503), reply("quokka"))
    bench.service.on("/refund", drop())
    wanted = ("quokka", {}), ("lookup", {}), ("refund", {"amount": 5, "to": "quokka"}), ("refund", {"amount": 500})
    run = bench.run(
        fail(500, "quokka"), calls(*wanted), task="quokka", conversation="quokka", user=bench.user("quokka")
    )
    control.kill_run(bench.system, bench.operator, run.id, "quokka")
    export(bench)

    assert [(span.name, span.attributes.get("error.type")) for span in collector.spans if span.failed] == [
        ("chat scripted", "unavailable"),
        ("execute_tool lookup", "failed"),
        ("execute_tool refund", "unknown"),
        ("invoke_agent support", "killed"),
    ]
    assert [span.attributes["pawl.call.attempt"] for span in collector.named("execute_tool lookup")] == [1, 2]
    assert collector.named("policy (unknown)")[0].attributes["pawl.policy.decision"] == "deny"
    assert not any(b"quokka" in request.body for request in collector.requests)
    assert (collector.spans[-1].trace, collector.spans[-1].parent) == (run.trace_id, "")


def test_what_is_open_when_a_run_is_killed_is_closed(sqlite_bench, collector):
    bench = traced(sqlite_bench, collector)
    bench.service.on("/lookup", hang())
    bench.model.script(calls(("refund", {"amount": 500}), ("lookup", {})))
    run_id = bench.serve().start()
    until(lambda: bench.service.requests)
    control.kill_run(bench.system, bench.operator, run_id)
    until(lambda: bench.events(run_id, "call.finished"))
    export(bench)

    assert [span.name for span in collector.spans[-3:]] == [
        "approval refund",
        "invoke_agent support",
        "execute_tool lookup",
    ]
    assert collector.spans[-3].attributes["pawl.approval.status"] == "lapsed"


def test_the_name_that_a_models_server_reports_is_redacted(sqlite_bench, collector):
    work(traced(sqlite_bench, collector), 1, (), served_by="tuned for ann@example.com")
    export(sqlite_bench)

    served = collector.spans[0].attributes["gen_ai.response.model"]
    assert served.startswith("tuned for ")
    assert "ann@" not in served


def test_content_is_masked_and_stops_at_its_class_and_its_tenants(sqlite_bench, collector):
    bench = sqlite_bench
    bench.add_tool("salaries", "read", classification="confidential")
    bench.settings["roles"] = {"user": {"clearance": "confidential"}}
    bench.settings["models"]["default"]["ceiling"] = "confidential"
    traced(bench, collector, content="internal").service.on("/lookup", reply({"notes": "x" * 5000}))
    bench.run(call("lookup", order=7), say("Told [EMAIL_1]."), task="Tell ann@corp.test.")
    bench.run(call("salaries"), say("quokka"), task="quokka")
    bench.run(call("lookup"), say("quokka"), user=bench.user("gus", tenant="globex"))
    export(bench)

    (shown, _confidential), [lookup] = map(collector.named, ("invoke_agent support", "execute_tool lookup"))
    said = [json.loads(shown.attributes[f"gen_ai.{way}.messages"])[0]["parts"] for way in ("input", "output")]
    assert said == [[{"type": "text", "content": text}] for text in ("Tell [EMAIL_1].", "Told [EMAIL_1].")]
    assert json.loads(lookup.attributes["gen_ai.tool.call.arguments"]) == {"order": 7}
    assert 4000 < len(lookup.attributes["gen_ai.tool.call.result"]) < 4100
    assert not any(word in request.body for request in collector.requests for word in (b"quokka", b"globex"))
    assert ["traceparent" in request.headers for request in bench.service.sent("/lookup")] == [True, False]


def test_an_outage_or_a_wrong_setting_loses_nothing_and_repeats_nothing(sqlite_bench, collector):
    bench = traced(sqlite_bench, collector)
    erased = bench.run(say("Gone."))
    bench.run(call("lookup"), say("Done."))
    retention.erase_run(bench.system.gateway, bench.admin, erased.id, "Asked to.")
    tally = ExportCounts()
    exporter = SpanExporter(bench.system, bench.system.workspace.settings.of(TelemetrySettings).telemetry.otlp, tally)
    for status, headers, advice in [
        (503, {}, "answered 503"),
        (401, {}, "credential in 'headers'"),
        (307, {"Location": bench.service.url}, "Point 'url'"),
        (200, {"Content-Type": "text/html"}, "a web page"),
    ]:
        collector.answers.append((status, headers, b""))
        with raises_code(PawlError, "not_delivered", match=advice):
            asyncio.run(exporter.catch_up())
    collector.max_spans = 2
    asyncio.run(exporter.catch_up())
    asyncio.run(exporter.catch_up())

    names = [span.name.split()[0] for span in collector.spans]
    assert names == ["chat", "policy", "execute_tool", "chat", "invoke_agent"]
    assert (tally, len(bench.service.requests)) == (ExportCounts(sent=5, failures=4), 1)


def test_spans_that_are_rejected_for_good_are_counted_and_block_nothing(sqlite_bench, collector):
    bench = traced(sqlite_bench, collector)
    partly = ExportTraceServiceResponse(partial_success={"rejected_spans": 1}).SerializeToString()
    collector.answers += [(400, {}, b""), (200, {}, partly)]
    tallies = []
    with capture_logs() as logs:
        for _ in range(3):
            bench.run(say("Done."))
            tallies.append(export(bench))

    assert tallies == [ExportCounts(dropped=2), ExportCounts(sent=1, dropped=1), ExportCounts(sent=2)]
    assert [(line["event"], line["spans"]) for line in logs] == [("spans dropped", 2), ("spans dropped", 1)]


def test_a_long_run_is_read_once_however_it_is_cut_into_batches(sqlite_bench, collector, monkeypatch):
    bench, read, seqs = traced(sqlite_bench, collector), activities._read, []
    bench.run(*(call("lookup", order=number) for number in range(5)), say("Done."))
    monkeypatch.setattr(exporting, "BATCH", 3)
    monkeypatch.setattr(activities, "_read", lambda entry: seqs.append(entry.seq) or read(entry))

    assert export(bench).sent == 17
    assert seqs[1:] == sorted(set(seqs))


def test_a_run_that_was_pushed_out_of_memory_is_read_again(sqlite_bench, collector, monkeypatch):
    bench = traced(sqlite_bench, collector)
    bench.run(call("lookup"), call("lookup", order=1), say("Done."))
    monkeypatch.setattr(activities, "MAX_RUNS", 0)

    assert export(bench).sent == 8
    assert collector.spans[-1].attributes["gen_ai.usage.input_tokens"] == 300


def test_the_chore_outlasts_an_outage_and_flushes_when_it_is_stopped(sqlite_bench, collector, monkeypatch):
    bench = traced(sqlite_bench, collector)
    monkeypatch.setattr(telemetry_jobs, "POLL_SECONDS", 3600)
    collector.answers.append((503, {}, b""))
    bench.run(say("One."))
    with capture_logs() as logs, running(telemetry_jobs.export_spans(bench.system)):
        until(lambda: len(logs) == 2)
        bench.run(say("Two."))

    assert [line["event"] for line in logs] == ["spans are held up", "spans have caught up"]
    assert len(collector.named("invoke_agent support")) == 2


def test_what_happens_while_export_is_off_is_never_sent(sqlite_bench, collector):
    bench = traced(sqlite_bench, collector)
    bench.stop()
    del bench.settings["telemetry"]
    exporting.forget_position(bench.system.database)
    bench.run(call("lookup"), say("Done."), traceparent=TRACEPARENT)
    bench.stop()
    traced(bench, collector)

    assert (collector.requests, "traceparent" in bench.service.requests[0].headers) == ([], False)


def test_a_private_ca_and_secret_headers(sqlite_bench, monkeypatch):
    bench, authority, tls = sqlite_bench, trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    bench.files["ca.pem"] = authority.cert_pem.bytes().decode()
    monkeypatch.setenv("OTLP_TOKEN", "s3cret")
    with Collector(tls) as collector:
        traced(bench, collector).run(say("Done."))
        with raises_code(PawlError, "not_delivered", match="not trusted"):
            export(bench)
        bench.stop()
        traced(bench, collector, ca_file="ca.pem", headers={"Authorization": "Bearer ${OTLP_TOKEN}"})

    assert [request.headers["Authorization"] for request in collector.requests] == ["Bearer s3cret"]


def test_a_missing_extra_is_named(sqlite_bench, collector, monkeypatch):
    monkeypatch.setitem(sys.modules, "pawl.features.telemetry.otlp", None)
    with raises_code(PawlError, "extra_missing", match="the extra 'otel'"):
        traced(sqlite_bench, collector)


@pytest.mark.parametrize(
    ("otlp", "advice"),
    [
        ({"url": "127.0.0.1:4318"}, "not a web address"),
        ({"url": "http://ann:s3cret@127.0.0.1"}, "Put Authorization in 'headers'"),
        ({"url": "http://127.0.0.1", "headers": {"X-Key": "s3cret\nHost: other"}}, "one line of ASCII"),
    ],
)
def test_faulty_settings_are_explained(sqlite_bench, otlp, advice):
    sqlite_bench.settings["telemetry"] = {"otlp": otlp}
    with pytest.raises(WorkspaceError, match=rf"pawl\.yaml:\d+.*{advice}") as raised:
        load_workspace(sqlite_bench.write())
    assert "s3cret" not in str(raised.value)


def test_a_traceparent_is_read_as_the_w3c_says():
    assert read_traceparent(f" {TRACEPARENT}\t") == read_traceparent(f"cc-{TRACE}-{CALLER}-01-more") == TRACEPARENT
    invalid = [
        *("", TRACEPARENT.upper(), TRACEPARENT[:-1], f"{TRACEPARENT}-more", f"{TRACEPARENT}\n"),
        *(f"ff-{TRACE}-{CALLER}-01", f"cc-{TRACE}-{CALLER}-01more"),
        *(f"00-{'0' * 32}-{CALLER}-01", f"00-{TRACE}-{'0' * 16}-01"),
    ]
    assert [header for header in invalid if read_traceparent(header)] == []
