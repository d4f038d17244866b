"""What Pawl adds to each step when many runs wait on a model that takes a second, over real HTTP."""

import argparse
import asyncio
import json
import math
import os
import re
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

from pawl import Client
from tests.support.bench import Bench
from tests.support.model_server import call
from tests.support.processes import Served

RUNS = 500
BAR_MS = 50
MODEL_SECONDS = 1.0
_SETTLING_SECONDS = 5
_PATIENCE = 300
_BUILD = Path(__file__).parents[1] / "build"
"""For the database, because the folder for temporary files may be in memory."""


class Peers:
    """The model and the tool in one. The tool answers at once, and the model never finishes a task."""

    def __init__(self) -> None:
        self.added: list[float] = []
        """From each reply of the model to its next request from that run: two commits, the gate and the call."""
        self.replied: dict[str, float] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.CancelledError, EOFError, ConnectionError):  # when it is over
            await self._answer(reader, writer)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        body = json.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
        if "messages" in body:
            task, asked = body["messages"][1]["content"], time.perf_counter()
            if task in self.replied:
                self.added.append(asked - self.replied[task])
            await asyncio.sleep(MODEL_SECONDS)
            kind, reply = "text/event-stream", "".join(call("note", text=f"Step {len(body['messages'])}").parts)
            self.replied[task] = asked + MODEL_SECONDS
        else:
            kind, reply = "application/json", '{"noted": true}'
        fields = f"Content-Type: {kind}\r\nContent-Length: {len(reply)}\r\nConnection: close"
        writer.write(f"HTTP/1.1 200 OK\r\n{fields}\r\n\r\n{reply}".encode())


async def measure(root: Path, runs: int, seconds: float) -> bool:
    peers = Peers()
    async with await asyncio.start_server(peers.serve, "127.0.0.1", 0, backlog=2048) as listener:
        address = SimpleNamespace(url=f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}")
        bench = Bench(root, address, address)
        bench.agent["limits"] = {"max_steps": 1000, "max_tokens": 10**9}
        bench.settings["max_active_runs"] = 2 * runs
        key = bench.key("ann")
        bench.stop()
        with await asyncio.to_thread(Served, root) as server, server.client(key) as client:
            await _start(client, runs)
            async with asyncio.timeout(_PATIENCE):
                while len(peers.replied) < runs:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
            await asyncio.sleep(_SETTLING_SECONDS)
            peers.added, cpu, began = [], _cpu_seconds(server.process.pid), time.perf_counter()
            await asyncio.sleep(seconds)
            added, cpu = sorted(peers.added), _cpu_seconds(server.process.pid) - cpu
            # A run that has failed or is starved adds no step to the count, and would make the rest look quicker.
            idle = sum(replied < began for replied in peers.replied.values())
        await asyncio.sleep(2 * MODEL_SECONDS)  # for the connections that were accepted last to be answered
    p50, p99 = (1000 * added[math.ceil(len(added) * share) - 1] for share in (0.5, 0.99))
    rates = f"{len(added) / seconds:4.0f} steps/s  {1000 * cpu / len(added):.1f} ms of CPU a step"
    print(f"{runs:4} runs  p50 {p50:5.0f} ms  p99 {p99:5.0f} ms  {rates}" + f"  {idle} made no step" * bool(idle))
    return p99 < BAR_MS and not idle


async def _start(client: Client, runs: int) -> None:
    """Spread over the model's second, as real callers are, so that the replies do not all come together."""
    began = time.perf_counter()

    async def start(number: int) -> None:
        await asyncio.sleep(began + number * _SETTLING_SECONDS / (runs + 1) - time.perf_counter())
        await asyncio.to_thread(client.start_run, "support", f"Task {number}")

    await asyncio.gather(*map(start, range(runs)))


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.crowd", description=__doc__)
    parser.add_argument("runs", type=int, nargs="*", default=[25, 50, 100, 200, RUNS])
    parser.add_argument("--seconds", type=float, default=15)
    options, met = parser.parse_args(), {}
    print(f"SQLite, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} before")
    _BUILD.mkdir(exist_ok=True)
    for runs in options.runs:
        with tempfile.TemporaryDirectory(dir=_BUILD) as root:
            met[runs] = asyncio.run(measure(Path(root), runs, options.seconds))
    if RUNS in met:
        print(f"The bar of {BAR_MS} ms at p99 with {RUNS} runs is {'met' if met[RUNS] else 'missed'}.")
    return 0 if met.get(RUNS, True) else 1


if __name__ == "__main__":
    sys.exit(main())
