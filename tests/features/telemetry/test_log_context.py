"""Each line that is written on behalf of a run names it and its trace."""

import json
import logging

import httpx2
import pytest
import structlog
from structlog.testing import capture_logs

from pawl import ApiError, Client
from pawl.api.app import create_app
from pawl.cli.logs import configure_logs
from pawl.features.notifications.jobs import OutboxWorker
from pawl.kernel.loop import Kernel
from tests.support.asgi import served
from tests.support.background import running
from tests.support.bench import until
from tests.support.model_server import call, say
from tests.support.tool_server import reply

TRACE = "abcdefab4111111111111111abcdefab"
TRACEPARENT = f"00-{TRACE}-00f067aa0ba902b7-00"
CHATTY = """
import logging

def chatty() -> str:
    logging.getLogger("crm").warning("from a tool's thread")
    return "Fine."
"""


@pytest.fixture
def logged(capsys):
    """Starts logging as a server does, with a redaction that would spoil any id. That gives what reads the lines."""
    root, pawl, settings = logging.getLogger(), logging.getLogger("pawl"), structlog.get_config().copy()
    handlers, levels = root.handlers[:], (root.level, pawl.level)

    def start():
        configure_logs("INFO", lambda text: text.replace("1", "#"))
        return lambda: [json.loads(line) for line in capsys.readouterr().err.splitlines()]

    yield start
    structlog.configure(**settings)
    root.handlers = handlers
    root.setLevel(levels[0])
    pawl.setLevel(levels[1])


def test_the_driver_the_writer_and_tools(sqlite_bench, logged, monkeypatch):
    bench, advance, lines = sqlite_bench, Kernel.advance, logged()
    bench.files["tools/chatty.py"] = CHATTY
    bench.tools["chatty"] = {"name": "chatty", "effect": "read", "python": "tools/chatty.py:chatty"}
    bench.agent["tools"].append("chatty")

    def faulty(self, ledger, **options):
        if ledger.run.created.input == "Break.":
            logging.getLogger("library").warning("from the writer's thread")
            raise RuntimeError
        return advance(self, ledger, **options)

    monkeypatch.setattr(Kernel, "advance", faulty)
    sound, broken = bench.run(call("chatty"), say("Done."), traceparent=TRACEPARENT), bench.run(task="Break.")
    bench.system.database.write(lambda _: logging.getLogger("library").warning("for nobody"))
    structlog.get_logger("pawl").info("not an id", run="1")

    assert [(line["event"], line.get("run"), line.get("trace")) for line in lines()] == [
        ("from a tool's thread", sound.id, TRACE),
        ("from the writer's thread", broken.id, broken.trace_id),
        ("run cannot be advanced", broken.id, broken.trace_id),
        ("for nobody", None, None),
        ("not an id", "#", None),
    ]


def test_requests_about_a_run_or_its_approval(sqlite_bench, logged, monkeypatch):
    bench, lines = sqlite_bench, logged()
    run = bench.run(call("refund", amount=500), traceparent=TRACEPARENT)
    for name in ("runs.service.get_run", "runs.service.list_runs", "approvals.service.decide"):
        monkeypatch.setattr(f"pawl.features.{name}", lambda *_, **__: 1 / 0)
    with served(create_app(bench.system)) as url:
        for request in (
            lambda client: client.get_run(run.id),
            lambda client: client.decide(run.approvals[0], "approve"),
            lambda client: list(client.runs()),
        ):
            with Client(url, bench.key("ann").key) as client, pytest.raises(ApiError):
                request(client)

    ids = [(line.get("run"), line.get("trace")) for line in lines() if line["level"] == "error"]
    assert ids == [(run.id, TRACE)] * 4 + [(None, None)] * 2  # ours and the web server's, for each


def test_a_notice_that_was_not_delivered(sqlite_bench):
    bench = sqlite_bench
    bench.settings["webhooks"] = [{"name": "chat", "format": "slack", "url": f"{bench.service.url}/chat"}]
    bench.service.on("/chat", reply({}, 500))
    with capture_logs() as lines, running(OutboxWorker(bench.system).serve()):
        run = bench.run(call("refund", amount=500), traceparent=TRACEPARENT)
        line, *_ = until(lambda: [line for line in lines if line["event"] == "notice not delivered"])

    assert (line["run"], line["trace"]) == (run.id, TRACE)


def test_a_callers_trace_is_joined_and_is_no_part_of_the_request(sqlite_bench):
    bench, key = sqlite_bench, sqlite_bench.key("ann").key
    with served(create_app(bench.system)) as url, Client(url, key) as client:
        first = client.start_run("support", "Hello.", idempotency_key="one", traceparent=TRACEPARENT)
        again = client.start_run("support", "Hello.", idempotency_key="one", traceparent=TRACEPARENT.replace("4", "5"))
        headers = {"Authorization": f"Bearer {key}", "traceparent": "nonsense"}
        own = httpx2.post(f"{url}/v1/runs", json={"agent": "support", "input": "Hi."}, headers=headers, trust_env=False)

    assert (again.id, again.trace_id) == (first.id, TRACE)
    assert len(bytes.fromhex(own.json()["trace_id"])) == 16
    assert bench.events(own.json()["id"], "run.created")[0]["traceparent"] is None
