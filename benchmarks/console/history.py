"""A month of made-up work, written through the real journal: chained, projected and sealed."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

from pawl.audit.definitions import store_definitions
from pawl.audit.journal import RunLog
from pawl.domain import events as e
from pawl.domain.models import ProposedCall, Turn
from pawl.domain.tools import Effect, Outcome
from pawl.domain.users import KERNEL, User
from pawl.domain.values import JsonObject, new_id, utc_now
from pawl.features.audit import sealing
from pawl.storage.database import Transaction
from pawl.workspace.model import Snapshot
from tests.support.bench import Bench, schema

SPAN = timedelta(days=28, hours=22)
"""All of it stays inside the overview's 30 days for a day after it was built."""
RUNS_AT_ONCE = 200
WAITING = 400
"""How many of the newest runs may be left waiting for a person."""
RARE = 5
"""How many of the oldest runs have a user, an agent, a tool and a type of event that no others have."""

_OFFERS = Snapshot.of("offers", [])
_YEAR = 365 * 86_400


def define(bench: Bench) -> None:
    bench.settings |= {"timezone": "Asia/Shanghai", "audit": {"witnesses": ["witness"]}}
    bench.add_tool("close_account", "write", schema(order="integer"))
    for name in ("billing", "archive"):
        bench.files[f"agents/{name}.yaml"] = bench.agent | {"name": name}


class History:
    def __init__(self, bench: Bench, runs: int) -> None:
        self._system, self._runs = bench.system, runs
        self._random = random.Random(0)
        self._users = [bench.user("ann"), *(bench.user(f"clerk{number}") for number in range(40))]
        self._rare_user, self._approver = bench.user("rita"), bench.user("bo", "approver")
        self._end = utc_now()
        self._now = self._end - SPAN

    def write(self) -> None:
        system, clock = self._system, self._system.journal.clock
        system.database.write(lambda tx: store_definitions(tx, [*system.workspace.snapshots, _OFFERS]))
        system.journal.clock = lambda: self._now
        starts = self._starts()
        for first in range(0, self._runs, RUNS_AT_ONCE):
            system.database.write(partial(self._write_runs, list(enumerate(starts[first:][:RUNS_AT_ONCE], first))))
            sealing.seal(system)
        system.journal.clock = clock

    def _starts(self) -> list[datetime]:
        """Busier by day, and on weekdays."""
        hours = [self._end - timedelta(hours=ago + 1) for ago in range(SPAN // timedelta(hours=1))]
        weights = [(5 if 1 <= hour.hour < 11 else 1) * (3 if hour.weekday() < 5 else 1) for hour in hours]
        chosen = self._random.choices(hours, weights, k=self._runs)
        return sorted(hour + timedelta(minutes=self._random.uniform(0, 59)) for hour in chosen)

    def _write_runs(self, starts: list[tuple[int, datetime]], transaction: Transaction) -> None:
        journal, workspace = self._system.journal, self._system.workspace
        for number, self._now in starts:
            rare = number < RARE
            agent = "archive" if rare else self._random.choice(("support", "support", "billing"))
            busiest = self._random.random() < 0.5
            user = self._rare_user if rare else self._users[0] if busiest else self._random.choice(self._users)
            created = e.RunCreated(
                user=user,
                agent=agent,
                agent_version=workspace.agent_snapshots[agent].version,
                offers_version=_OFFERS.version,
                tools=tuple(workspace.tools),
                model="default",
                input=f"The customer says that order {number} arrived damaged. 请核实并处理退款。",
                today=f"{self._now:%A, %Y-%m-%d}",
            )
            log = journal.create_run(transaction, new_id("run"), created)
            for event in self._story(log, number):
                log.now = min(self._end, log.now + timedelta(seconds=self._random.uniform(0.01, 0.5)))
                log.append(event, self._actor(event, user))
            journal.save_run(transaction, log)

    def _actor(self, event: e.Event, user: User) -> str:
        if isinstance(event, e.ApprovalVoted):
            return self._approver.actor
        return user.actor if isinstance(event, e.RunGuided) else KERNEL

    def _story(self, log: RunLog, number: int) -> Iterator[e.Event]:
        chance, waits = self._random.random(), number >= self._runs - WAITING
        if number < RARE:
            yield e.RunGuided(by=self._rare_user.id, text="Check the balance first.")
            yield from self._propose("close_account", {"order": number}, "deny")
        elif chance < 0.15 or (waits and chance < 0.8):
            yield from self._propose("refund", {"amount": 101 + number % 900}, "approve")
            yield from self._ask(log, waits)
            if waits:
                return
        elif chance < 0.21:
            yield from self._propose("close_account", {"order": number}, "deny")
        else:
            yield from self._propose("lookup", {"order": number}, "allow")
            yield from self._send()
        ending = self._random.random()
        if ending < 0.01:
            yield e.RunEnded(status="killed", reason="killed", by="olga", detail="Started by mistake.")
        elif ending < 0.06:
            yield e.RunEnded(status="failed", reason="token_limit")
        else:
            yield e.StepObserved(step=2, model="default", calls=("call00001",))
            yield e.StepThought(step=2, turn=self._turn(answer="It is dealt with."), seconds=0.4)
            yield e.RunEnded(status="succeeded", reason="answered", output="It is dealt with.")

    def _turn(self, answer: str | None = None, calls: tuple[ProposedCall, ...] = ()) -> Turn:
        read, written = self._random.randrange(600, 2400), self._random.randrange(30, 200)
        thought = "The order comes first, and then what the policy on refunds says."
        return Turn(thought=thought, answer=answer, calls=calls, input_tokens=read, output_tokens=written)

    def _propose(self, tool: str, arguments: JsonObject, decision: e.Decision) -> Iterator[e.Event]:
        workspace = self._system.workspace
        turn = self._turn(calls=(ProposedCall(tool=tool, arguments=arguments),))
        yield e.StepObserved(step=1, model="default")
        yield e.StepThought(step=1, turn=turn, calls=("call00001",), seconds=0.4)
        yield e.CallDecided(
            call="call00001",
            tool=tool,
            decision=decision,
            reason="No rule allows it." if decision == "deny" else "",
            rules={"allow": ("reads",), "approve": ("large",), "deny": ()}[decision],
            policy_version=workspace.policy_snapshot.version,
            tool_version=workspace.tool_snapshots[tool].version,
        )

    def _ask(self, log: RunLog, waits: bool) -> Iterator[e.Event]:
        approval, expiry = new_id("apr"), log.now + timedelta(seconds=_YEAR)
        need = e.Requirement(rule="large", role="approver", count=1, window=_YEAR, expires_at=expiry)
        version = self._system.workspace.tool_snapshots["refund"].version
        yield e.ApprovalRequested(
            approval=approval, call="call00001", revision=1, tool_version=version, requirements=(need,), reason=""
        )
        if waits:
            return
        log.now += timedelta(seconds=self._random.lognormvariate(5.5, 1.1))
        chance = self._random.random()
        if chance < 0.03:
            yield e.ApprovalClosed(approval=approval, status="expired", reason="Nobody approved it in time.")
            return
        vote = partial(e.ApprovalVoted, approval=approval, revision=1, by=self._approver.id, roles=("approver",))
        yield vote(decision="reject" if chance < 0.1 else "approve")
        yield e.ApprovalClosed(approval=approval, status="rejected" if chance < 0.1 else "approved")
        if chance >= 0.1:
            yield from self._send(approval)

    def _send(self, approval: str | None = None) -> Iterator[e.Event]:
        call, outcome = "call00001", Outcome(status="ok", result={"state": "delivered", "note": "signed for " * 20})
        effect: Effect = "write" if approval else "read"
        yield e.CallStarted(call=call, attempt=1, effect=effect, repeatable=not approval, timeout=10, approval=approval)
        yield e.CallFinished(call=call, attempt=1, outcome=outcome, seconds=0.1)
        yield e.CallEvaluated(call=call, verdict="unchecked")
