"""Times every page of the console over HTTP, against a real server on SQLite with a large journal.

    python -m benchmarks.console [--runs 102000] [--folder DIR] [--verifying]

The journal has about ten events for each run. Building it takes minutes, so the folder is kept, and used again for
half a day. Each page is asked for once to warm up, and that time is reported too. It exits with 1 if a median is
over the bar.
"""

import argparse
import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx2
import sqlalchemy as sa

from benchmarks.console.history import History, define
from pawl.audit import tables
from pawl.console import cookies
from pawl.gateway.identity import sessions
from tests.support.bench import Bench
from tests.support.model_server import ModelServer
from tests.support.processes import Served
from tests.support.tool_server import ToolServer

BAR_MS = 200
FRESH_SECONDS = 12 * 3600

ROLES = {"ann": "user", "rita": "user", "bo": "approver", "olga": "operator", "audrey": "auditor", "ada": "admin"}
"""Ann started half of the runs, and Rita only the oldest few."""

_RUN_FILTERS = (
    "status=failed",
    "status=in_doubt",
    "status=running",
    "agent=billing",
    "agent=archive",
    "user=ann",
    "user=rita",
    "status=killed&agent=archive",
    "status=succeeded&user=rita",
)
_SEARCHES = (
    "text=",
    "text=退款",
    "text=no-such-text",
    "tool=lookup",
    "tool=close_account&user=rita",
    "tool=note",
    "user=rita",
    "user=bo",
    "user=clerk7",
    "agent=archive",
    "type=run.guided",
    "type=approval",
    "decision=reject",
    "decision=deny&tool=lookup",
    "run={run}",
    "until=20d",
)
PAGES = {
    "bo": ["/inbox", "/approvals/{approval}", "/status"],
    "ann": ["/inbox", "/runs", "/runs?status=in_doubt", "/runs?agent=archive", "/runs/new", "/overview?period=30d"],
    "rita": ["/runs", "/runs?status=succeeded", "/overview?period=30d"],
    "olga": [
        *("/inbox", "/status", "/runs", "/runs/{run}", "/switches", "/switches/new", "/workspace"),
        *(f"/runs?{query}" for query in _RUN_FILTERS),
        *("/overview", "/overview?period=7d", "/overview?period=30d", "/overview/now"),
    ],
    "audrey": ["/audit", *(f"/audit?{query}" for query in _SEARCHES)],
    "ada": ["/keys"],
}


def prepare(bench: Bench, runs: int) -> None:
    define(bench)
    mark = bench.root / "built"
    if mark.exists():
        if mark.read_text() == str(runs) and time.time() - mark.stat().st_mtime < FRESH_SECONDS:
            return
        shutil.rmtree(bench.root)
    elif bench.root.exists() and any(bench.root.iterdir()):
        sys.exit(f"{bench.root} holds something else. Give an empty folder, or a new one.")
    print(f"Building {runs:,} runs in {bench.root}.", flush=True)
    bench.root.mkdir(parents=True, exist_ok=True)
    mark.write_text("unfinished")
    History(bench, runs).write()
    mark.write_text(str(runs))


def describe(bench: Bench) -> dict[str, str]:
    """Prints the size of the journal, and returns the ids that the addresses need."""
    with bench.system.database.read() as connection:
        for table in (tables.runs, tables.events, tables.approvals):
            print(f"{connection.scalar(sa.select(sa.func.count()).select_from(table)):,} {table.name}")
        pending = connection.execute(sa.select(tables.approvals).filter_by(status="pending")).all()
    print(f"{len(pending):,} pending")
    return {"approval": pending[0].id, "run": pending[0].run_id}


def measure(client: httpx2.Client, name: str, path: str, times: int) -> float:
    taken = []
    for _ in range(1 + times):
        start = time.perf_counter()
        response = client.get(f"/console{path}")
        taken.append((time.perf_counter() - start) * 1000)
        if response.status_code != 200:
            sys.exit(f"{path} answered {response.status_code} to {name}.")
    first, *rest = taken
    median, note = statistics.median(rest), "partial" if "Searched back to" in response.text else ""
    print(f"{first:6.0f} {median:6.0f} {max(rest):6.0f}  {name:7} {path} {note}".rstrip(), flush=True)
    return median


def start_verifying(client: httpx2.Client) -> None:
    [csrf] = re.findall(r'data-csrf="(\w+)"', client.get("/console/audit").text)
    client.post("/console/audit/verify", data={"csrf": csrf})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=102_000)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--times", type=int, default=9, help="how often each page is timed")
    parser.add_argument("--verifying", action="store_true", help="start a verification first")
    options = parser.parse_args()
    root = options.folder or Path(tempfile.gettempdir()) / f"pawl-console-benchmark-{options.runs}"
    with ModelServer() as model, ToolServer() as service:
        bench = Bench(root, model, service)
        prepare(bench, options.runs)
        ids = describe(bench)
        secrets = {
            name: sessions.sign_in_with_key(bench.system.gateway, bench.system.settings, bench.key(name, role).key)
            for name, role in ROLES.items()
        }
        bench.stop()
        with Served(root) as server, httpx2.Client(base_url=server.url, trust_env=False, timeout=120) as client:
            if options.verifying:
                client.cookies.set(cookies.SESSION, secrets["audrey"])
                start_verifying(client)
            print(" first median  worst  (ms)")
            medians = []
            for name, paths in PAGES.items():
                client.cookies.set(cookies.SESSION, secrets[name])
                medians += [measure(client, name, path.format(**ids), options.times) for path in paths]
    if over := sum(median >= BAR_MS for median in medians):
        sys.exit(f"{over} of {len(medians)} pages took {BAR_MS} ms or more.")
    print(f"All {len(medians)} medians are under {BAR_MS} ms.")


if __name__ == "__main__":
    main()
