"""How fast policy decides: one call among 1,000 rules, a replay, and counting a new total.

python -m benchmarks.policy [--runs 4000] [--postgres]
"""

import argparse
import json
import random
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from pawl.audit.journal import read_entries, replay
from pawl.domain import events as e
from pawl.domain.models import ProposedCall, Turn
from pawl.domain.tools import Outcome
from pawl.domain.values import JsonObject, new_id, utc_now
from pawl.features.policy.reevaluate import RecordedContext
from pawl.features.policy.replay import replay_policy
from pawl.features.totals.recount import Recount
from pawl.kernel.facts import CallFacts
from pawl.policies.policy import Policy
from pawl.runtime.transaction import RunTransaction
from pawl.storage.database import Transaction
from pawl.workspace.rules import Rule
from tests.support.bench import Bench, schema
from tests.support.postgres import shared_postgres

RUNS_AT_ONCE = 100
SAMPLES = 5000

_PLAIN = ["args.amount <= 100", "args.amount > 100", "args.amount > 5000", "'intern' in user.roles", "args.amount < 0"]
_DEMANDING = ["trusted(args.to)", "run.tainted && args.amount > 500", "now.getHours() < 0", *_PLAIN[:2]]
_MORE = [
    {"id": "strangers", "tools": ["mail"], "when": "run.tainted && !trusted(args.to)", "decision": "approve"},
    {
        "id": "daily",
        "tools": ["refund"],
        "decision": "deny",
        "total": {"sum": "args.amount", "per": "user", "within": "24h", "above": 500},
    },
]


class History:
    """Runs of three calls, each with a masked address, through the real gateway and gate. No model or tool is asked."""

    def __init__(self, bench: Bench, runs: int) -> None:
        self._system, self._runs, self._random = bench.system, runs, random.Random(0)
        self._users = [bench.user(f"clerk{number}") for number in range(20)]
        self._kernel = bench.system.kernel
        self._now = utc_now() - timedelta(days=28)
        self.last = ""

    def write(self) -> None:
        clock, self._system.journal.clock = self._system.journal.clock, lambda: self._now
        for first in range(0, self._runs, RUNS_AT_ONCE):
            self._system.database.write(partial(self._write, range(first, min(first + RUNS_AT_ONCE, self._runs))))
        self._system.journal.clock = clock

    def _write(self, numbers: range, transaction: Transaction) -> None:
        for number in numbers:
            self._now += timedelta(days=28) / self._runs
            self.last = new_id("run")
            created = e.RunCreated(
                user=self._random.choice(self._users),
                agent="support",
                agent_version=self._system.workspace.agent_snapshots["support"].version,
                offers_version="",
                tools=tuple(self._system.workspace.tools),
                model="default",
                input=f"Order {number} arrived damaged. Refund it, and tell customer{number}@example.com.",
                trusted_input=True,
                today="",
            )
            self._system.recorder.create(transaction, self.last, created, partial(self._play, number))

    def _play(self, number: int, tx: RunTransaction) -> None:
        refund = {"amount": self._random.randrange(1, 100), "to": "[EMAIL_1]"}
        plan = [("lookup", {"order": number}), ("mail", {"to": "[EMAIL_1]"}), ("refund", refund)]
        for step, (tool, arguments) in enumerate(plan, 1):
            for event in self._call(tx, step, tool, arguments):
                tx.log.append(event, "kernel")
        tx.log.append(e.StepObserved(step=4, model="default"), "kernel")
        tx.log.append(e.StepThought(step=4, turn=Turn(answer="It is dealt with."), seconds=0.4), "kernel")
        tx.log.append(e.RunEnded(status="succeeded", reason="answered", output="It is dealt with."), "kernel")

    def _call(self, tx: RunTransaction, step: int, tool: str, arguments: JsonObject) -> Iterator[e.Event]:
        [call] = tx.run.next_call_ids(1)
        turn = Turn(thought="The order comes first.", calls=(ProposedCall(tool=tool, arguments=arguments),))
        yield e.StepObserved(step=step, model="default")
        yield e.StepThought(step=step, turn=turn, calls=(call,), seconds=0.4)
        self._kernel.gate.admit(tx, self._system.workspace.agents["support"], tx.run.calls[call])
        result = {"state": "delivered", "note": "signed for " * 20}
        yield e.CallFinished(call=call, attempt=1, outcome=Outcome(status="ok", result=result), seconds=0.1)
        yield e.CallEvaluated(call=call, verdict="unchecked")


def time_one_decision(bench: Bench, run_id: str, label: str, conditions: list[str]) -> None:
    """Each time with new facts, as at the gate, so that nothing about the call is cached."""
    others = [Rule(id=f"other{n}", tools=(f"tool{n}",), when=f"args.n > {n}", decision="deny") for n in range(995)]
    five = [Rule(id=f"rule{n}", tools=("refund",), when=when, decision="allow") for n, when in enumerate(conditions)]
    policy, tool, seconds = Policy([*others, *five], ""), bench.system.workspace.tools["refund"], []
    with bench.system.database.read() as connection:
        run, values = (
            replay(read_entries(connection, run_id)),
            RecordedContext(bench.system, connection).values([run_id])[run_id],
        )
    call, now = run.calls["call00003"], utc_now()
    for _ in range(SAMPLES):
        start = time.perf_counter()
        ruling = policy.judge(
            CallFacts(run, call, tool, call.arguments, run.user, values.kept, now, lambda _: Decimal(0))
        )
        seconds.append(time.perf_counter() - start)
    assert (ruling.decision, len(ruling.results)) == ("allow", 5)
    median, slow = statistics.median(seconds), statistics.quantiles(seconds, n=100)[-1]
    print(f"One decision, {label}: median {median * 1000:.3f} ms, p99 {slow * 1000:.3f} ms")


def time_replay(bench: Bench, label: str, rules: list[JsonObject]) -> None:
    once, walls, cpus = partial(replay_policy, bench.system, bench.admin, json.dumps(rules)), [], []
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        report = once()
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    tracemalloc.start()
    once()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    by_clock, by_cpu = (report.calls / statistics.median(each) for each in (walls, cpus))
    print(f"Replay, {label}: {report.calls:,} calls, {report.changed:,} changed")
    print(f"  {by_clock:,.0f} a second by the clock, {by_cpu:,.0f} by CPU time; peak {peak / 2**20:.1f} MiB")


def time_recount(bench: Bench) -> None:
    """Add a total whose window holds every refund. Only storing it keeps other calls waiting."""
    total = {"sum": "args.amount", "within": "30d", "above": 10**9}
    rule, system = Rule(id="monthly", tools=("refund",), decision="deny", total=total), bench.system
    began = time.perf_counter()
    with system.database.read() as connection:
        recount = Recount(system, connection, [rule], system.workspace)
    counted = time.perf_counter()
    system.database.write(recount.apply)
    stored = time.perf_counter()
    print(f"Counting a new total: {counted - began:.2f} s to read the runs, {stored - counted:.2f} s to store it")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4000)
    parser.add_argument("--postgres", action="store_true")
    options, nowhere = parser.parse_args(), SimpleNamespace(url="http://127.0.0.1:1")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), nowhere, nowhere, shared_postgres().new_database() if options.postgres else None)
        bench.add_tool("mail", "send", schema(to="string"), reveal=["to"])
        bench.tools["refund"]["reveal"] = ["to"]
        bench.rules.append({"id": "mail", "tools": ["mail"], "decision": "allow"})
        history = History(bench, options.runs)
        history.write()
        time_one_decision(bench, history.last, "on arguments and roles", _PLAIN)
        time_one_decision(bench, history.last, "with trusted(), run and now", _DEMANDING)
        time_replay(bench, "rules on arguments", bench.rules)
        time_replay(bench, "with provenance and a total", [*bench.rules, *_MORE])
        time_recount(bench)
        bench.stop()


if __name__ == "__main__":
    main()
