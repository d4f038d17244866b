"""A real server meets SIGKILL, SIGTERM, a full disk and a lost database."""

import json
import resource
import threading
from contextlib import contextmanager

import httpx2
import pytest

from benchmarks.chaos.world import follow_plan
from pawl.client import ApiError
from pawl.features.audit.verification import verify_journal
from tests.support.bench import until
from tests.support.postgres import Postgres
from tests.support.processes import Served
from tests.support.tool_server import OK, hang, hold

CALLS = {"lookup": {"order": 7}, "note": {"text": "Hello."}, "refund": {"amount": 5}}


def plan(*tools):
    return json.dumps([[[tool, CALLS[tool]]] for tool in tools])


def prepare(bench):
    """Returns a requester's key. No call times out, however slow the machine."""
    bench.model.respond = follow_plan
    for tool in bench.tools.values():
        tool["timeout"] = "5m"
    key = bench.key("ann")
    bench.stop()
    return key


def test_after_sigkill_only_reads_and_idempotent_tools_are_sent_again(bench):
    key = prepare(bench)
    for tool in CALLS:
        bench.service.on(f"/{tool}", hang(), OK)
    with Served(bench.root) as server, server.client(key) as client:
        runs = {tool: client.start_run("support", plan(tool)).id for tool in CALLS}
        until(lambda: len(bench.service.requests) == len(CALLS))

    for tool, status, sends in (("lookup", "succeeded", 2), ("note", "succeeded", 2), ("refund", "in_doubt", 1)):
        assert bench.settle(runs[tool]).status == status
        keys = [request.headers["Idempotency-Key"] for request in bench.service.sent(f"/{tool}")]
        assert keys == [keys[0]] * sends
        assert keys[0].startswith(f"{runs[tool]}-call00001-")


def test_sigterm_lets_an_effect_finish_and_starts_nothing_more(bench):
    key, release = prepare(bench), threading.Event()
    bench.service.on("/refund", hold(release))
    with Served(bench.root) as server, server.client(key) as client:
        run_id = client.start_run("support", plan("refund", "note")).id
        until(lambda: bench.sent("refund"))
        server.terminate()
        until(lambda: httpx2.get(f"{server.url}/readyz", trust_env=False).status_code == 503)
        release.set()
        assert server.process.wait() == 0

    assert [event.type for event in bench.events(run_id)][-2:] == ["call.finished", "call.evaluated"]
    assert len(bench.model.requests) == 1
    assert bench.settle(run_id).status == "succeeded"
    assert (len(bench.sent("refund")), len(bench.sent("note"))) == (1, 1)


def test_a_full_disk_stops_work_and_loses_nothing(sqlite_bench):
    @contextmanager
    def full_disk(server):
        """Every write to a file now fails. Python ignores the signal that comes with that."""
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        yield
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)

    ride_out(sqlite_bench, full_disk)


def test_a_lost_database_stops_work_and_loses_nothing(sqlite_bench):
    @contextmanager
    def lost_database(_):
        postgres.stop()
        yield
        postgres.start()

    with Postgres() as postgres:
        sqlite_bench.settings["database"] = postgres.new_database()
        ride_out(sqlite_bench, lost_database)
        sqlite_bench.stop()


def ride_out(bench, outage):
    """The outage begins while an effect is in flight, and the same server has to carry on after it."""
    key, release = prepare(bench), threading.Event()
    bench.service.on("/refund", hold(release))
    with Served(bench.root) as server, server.client(key) as client:
        run_id = client.start_run("support", plan("refund", "note")).id
        until(lambda: bench.sent("refund"))
        with outage(server):
            release.set()
            for _ in range(20):
                with pytest.raises(ApiError) as refusal:
                    client.start_run("support", plan("lookup"))
                assert refusal.value.status == 503
            assert len(bench.model.requests) == 1
            assert httpx2.get(f"{server.url}/readyz", trust_env=False).status_code == 503

        assert client.wait(run_id, timeout=120).status == "succeeded"
        assert [run.id for run in client.runs()] == [run_id]

    assert [request.path for request in bench.service.requests] == ["/refund", "/note"]
    assert verify_journal(bench.system, bench.admin).ok
