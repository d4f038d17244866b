"""Whether a real server's memory stays flat under a steady mix of tools, masked values, approvals, streams and chat."""

import argparse
import itertools
import os
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import httpx2

from benchmarks import usage
from pawl import Client
from tests.support import model_server, tool_server
from tests.support.bench import Bench
from tests.support.processes import Served

BAR_MB_A_MINUTE = 0.5
WARM_UP = 0.3
"""The share of the time that is left out of the slope."""
_MAX_BEHIND_SECONDS = 15


class Sample(NamedTuple):
    minute: float
    mb: float


def address(number: int) -> str:
    return f"customer{number}@example.com"


def think(request: model_server.Body) -> model_server.Reply:
    """Look the order up, refund it to the customer's masked address, and answer."""
    task = next(message["content"] for message in request["messages"] if message["role"] == "user")
    order, amount, token = re.search(r"order (\d+) by (\d+) to (\S+)", task).groups()
    turns = [
        model_server.call("lookup", order=int(order)),
        model_server.call("refund", amount=int(amount), to=token),
        model_server.say(f"Order {order} is refunded to {token}. " + "Thank you for your patience. " * 10),
    ]
    time.sleep(0.05)
    return turns[sum(message["role"] == "assistant" for message in request["messages"])]


def look_up(request: tool_server.Request) -> tool_server.Reply:
    order = request.body["order"]
    return tool_server.reply({"order": order, "phone": f"+86 138{order:08}", "note": f"parcel {order} signed " * 40})


class Customers:
    """Each visit is one run, whose text, address and telephone number no other has. It returns how the run ended."""

    def __init__(self, server: Served, stack: ExitStack, keys: dict[str, str]) -> None:
        self._clients: dict[str, Client] = {name: stack.enter_context(server.client(key)) for name, key in keys.items()}
        headers = {"Authorization": f"Bearer {keys['ann']}"}
        self._http = stack.enter_context(httpx2.Client(base_url=server.url, headers=headers, trust_env=False))
        self._http.timeout = 60
        self._ann, self._bo, self._olga = (self._clients[name] for name in ("ann", "bo", "olga"))
        self.mix = [
            *[(self.poll, "succeeded"), (self.follow, "succeeded"), (self.approve, "succeeded")] * 2,
            (self.chat, "succeeded"),
            (self.stream_chat, "succeeded"),
            (self.walk_away, "succeeded"),
            (self.kill, "killed"),
        ]

    def poll(self, number: int) -> str:
        run = self._start(number)
        time.sleep(0.3)
        return self._ann.wait(run).status

    def follow(self, number: int) -> str:
        *_, last = self._ann.events(self._start(number))
        return last.payload["status"]

    def approve(self, number: int) -> str:
        run = self._start_and_wait_for_approval(number)
        [approval] = self._bo.approvals(run_id=run)
        self._bo.decide(approval.id, "approve")
        time.sleep(0.2)
        return self._ann.wait(run, for_people=True).status

    def kill(self, number: int) -> str:
        return self._olga.kill(self._start_and_wait_for_approval(number)).status

    def walk_away(self, number: int) -> str:
        """From a stream, in the middle of it."""
        run = self._start(number)
        with self._http.sse(f"/v1/runs/{run}/events") as source:
            next(iter(source))
        time.sleep(0.3)
        return self._ann.wait(run).status

    def chat(self, number: int) -> str:
        return self._chat(number, stream=False).json()["pawl"]["status"]

    def stream_chat(self, number: int) -> str:
        return re.findall(r'"status": ?"(\w+)"', self._chat(number, stream=True).text)[-1]

    def _chat(self, number: int, stream: bool) -> httpx2.Response:
        body = {"model": "support", "messages": [{"role": "user", "content": _task(number, 50)}], "stream": stream}
        return self._http.post("/v1/chat/completions", json=body).raise_for_status()

    def _start(self, number: int, amount: int = 50) -> str:
        return self._ann.start_run("support", _task(number, amount), idempotency_key=f"visit-{number}").id

    def _start_and_wait_for_approval(self, number: int) -> str:
        run = self._start(number, 500)
        time.sleep(0.2)
        assert self._ann.wait(run).status == "waiting_approval"
        return run


def _task(number: int, amount: int) -> str:
    return f"Refund order {number} by {amount} to {address(number)} today."


def soak(server: Served, customers: Customers, minutes: float, rate: float) -> tuple[list[Sample], Counter[str]]:
    """Visits begin on time, however long earlier ones take. Returns the samples, and what went wrong."""
    pid, samples, began = server.process.pid, [], time.monotonic()
    visits: list[tuple[Future[str], str]] = []
    print("minute      MB  threads  files  core  load")
    cpu = usage.cpu_seconds(pid)
    with ThreadPoolExecutor(64) as pool:
        for number, (visit, ending) in zip(range(round(minutes * 60 * rate) + 1), itertools.cycle(customers.mix)):
            time.sleep(max(0, began + number / rate - time.monotonic()))
            visits.append((pool.submit(visit, number), ending))
            samples.append(Sample(number / rate / 60, usage.resident_mb(pid)))
            if number % round(60 * rate) == 0:
                before, cpu = cpu, usage.cpu_seconds(pid)
                held = f"{samples[-1].mb:7.1f} {usage.threads(pid):8} {usage.open_files(pid):6}"
                print(
                    f"{samples[-1].minute:6.0f} {held} {(cpu - before) / 60:5.0%} {os.getloadavg()[0]:5.1f}", flush=True
                )
    if (behind := time.monotonic() - began - minutes * 60) > _MAX_BEHIND_SECONDS:
        sys.exit(f"The last run ended {behind:.0f} s late, so the load was not steady. Give a lower --rate.")
    endings = ((repr(visit.exception()) if visit.exception() else visit.result(), due) for visit, due in visits)
    return samples, Counter(ending for ending, due in endings if ending != due)


def measure(root: Path, database: str | None, minutes: float, rate: float) -> bool:
    with ExitStack() as stack:
        model, tools = stack.enter_context(model_server.ModelServer()), stack.enter_context(tool_server.ToolServer())
        model.respond = think
        tools.on("/lookup", look_up)
        bench = Bench(root, model, tools, database)
        bench.tools["refund"]["reveal"] = ["to"]
        roles = {"ann": "user", "bo": "approver", "olga": "operator"}
        keys = {name: bench.key(name, role).key for name, role in roles.items()}
        bench.stop()
        server = stack.enter_context(Served(root))
        samples, wrong = soak(server, Customers(server, stack, keys), minutes, rate)
    assert address(0) not in str(model.requests), "an address was not masked"
    assert address(0) in str(bench.sent("refund")), "an address was not restored"
    warm = [sample for sample in samples if sample.minute >= minutes * WARM_UP]
    slope = statistics.linear_regression(*zip(*warm, strict=True)).slope
    print(f"{len(samples):,} runs, {len(model.requests):,} steps, {wrong.total()} runs that did not end as they should")
    for ending, count in wrong.most_common(5):
        print(f"{count:8}  {ending}")
    print(
        f"From minute {warm[0].minute:g}: {warm[0].mb:.1f} to {warm[-1].mb:.1f} MB, a slope of {slope:+.2f} MB a minute"
    )
    return slope < BAR_MB_A_MINUTE and not wrong


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rate", type=float, default=5, help="runs a second")
    parser.add_argument("--postgres", action="store_true", help="use a throwaway PostgreSQL server, not SQLite")
    options = parser.parse_args()
    with ExitStack() as stack:
        root, database = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if options.postgres:
            from tests.support.postgres import Postgres

            database = stack.enter_context(Postgres()).new_database()
        print(f"{'PostgreSQL' if database else 'SQLite'}, {os.cpu_count()} cores, {options.rate:g} runs a second")
        met = measure(root, database, options.minutes, options.rate)
    print(f"The bar of under {BAR_MB_A_MINUTE} MB a minute, with no run amiss, is {'met' if met else 'missed'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
