"""Measure a cluster: one worker against two, how soon it resumes, moves and stops runs, and what waiting runs cost."""

import argparse
import resource
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psycopg

from pawl.storage import locks
from tests.support import tool_server
from tests.support.bench import Bench, until
from tests.support.cluster import Cluster, freeze, thaw
from tests.support.model_server import ModelServer, call, say
from tests.support.postgres import Postgres
from tests.support.processes import Served
from tests.support.tool_server import ToolServer

STEPS = 5
_TICKS = 100


def main() -> None:
    parts = {"throughput": throughput, "latencies": latencies, "waiting": waiting}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--runs", type=int, default=200, help="for throughput")
    options = parser.parse_args()
    with Postgres() as postgres:
        with psycopg.connect(postgres.new_database(), autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET fsync = on")
            connection.execute("SELECT pg_reload_conf()")
        for name, part in parts.items():
            if options.only in (None, name):
                part(postgres, options.runs)


def throughput(postgres: Postgres, count: int) -> None:
    """The runs are queued first, and then the workers are let at them."""
    print(f"{count} runs of {STEPS} steps\n  model  slots  workers  steps/s  CPU ms a step: workers  PostgreSQL")
    for delay, slots in ((0.0, 50), (1.0, 20)):
        for workers in (1, 2):
            with _bench(postgres, max_active_runs=slots) as bench, Cluster(bench, workers) as cluster:
                bench.model.respond = lambda request, delay=delay: _look_up(request, delay)
                user = bench.requester
                _finish(cluster, [bench.start() for _ in range(4)])
                with cluster.connect() as blocker, blocker.transaction():
                    blocker.execute(
                        "SELECT FROM procrastinate_workers FOR UPDATE"
                    )  # a fetch waits for its worker's row
                    started = [bench.start(user=user) for _ in range(count)]
                    before, began = (_cpu(cluster.workers), _database_cpu(cluster)), time.monotonic()
                _finish(cluster, started)
                seconds, steps = time.monotonic() - began, count * STEPS
                ours, theirs = _cpu(cluster.workers) - before[0], _database_cpu(cluster) - before[1]
                figures = f"{steps / seconds:8.1f} {ours / steps * 1000:23.1f} {theirs / steps * 1000:11.1f}"
                print(f"{delay:5g} s {slots:6} {workers:8} {figures}")


def latencies(postgres: Postgres, _count: int) -> None:
    with _bench(postgres, max_active_runs=1) as bench, Cluster(bench, 2) as cluster:
        bench.model.respond = _refund
        _report("From a vote to its call's admission", [_resumption(cluster) for _ in range(50)])
        _report("From a kill to a closed connection, past a frozen admission", [_kill(cluster) for _ in range(5)])
        _report("From SIGKILL to the run's move", [_move(cluster, cluster.replace) for _ in range(3)])
        _report("From SIGSTOP to the run's move", [_move(cluster, freeze) for _ in range(1)])


def waiting(postgres: Postgres, _count: int) -> None:
    """The rows of one run that waits for approval are copied. A worker never reads further than those."""
    with _bench(postgres) as bench, Cluster(bench, 1) as cluster:
        bench.model.respond = _refund
        model = _waiting_run(cluster)
        for count in (0, 100_000):
            cluster.sql(
                "INSERT INTO runs SELECT (json_populate_record(runs, json_build_object('id', id || n))).* "
                "FROM runs, generate_series(1, %s) n WHERE id = %s AND wake_at IS NOT NULL",
                *(count, model),
            )
            [(rows,)] = cluster.sql("SELECT count(*) FROM runs WHERE wake_at IS NOT NULL")
            began = time.monotonic()
            cluster.replace(cluster.workers[0])
            start = time.monotonic() - began
            time.sleep(5)
            before = _cpu(cluster.workers), _database_cpu(cluster)
            time.sleep(20)
            ours, theirs = (_cpu(cluster.workers) - before[0]) * 5, (_database_cpu(cluster) - before[1]) * 5
            resident = int(Path(f"/proc/{cluster.workers[0].process.pid}/statm").read_text().split()[1])
            memory = resident * resource.getpagesize() / 2**20
            print(f"{rows:7} waiting: up in {start:.1f} s, {memory:.0f} MB, {ours:.1f}% CPU, PostgreSQL {theirs:.1f}%")


def _resumption(cluster: Cluster) -> float:
    bench, run_id = cluster.bench, _waiting_run(cluster)
    time.sleep(0.1)
    with cluster.server.client(bench.key("bo", "approver")) as approver:
        approver.decide(bench.view(run_id).approvals[0], "approve")
    _finish(cluster, [run_id])
    times = {event.type: event.time for event in bench.events(run_id)}
    return (times["call.started"] - times["approval.voted"]).total_seconds()


def _kill(cluster: Cluster) -> float:
    """One worker is frozen while it holds the admission lock. The connection is the other's."""
    bench, release = cluster.bench, threading.Event()
    stuck, _ = _held_run(cluster, release), _held_run(cluster, threading.Event())
    sleeper = cluster.holder(stuck)
    bench.service.disconnected.clear()
    with cluster.connect() as blocker, cluster.server.client(bench.key("olga", "operator")) as operator:
        blocker.execute("SELECT pg_advisory_lock(%s)", [locks.RUN_TREE.number(stuck)])
        release.set()
        until(lambda: cluster.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        freeze(sleeper)
        blocker.execute("SELECT pg_advisory_unlock_all()")
        with ThreadPoolExecutor() as pool:
            began, setting = time.monotonic(), pool.submit(operator.set_switch, "all", "kill", "Measuring.")
            bench.service.disconnected.wait()
            seconds = time.monotonic() - began
        thaw(sleeper)
        operator.lift_switch(setting.result().id)
    until(lambda: cluster.holder(stuck) is None)
    return seconds


def _move(cluster: Cluster, blow) -> float:
    run_id = _held_run(cluster, threading.Event())
    victim = cluster.holder(run_id)
    with ThreadPoolExecutor() as pool:
        began = time.monotonic()
        pool.submit(blow, victim)
        until(lambda: cluster.bench.view(run_id).status == "in_doubt", patience=60)
        return time.monotonic() - began


def _waiting_run(cluster: Cluster) -> str:
    run_id = cluster.bench.start("500")
    until(lambda: cluster.bench.view(run_id).approvals)
    return run_id


def _held_run(cluster: Cluster, release: threading.Event) -> str:
    bench, sent = cluster.bench, len(cluster.bench.sent("refund"))
    bench.service.on("/refund", tool_server.hold(release))
    run_id = bench.start("5")
    until(lambda: len(bench.sent("refund")) > sent)
    return run_id


def _look_up(request: dict, delay: float):
    time.sleep(delay)
    done = sum(message["role"] == "assistant" for message in request["messages"])
    return call("lookup", order=done) if done < STEPS - 1 else say("Done.")


def _refund(request: dict):
    last = request["messages"][-1]
    return say("Done.") if last["role"] == "tool" else call("refund", amount=int(last["content"]))


def _finish(cluster: Cluster, started: list[str]) -> None:
    with cluster.connect() as connection:
        unfinished = "SELECT 1 FROM runs WHERE id = ANY(%s) AND status <> 'succeeded' LIMIT 1"
        until(lambda: not connection.execute(unfinished, [started]).fetchone(), patience=600)


@contextmanager
def _bench(postgres: Postgres, **settings: object) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as folder, ModelServer() as model, ToolServer() as service:
        bench = Bench(Path(folder, "workspace"), model, service, postgres.new_database())
        bench.settings |= settings
        bench.tools["refund"]["timeout"] = "5m"
        bench.rule("large")["approval"] = {"expires": "4h"}
        yield bench
        bench.stop()


def _cpu(members: list[Served]) -> float:
    return sum(_seconds_used(member.process.pid) for member in members)


def _database_cpu(cluster: Cluster) -> float:
    """Of the server's processes that are alive, and of those that have ended."""
    pids = [pid for (pid,) in cluster.sql("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")]
    return sum(map(_seconds_used, pids)) + _seconds_used(int(_status(min(pids))[1]), fields=slice(11, 15))


def _seconds_used(pid: int, fields: slice = slice(11, 13)) -> float:
    return sum(map(int, _status(pid)[fields])) / _TICKS


def _status(pid: int) -> list[str]:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    except OSError:
        return []


def _report(what: str, seconds: list[float]) -> None:
    print(f"{what}: median {statistics.median(seconds):.3f} s, slowest {max(seconds):.3f} s of {len(seconds)}")


if __name__ == "__main__":
    main()
