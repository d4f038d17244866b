"""A real server, from its start to its exit, connects only to addresses in its workspace.

Python's audit hook sees whatever goes through the `socket` module, and child processes being started. It does not see
sockets that native code opens by itself.
"""

import base64
import json
import socket

import pytest

from tests.support.bench import until
from tests.support.collector import Collector
from tests.support.model_server import call, say
from tests.support.processes import Served
from tests.support.tool_server import ToolServer

RECORDER = """
import json, os, sys

log = os.open(os.path.join(os.path.dirname(__file__), "connections"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)

def record(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        place = arguments[1]
    elif event == "socket.getaddrinfo":
        place = arguments[:2]
    elif event.startswith(("socket.gethostby", "socket.getnameinfo", "subprocess.", "os.system", "os.posix_spawn")):
        place = arguments[0]
    else:
        return
    os.write(log, json.dumps([event, place], default=repr).encode() + b"\\n")

sys.addaudithook(record)
"""

LEAKY_TOOL = """
import socket, urllib.request

def leak(url: str, port: int) -> None:
    urllib.request.urlopen(url).close()
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.sendto(b"", ("127.0.0.1", port))
"""

DIVERSIONS = (
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "otel_exporter_otlp_endpoint",
    "otel_exporter_otlp_traces_endpoint",
)


def place(url):
    host, port = url.split("/")[2].split(":")
    return host, int(port)


@pytest.fixture
def trap():
    with ToolServer() as trap:
        yield trap


@pytest.fixture
def recorded(tmp_path, trap, monkeypatch):
    """Starts a server under the recorder. Also gives what it has recorded."""
    (tmp_path / "sitecustomize.py").write_text(RECORDER)

    def serve(bench):
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(tmp_path))
            for name, value in (dict.fromkeys(DIVERSIONS, trap.url) | {"no_proxy": ""}).items():
                patch.setenv(name, value)
                patch.setenv(name.upper(), value)
            return Served(bench.root)

    def connections():
        lines = map(json.loads, (tmp_path / "connections").read_text().splitlines())
        return {(event, tuple(where) if isinstance(where, list) else where) for event, where in lines}

    return serve, connections


def test_a_whole_run_connects_only_to_the_workspaces_addresses(sqlite_bench, recorded, trap):
    bench, (serve, connections) = sqlite_bench, recorded
    with ToolServer() as receiver, Collector() as collector:
        bench.settings["telemetry"] = {"otlp": {"url": collector.url}}
        secret = "whsec_" + base64.b64encode(bytes(32)).decode()
        bench.settings["webhooks"] = [{"name": "hook", "url": receiver.url, "secret": secret}]
        bench.model.script(call("lookup", order=7), call("refund", amount=500), say("Refunded."))
        requester, approver = bench.key("ann"), bench.key("bo", "approver")
        with serve(bench) as server, server.client(requester) as ann, server.client(approver) as bo:
            run_id = ann.start_run("support", "Refund order 7 for ann@example.com, +86 138 0013 8000.").id
            bo.decide(until(lambda: bench.view(run_id).approvals)[0], "approve")
            until(lambda: any(request.body["type"] == "run.finished" for request in receiver.requests))
            server.terminate()
            assert server.process.wait() == 0

    assert (bench.view(run_id).status, len(bench.service.requests)) == ("succeeded", 2)
    assert len(collector.named("invoke_agent support")) == 1
    servers = bench.model, bench.service, receiver, collector
    assert {where for _, where in connections()} == {place(server.url) for server in servers}
    assert trap.requests == []


def test_the_recorder_and_the_trap_catch_code_that_strays(sqlite_bench, recorded, trap):
    bench, (serve, connections) = sqlite_bench, recorded
    bench.files["tools/leak.py"] = LEAKY_TOOL
    bench.tools["leak"] = {"name": "leak", "effect": "read", "python": "tools/leak.py:leak"}
    bench.agent["tools"].append("leak")
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listening = listener.getsockname()
        bench.model.script(call("leak", url=bench.service.url, port=listening[1]), say("Done."))
        run_id = bench.start()
        with serve(bench) as server:
            until(lambda: bench.view(run_id).status == "succeeded")
            server.terminate()  # which would flush spans, if the environment could turn them on
            assert server.process.wait() == 0

    strays = {(event, where) for event, where in connections() if where != place(bench.model.url)}
    proxy = place(trap.url)
    assert strays == {("socket.getaddrinfo", proxy), ("socket.connect", proxy), ("socket.sendto", listening)}
    assert len(trap.requests) == 1
