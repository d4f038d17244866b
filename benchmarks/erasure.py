"""Times `pawl erase` on a large SQLite journal, while a server goes on running and stopping runs.

    python -m benchmarks.erasure [--runs 102000] [--folder DIR]

The journal is that of `benchmarks.console`, with about ten events for each run. A person is planted in 20 new runs
and erased, first by the command and then through the route. It exits with 1 if a search takes over a minute.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2

from benchmarks.console.__main__ import prepare
from pawl import Client
from tests.support.bench import Bench
from tests.support.model_server import ModelServer, say
from tests.support.processes import PAWL, Served
from tests.support.tool_server import ToolServer

BAR_SECONDS = 60
VALUES = ["Quilla Zorvath", "虢翾", "+49 171 2345678", "qz@corp.test", "Wombatweg 5, 10115 Berlin"]
TASKS = ["Write to qz@corp.test.", "File invoice_quilla_zorvath.pdf."] * 10


def measure(name: str, client: Client, erase: Callable[[], object]) -> float:
    """Time an erasure, and the runs and stops that are made one after another while it lasts."""
    runs, stops = [], []
    with ThreadPoolExecutor(1) as pool:
        began = time.perf_counter()
        job = pool.submit(lambda: (erase(), time.perf_counter() - began)[1])
        while not job.done():
            start = time.perf_counter()
            client.wait(client.start_run("support", "Where is order 7?").id)
            runs.append(time.perf_counter() - start)
            start = time.perf_counter()
            switch = client.set_switch("agent", "kill", "A benchmark.", target="archive")
            stops.append(time.perf_counter() - start)
            client.lift_switch(switch.id)
            time.sleep(0.2)
    print(
        f"{name:<18} {job.result():5.1f} s. Meanwhile {len(runs)} runs, the slowest {max(runs):.2f} s, "
        f"and as many kill switches, the slowest {max(stops):.2f} s"
    )
    return job.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=102_000)
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    root = options.folder or Path(tempfile.gettempdir(), f"pawl-console-benchmark-{options.runs}")
    with ModelServer() as model, ToolServer() as service:
        model.respond = lambda _: say("Done.")
        bench = Bench(root, model, service)
        prepare(bench, options.runs)
        key = bench.key("ada", "admin").key
        bench.stop()
        with Served(bench.root) as server:
            client = server.client(key)

            def by_command(*more: str) -> None:
                values = [f"--value={value}" for value in VALUES]
                subprocess.run([PAWL, "erase", *values, *more], cwd=bench.root, capture_output=True, check=True)

            def by_route() -> None:
                body, headers = {"values": VALUES, "reason": "A benchmark."}, {"Authorization": f"Bearer {key}"}
                with httpx2.Client(base_url=server.url, headers=headers, timeout=None, trust_env=False) as http:
                    answer = http.post("/v1/erasures", json=body)
                assert answer.json()["complete"], answer.text
                print(f"{answer.json()['events_searched']:,} events")

            search = measure("Search, command", client, lambda: by_command("--dry-run"))
            for name, erase in (("command", lambda: by_command("--reason=A benchmark.", "--yes")), ("route", by_route)):
                for task in TASKS:
                    client.wait(client.start_run("support", task).id)
                measure(f"Erasure, {name}", client, erase)
    sys.exit(search > BAR_SECONDS)


if __name__ == "__main__":
    main()
