"""What 100,000 runs that wait for approval cost a real server, beside one that has none, and how soon each resumes."""

import argparse
import compileall
import math
import os
import queue
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx2
import sqlalchemy as sa

import pawl
from benchmarks import usage
from pawl.audit import tables
from pawl.audit.journal import read_entries
from pawl.domain.events import ApprovalRequested
from pawl.domain.values import new_id
from pawl.features.audit import sealing
from pawl.features.baselines.jobs import catch_up
from pawl.storage.database import Transaction
from tests.support import model_server, tool_server
from tests.support.bench import Bench, until
from tests.support.processes import Served

BAR_MB = 20
BAR_IDLE = 0.002
"""Of one core. "No idle CPU" is a difference no larger than that between two servers that are alike."""
BAR_START_SECONDS = 3
BAR_RESUME_MS = 100

STARTS = 5
APPROVALS = 200
_SETTLE_SECONDS = 5
_RUNS_AT_ONCE = 500
_BACKENDS = sa.text("""
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
""")


class Idle(NamedTuple):
    mb: float
    server: float
    database: float
    """Shares of one core."""


def think(request: model_server.Body) -> model_server.Reply:
    is_done = request["messages"][-1]["role"] == "tool"
    return model_server.say("It is refunded.") if is_done else model_server.call("refund", amount=500)


def fill(bench: Bench, runs: int) -> None:
    """The kernel takes one run up to its approval, and then to its end. The others are copies of it as it waited."""
    original = bench.settle(bench.start())
    with bench.system.database.read() as connection:
        first, *later = read_entries(connection, original.id)
        approval = connection.scalars(sa.select(tables.approvals.c.id)).one()
    bench.decide(approval)
    assert bench.settle(original.id).status == "succeeded"
    bench.stop()
    system, created, story = bench.system, first.event(), [(entry.event(), entry.actor) for entry in later]

    def copy(count: int, transaction: Transaction) -> None:
        for _ in range(count):
            log = system.journal.create_run(transaction, new_id("run"), created)
            for event, actor in story:
                if isinstance(event, ApprovalRequested):
                    [need] = event.requirements
                    need = need.model_copy(update={"expires_at": log.now + timedelta(seconds=need.window)})
                    event = event.model_copy(update={"approval": new_id("apr"), "requirements": (need,)})
                log.append(event, actor)
            system.journal.save_run(transaction, log)

    for done in range(0, runs, _RUNS_AT_ONCE):
        system.database.write(partial(copy, min(_RUNS_AT_ONCE, runs - done)))
        sealing.seal(system)  # as a server would have, while they came in
    catch_up(system)


def waiting_approvals(bench: Bench) -> list[str]:
    runs, approvals = tables.runs.c, tables.approvals.c
    waits = (runs.id == approvals.run_id, runs.status == "waiting_approval", runs.wake_at.is_not(None))
    with bench.system.database.read() as connection:
        return list(connection.scalars(sa.select(approvals.id).where(approvals.status == "pending", *waits)))


def time_start(bench: Bench) -> tuple[float, float]:
    """Seconds from the command until /readyz says yes, and the CPU time in them."""
    with httpx2.Client(trust_env=False) as http:
        began = time.perf_counter()
        with Served(bench.root) as server:
            until(lambda: http.get(f"{server.url}/readyz").is_success)
            taken = time.perf_counter() - began, usage.cpu_seconds(server.process.pid)
            server.terminate()
            server.process.wait()
    return taken


def watch_idle(bench: Bench, server: Served) -> Callable[[], Idle]:
    """Returns what says how much has been used since."""
    pids = [server.process.pid]
    if "database" in bench.settings:
        with bench.system.database.read() as connection:
            pids += connection.scalars(_BACKENDS)
        bench.stop()
    began, before = time.monotonic(), list(map(usage.cpu_seconds, pids))

    def since() -> Idle:
        seconds = time.monotonic() - began
        own, *backends = ((usage.cpu_seconds(pid) - had) / seconds for pid, had in zip(pids, before, strict=True))
        return Idle(usage.resident_mb(server.process.pid), own, sum(backends))

    return since


def time_resuming(bench: Bench, server: Served, key: str, approvals: list[str]) -> tuple[list[float], float]:
    """Milliseconds from sending each approval until the tool's server has the call, and the mean CPU time in them."""
    arrivals: queue.SimpleQueue[float] = queue.SimpleQueue()
    bench.service.on("/refund", lambda _: arrivals.put(time.perf_counter()) or tool_server.OK)
    delays, cpu = [], 0.0
    with server.client(key) as client:
        for approval in approvals:
            time.sleep(random.uniform(0, 0.1))  # so as not to fall in step with a poll
            had, sent = usage.cpu_seconds(server.process.pid), time.perf_counter()
            run = client.decide(approval, "approve").run_id
            delays.append((arrivals.get(timeout=60) - sent) * 1000)
            cpu += usage.cpu_seconds(server.process.pid) - had
            assert client.wait(run, for_people=True).status == "succeeded"
    return delays, cpu * 1000 / len(delays)


def measure(empty: Bench, full: Bench, runs: int, idle_seconds: float) -> bool:
    key = full.key("bo", "approver", "operator").key
    fill(empty, 0)
    fill(full, runs)
    approvals = waiting_approvals(full)
    assert len(approvals) == runs
    empty.stop()
    full.stop()
    print(f"{'waiting runs':36}{0:10,}{runs:10,}")
    starts = [(time_start(empty), time_start(full)) for _ in range(STARTS)]
    wall, cpu = ([statistics.median(pair[side][kind] for pair in starts) for side in (0, 1)] for kind in (0, 1))
    _row(f"start-up, median of {STARTS} (s)", *wall)
    _row("  of which CPU time (s)", *cpu)
    with Served(empty.root) as beside, Served(full.root) as server:
        time.sleep(_SETTLE_SECONDS)
        watches = watch_idle(empty, beside), watch_idle(full, server)
        time.sleep(idle_seconds)
        none, many = (since() for since in watches)
        _row("resident memory (MB)", none.mb, many.mb)
        _row("idle CPU (% of a core)", none.server * 100, many.server * 100)
        if "database" in full.settings:
            _row("  and PostgreSQL's (% of a core)", none.database * 100, many.database * 100)
        delays, busy = time_resuming(full, server, key, random.sample(approvals, min(APPROVALS, runs)))
    p50, p99, most = (sorted(delays)[math.ceil(len(delays) * share) - 1] for share in (0.5, 0.99, 1))
    figures = f"p50 {p50:.0f} ms  p99 {p99:.0f} ms  max {most:.0f} ms  first {delays[0]:.0f} ms  mean CPU {busy:.0f} ms"
    print(f"resuming, {len(delays)} approvals  {figures}  (load {os.getloadavg()[0]:.1f})")
    verdicts = {
        f"under {BAR_MB} MB more": many.mb - none.mb < BAR_MB,
        "no more idle CPU": many.server + many.database - none.server - none.database <= BAR_IDLE,
        f"a start within {BAR_START_SECONDS} s": wall[1] < BAR_START_SECONDS,
        f"resuming within {BAR_RESUME_MS} ms at p99": p99 <= BAR_RESUME_MS,
    }
    for bar, met in verdicts.items():
        print(f"The bar of {bar} is {'met' if met else 'missed'}.")
    return all(verdicts.values())


def _row(name: str, none: float, many: float) -> None:
    print(f"{name:36}{none:10.2f}{many:10.2f}  (load {os.getloadavg()[0]:.1f})", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.waiting", description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--idle", type=float, default=60, help="for how many seconds the idle servers are watched")
    parser.add_argument("--postgres", action="store_true", help="use a throwaway PostgreSQL server, not SQLite")
    options = parser.parse_args()
    compileall.compile_dir(pawl.__path__[0], quiet=1)  # as an installation does, even under PYTHONDONTWRITEBYTECODE
    with ExitStack() as stack:
        root, databases = Path(stack.enter_context(tempfile.TemporaryDirectory())), [None, None]
        if options.postgres:
            from tests.support.postgres import Postgres

            postgres = stack.enter_context(Postgres())
            databases = [postgres.new_database(), postgres.new_database()]
        model, tools = stack.enter_context(model_server.ModelServer()), stack.enter_context(tool_server.ToolServer())
        model.respond = think
        empty, full = (Bench(root / str(side), model, tools, databases[side]) for side in (0, 1))
        print(f"{'PostgreSQL' if options.postgres else 'SQLite'}, {os.cpu_count()} cores. Making the runs.", flush=True)
        return 0 if measure(empty, full, options.runs, options.idle) else 1


if __name__ == "__main__":
    sys.exit(main())
