"""Quotas: limits on requests, new runs, concurrent runs and model tokens, and the counting against them.

Runs and tokens are counted in the database. Requests are counted in memory, unless a cluster shares them.
"""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TypeAlias

import sqlalchemy as sa

from pawl.audit.run_store import RunQuery
from pawl.audit.statistics import use_by_start
from pawl.domain.errors import OverQuota
from pawl.domain.run import UNFINISHED, Run
from pawl.domain.users import User
from pawl.domain.values import stamp
from pawl.gateway import tables
from pawl.storage import locks
from pawl.storage.cluster_state import is_shared
from pawl.storage.database import Database, Transaction
from pawl.workspace.fields import BrokenSection
from pawl.workspace.sections.quotas import MEASURES, Measure, Per, Quota, Rate

POLL_SECONDS = 5.0
"""The Retry-After, in seconds, for a caller who is over the limit on unfinished runs. The true wait is unknown."""

_SLICES = 60
"""How many time buckets a quota's window has. Usage may so stay counted a sixtieth of the window too long."""
_SWEEP_SECONDS = 60

_usage = tables.usage.c

Slice: TypeAlias = tuple[str, int]
"""An amount of quota usage, with the time at which it stops counting."""
DEFAULT_REQUESTS = Rate(30_000, 60)
"""Each user's request rate unless a quota sets another. It only stops a runaway loop."""
_NOUNS = {"requests": "requests", "runs": "new runs", "concurrent_runs": "unfinished runs", "tokens": "tokens"}


@dataclass(frozen=True)
class Limit:
    """A cap on one measure, such as tokens in an hour, for one user, agent or tenant."""

    tenant: str
    per: Per
    name: str
    subject: str
    """Whom the quota limits: the name of an agent or a tenant, or a user's opaque id."""
    measure: Measure
    amount: int
    seconds: float = 0

    @property
    def meter(self) -> str:
        """The key under which usage against this quota is counted, in memory or in the usage table."""
        return f"{self.tenant} {self.per} {self.subject} {self.measure} {self.seconds:.0f}"


@dataclass(frozen=True)
class QuotaUse:
    """How much of a quota, such as tokens per hour, has been used."""

    limit: Limit
    used: int
    wait: float = 0
    """Seconds until the limit allows another request, if nothing more is used meanwhile."""

    @property
    def is_full(self) -> bool:
        return self.used >= self.limit.amount


class Quotas:
    """Enforces the workspace's limits on requests, new runs, concurrent runs and model tokens.

    Lock order: quota locks come after the admission lock, and those for tokens also after the run's lock.
    """

    def __init__(self, quotas: Sequence[Quota] | BrokenSection, clock: Callable[[], datetime]) -> None:
        self._section = quotas
        self._clock = clock
        self._requests = _RecentRequests()
        self._missed: dict[str, list[Slice]] = {}
        """For each limit, the usage from before it was configured. It is read once: quotas change only at restart."""

    @cached_property
    def _quotas(self) -> dict[Measure, list[Quota]]:
        if isinstance(self._section, BrokenSection):
            raise self._section.error()
        return {measure: [quota for quota in self._section if getattr(quota, measure)] for measure in MEASURES}

    def admit_request(self, user: User, database: Database) -> None:
        """Count a request towards its user's and tenant's rate limits, or raise `OverQuota` instead. This blocks."""
        limits = self._limits_on(user, None, "requests")
        shared = [limit for limit in limits if database.is_shared and not _is_default(limit)]

        def count_here() -> None:
            if full := self._requests.take([each for each in limits if each not in shared], self._clock().timestamp()):
                raise _refusal(full)

        def count(transaction: Transaction) -> None:
            transaction.skip_fsync()  # a crash may forget a few
            _lock(transaction, shared)
            if full := self._full(transaction, shared):
                raise _refusal(full)
            count_here()
            for limit in shared:
                _add_use(transaction, limit, 1, self._clock())

        if shared:
            database.write(count)
        else:
            count_here()

    def admit_run(self, transaction: Transaction, user: User, agent: str) -> None:
        """Count a new run towards its user's, agent's and tenant's quotas as it is created, or raise `OverQuota`."""
        rates = self._limits_on(user, agent, "runs")
        exact = rates + self._limits_on(user, agent, "concurrent_runs")
        _lock(transaction, exact)
        if full := self._full(transaction, exact + self._limits_on(user, agent, "tokens")):
            raise _refusal(full)
        for limit in rates:
            _add_use(transaction, limit, 1, self._clock())

    def charge(self, transaction: Transaction, run: Run, tokens: int) -> None:
        """Count model tokens towards a run's token quotas, in the transaction that records the model's reply."""
        budgets = self._budgets(run) if tokens > 0 else []
        _lock(transaction, budgets)
        for limit in budgets:
            _add_use(transaction, limit, tokens, self._clock())

    def exhausted(self, transaction: Transaction, run: Run) -> str | None:
        """Return why a run may not ask its model again, or None if its token budgets have room."""
        full = self._full(transaction, self._budgets(run))
        return str(_refusal(full)) if full else None

    def limits(self, tenant: str, per: Per, name: str, subject: str, measure: Measure) -> list[Limit]:
        """List the limits on one user, agent or tenant: from the most specific quotas, the lowest per time window."""
        covering = [quota for quota in self._quotas[measure] if quota.per == per and quota.covers(tenant, name)]
        narrowest = max((quota.narrowness for quota in covering), default=None)
        values = [getattr(quota, measure) for quota in covering if quota.narrowness == narrowest]
        if (per, measure) == ("user", "requests"):
            values = values or [DEFAULT_REQUESTS]
        rates = sorted((value if isinstance(value, Rate) else Rate(value, 0) for value in values), reverse=True)
        limits = (Limit(tenant, per, name, subject, measure, *rate) for rate in rates)
        return list({limit.meter: limit for limit in limits}.values())

    def read(self, connection: sa.Connection, limit: Limit) -> QuotaUse:
        """Return how much of a quota is used, and how long to wait if it is used up."""
        if limit.measure == "requests" and (not is_shared(connection) or _is_default(limit)):
            return self._requests.read(limit, self._clock().timestamp())
        if limit.meter not in self._missed:
            self._missed[limit.meter] = _find_missed(connection, limit, self._clock())
        return _read_use(connection, limit, self._clock(), self._missed[limit.meter])

    def _budgets(self, run: Run) -> list[Limit]:
        """List the token quotas that a run counts towards. For a child run, they include its parent agents' quotas."""
        if not self._quotas["tokens"]:
            return []
        limits = (
            limit for agent in (*run.callers, run.created.agent) for limit in self._limits_on(run.user, agent, "tokens")
        )
        return list({limit.meter: limit for limit in limits}.values())

    def _limits_on(self, user: User, agent: str | None, measure: Measure) -> list[Limit]:
        if not self._quotas[measure] and measure != "requests":
            return []
        tenant = user.tenant
        return [
            *self.limits(tenant, "user", user.id, user.actor, measure),
            *(self.limits(tenant, "agent", agent, agent, measure) if agent else ()),
            *self.limits(tenant, "tenant", tenant, tenant, measure),
        ]

    def _full(self, transaction: Transaction, limits: Sequence[Limit]) -> list[QuotaUse]:
        return [reading for limit in limits if (reading := self.read(transaction.connection, limit)).is_full]


def _read_use(connection: sa.Connection, limit: Limit, now: datetime, missed: Sequence[Slice] = ()) -> QuotaUse:
    """Read a quota's current usage from the database, adding `missed`: usage from before the quota was configured."""
    if limit.measure == "concurrent_runs":
        return QuotaUse(limit, replace(_runs_of(limit), statuses=UNFINISHED).count(connection), POLL_SECONDS)
    start = stamp(now)
    slices = sorted([*_slices(connection, limit, now), *(each for each in missed if each[0] > start)])
    used = left = sum(amount for _, amount in slices)
    free_at = now
    for until, amount in slices:
        if left >= limit.amount:
            left, free_at = left - amount, datetime.fromisoformat(until)
    return QuotaUse(limit, used, (free_at - now).total_seconds())


def _find_missed(connection: sa.Connection, limit: Limit, now: datetime) -> list[Slice]:
    """Find usage within a limit's window that was never counted, because the quota is new or had another window.

    The amount comes from the runs that began within the window, and is dated to the newest of those runs.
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


def _lock(transaction: Transaction, limits: Sequence[Limit]) -> None:
    for meter in sorted(limit.meter for limit in limits):
        transaction.lock(locks.QUOTA, meter)


def _add_use(transaction: Transaction, limit: Limit, amount: int, now: datetime) -> None:
    """Add requests, runs or tokens to a quota's stored usage. The transaction must hold that quota's lock."""
    connection, width = transaction.connection, limit.seconds / _SLICES
    until = stamp(datetime.fromtimestamp(math.ceil(now.timestamp() / width) * width + limit.seconds, UTC))
    raised = sa.update(tables.usage).filter_by(meter=limit.meter, until=until).values(amount=_usage.amount + amount)
    if not connection.execute(raised).rowcount:
        connection.execute(sa.delete(tables.usage).where(_usage.meter == limit.meter, _usage.until <= stamp(now)))
        connection.execute(sa.insert(tables.usage).values(meter=limit.meter, until=until, amount=amount))


@contextmanager
def keeping_use(connection: sa.Connection) -> Iterator[None]:
    """Preserve quota usage while the `with` block restores a backup, so that a restore resets no quota."""
    before = connection.execute(sa.select(_usage.meter, _usage.until, _usage.amount)).all()
    yield
    amounts: dict[tuple[str, str], int] = {}
    for meter, until, amount in (*before, *connection.execute(sa.select(_usage.meter, _usage.until, _usage.amount))):
        amounts[meter, until] = max(amount, amounts.get((meter, until), 0))
    connection.execute(sa.delete(tables.usage))
    if rows := [{"meter": meter, "until": until, "amount": amount} for (meter, until), amount in amounts.items()]:
        connection.execute(sa.insert(tables.usage), rows)


class _RecentRequests:
    """Counts requests towards rate limits in memory, because a database commit would cost more than most requests."""

    def __init__(self) -> None:
        self._counting: dict[str, deque[float]] = defaultdict(deque)
        """For each rate limit, the times at which its recent requests leave the limit's time window."""
        self._swept_at = 0.0
        self._lock = threading.Lock()

    def take(self, limits: Sequence[Limit], now: float) -> list[QuotaUse]:
        """Count a request towards all these rate limits, unless any is used up. Return those that are used up."""
        with self._lock:
            if abs(now - self._swept_at) > _SWEEP_SECONDS:
                self._swept_at = now
                for meter in [meter for meter, ends in self._counting.items() if not ends or ends[-1] <= now]:
                    del self._counting[meter]
            full = [reading for limit in limits if (reading := self._read(limit, now)).is_full]
            for limit in () if full else limits:
                self._counting[limit.meter].append(now + limit.seconds)
            return full

    def read(self, limit: Limit, now: float) -> QuotaUse:
        with self._lock:
            return self._read(limit, now)

    def _read(self, limit: Limit, now: float) -> QuotaUse:
        ends = self._counting[limit.meter]
        while ends and ends[0] <= now:
            ends.popleft()
        return QuotaUse(limit, len(ends), ends[0] - now if ends else 0)


def _is_default(limit: Limit) -> bool:
    """Tell whether a limit is the default request rate, which each process counts in memory, even in a cluster."""
    return limit.per == "user" and (limit.amount, limit.seconds) == DEFAULT_REQUESTS


def window(seconds: float) -> str:
    """Write a number of seconds as pawl.yaml would, such as `1h`."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds % size == 0:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:g}s"


def _refusal(full: Sequence[QuotaUse]) -> OverQuota:
    """Build the error for the exhausted limit with the longest wait, since an earlier retry would fail too."""
    reading = max(full, key=lambda reading: reading.wait)
    limit, wait = reading.limit, max(math.ceil(reading.wait), 1)
    quota = f"The {limit.per} {limit.name} has reached the quota of {limit.amount:,} {_NOUNS[limit.measure]}"
    if limit.measure == "concurrent_runs":
        return OverQuota(f"{quota}. Try again when one has ended, or kill one.", wait, code="too_many_runs")
    return OverQuota(f"{quota} in {window(limit.seconds)}. Try again in {wait:,} s.", wait, code="quota_exceeded")
