"""Counting against one limit: runs and tokens in the database, and requests in memory unless a cluster shares them."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

import sqlalchemy as sa

from pawl.audit.run_store import RunQuery
from pawl.audit.statistics import use_by_start
from pawl.domain.run import UNFINISHED
from pawl.domain.values import stamp
from pawl.gateway import tables
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.workspace.sections.quotas import Measure, Per

POLL_SECONDS = 5.0
"""Nobody knows when a run will end, so this is only when to ask again."""

_SLICES = 60
"""Use is kept in this many rows to a window, so it may count for a sixtieth longer, and never for less."""
_SWEEP_SECONDS = 60

_usage = tables.usage.c

Slice: TypeAlias = tuple[str, int]
"""The moment until which an amount counts, and that amount."""


@dataclass(frozen=True)
class Limit:
    """One measure of one user, agent or tenant."""

    tenant: str
    per: Per
    name: str
    subject: str
    """The name or, for a user, the actor."""
    measure: Measure
    amount: int
    seconds: float = 0

    @property
    def meter(self) -> str:
        return f"{self.tenant} {self.per} {self.subject} {self.measure} {self.seconds:.0f}"


@dataclass(frozen=True)
class Reading:
    limit: Limit
    used: int
    wait: float = 0
    """Seconds until there is room, if nothing more is used."""

    @property
    def is_full(self) -> bool:
        return self.used >= self.limit.amount


def read(connection: sa.Connection, limit: Limit, now: datetime, missed: Sequence[Slice] = ()) -> Reading:
    """Read a limit's use. `missed` is what `find_missed` gave for it."""
    if limit.measure == "concurrent_runs":
        return Reading(limit, replace(_runs_of(limit), statuses=UNFINISHED).count(connection), POLL_SECONDS)
    start = stamp(now)
    slices = sorted([*_slices(connection, limit, now), *(each for each in missed if each[0] > start)])
    used = left = sum(amount for _, amount in slices)
    free_at = now
    for until, amount in slices:
        if left >= limit.amount:
            left, free_at = left - amount, datetime.fromisoformat(until)
    return Reading(limit, used, (free_at - now).total_seconds())


def find_missed(connection: sa.Connection, limit: Limit, now: datetime) -> list[Slice]:
    """Find the use within a limit's window that its meter lacks, because its quota is new or had another window.

    It is taken from the runs that began within the window, and assigned to the newest of them.
    """
    if limit.measure not in ("runs", "tokens"):
        return []
    window = timedelta(seconds=limit.seconds)
    is_short = limit.seconds <= 3600
    rounding = timedelta(seconds=1) if is_short else timedelta(minutes=1)
    runs = replace(_runs_of(limit), created_after=stamp(now - window))
    recorded = use_by_start(connection, runs, limit.measure, "second" if is_short else "minute")
    lacking = sum(amount for _, amount in recorded) - sum(amount for _, amount in _slices(connection, limit, now))
    missed = []
    for moment, amount in recorded:
        if (part := min(amount, lacking)) > 0:
            missed.append((stamp(datetime.fromisoformat(moment).replace(tzinfo=UTC) + rounding + window), part))
            lacking -= part
    return missed


def _slices(connection: sa.Connection, limit: Limit, now: datetime) -> list[Slice]:
    counting = sa.select(_usage.until, _usage.amount).where(_usage.meter == limit.meter, _usage.until > stamp(now))
    return [(until, amount) for until, amount in connection.execute(counting)]


def _runs_of(limit: Limit) -> RunQuery:
    actor = limit.subject if limit.per == "user" else None
    agent = limit.subject if limit.per == "agent" else None
    return RunQuery(limit.tenant, actor=actor, agent=agent)


def lock(transaction: Transaction, limits: Sequence[Limit]) -> None:
    for meter in sorted(limit.meter for limit in limits):
        transaction.lock(locks.QUOTA, meter)


def add(transaction: Transaction, limit: Limit, amount: int, now: datetime) -> None:
    """The caller holds the limit's lock."""
    connection, width = transaction.connection, limit.seconds / _SLICES
    until = stamp(datetime.fromtimestamp(math.ceil(now.timestamp() / width) * width + limit.seconds, UTC))
    raised = sa.update(tables.usage).filter_by(meter=limit.meter, until=until).values(amount=_usage.amount + amount)
    if not connection.execute(raised).rowcount:
        connection.execute(sa.delete(tables.usage).where(_usage.meter == limit.meter, _usage.until <= stamp(now)))
        connection.execute(sa.insert(tables.usage).values(meter=limit.meter, until=until, amount=amount))


@contextmanager
def keeping_use(connection: sa.Connection) -> Iterator[None]:
    """Keep what has been counted while the block replaces the database's rows with a backup's."""
    before = connection.execute(sa.select(_usage.meter, _usage.until, _usage.amount)).all()
    yield
    amounts: dict[tuple[str, str], int] = {}
    for meter, until, amount in (*before, *connection.execute(sa.select(_usage.meter, _usage.until, _usage.amount))):
        amounts[meter, until] = max(amount, amounts.get((meter, until), 0))
    connection.execute(sa.delete(tables.usage))
    if rows := [{"meter": meter, "until": until, "amount": amount} for (meter, until), amount in amounts.items()]:
        connection.execute(sa.insert(tables.usage), rows)


class Requests:
    """This process's recent requests. A commit for each would cost more than most of them do."""

    def __init__(self) -> None:
        self._counting: dict[str, deque[float]] = defaultdict(deque)
        """For each meter, the moments at which its requests stop counting."""
        self._swept_at = 0.0
        self._lock = threading.Lock()

    def take(self, limits: Sequence[Limit], now: float) -> list[Reading]:
        """Count a request against all of `limits`, or else against none and return the full ones."""
        with self._lock:
            if abs(now - self._swept_at) > _SWEEP_SECONDS:
                self._swept_at = now
                for meter in [meter for meter, ends in self._counting.items() if not ends or ends[-1] <= now]:
                    del self._counting[meter]
            full = [reading for limit in limits if (reading := self._read(limit, now)).is_full]
            for limit in () if full else limits:
                self._counting[limit.meter].append(now + limit.seconds)
            return full

    def read(self, limit: Limit, now: float) -> Reading:
        with self._lock:
            return self._read(limit, now)

    def _read(self, limit: Limit, now: float) -> Reading:
        ends = self._counting[limit.meter]
        while ends and ends[0] <= now:
            ends.popleft()
        return Reading(limit, len(ends), ends[0] - now if ends else 0)
