"""What is under way now, and what happened over time. It reads only projections, so erased runs are not counted."""

import math
from bisect import bisect_right
from collections import Counter
from datetime import UTC, datetime, time, timedelta
from itertools import pairwise
from typing import Literal, TypeAlias
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.run import ENDED, UNFINISHED
from pawl.domain.users import User
from pawl.domain.values import Frozen, stamp
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.storage.columns import Key, unindexed
from pawl.workspace.settings import Settings

Period: TypeAlias = Literal["24h", "7d", "30d"]

_DAYS = {"7d": 7, "30d": 30}
_CLOSINGS = ("approved", "rejected", "expired")

_runs, _approvals, _events = tables.runs.c, tables.approvals.c, tables.events.c
_START, _END = sa.bindparam("start", type_=Key), sa.bindparam("end", type_=Key)
_FINISHED = (
    sa.select(_runs.status, sa.func.count(), sa.func.sum(_runs.tokens))
    .where(_runs.status.in_(ENDED), tables.FINISHED, _runs.updated_at >= _START, _runs.updated_at < _END)
    .group_by(_runs.status)
)
# The waits come as one text, because fetching a row for each would take most of the time.
_CLOSED = (
    sa.select(
        _approvals.status, sa.func.count(), sa.func.aggregate_strings(sa.cast(_approvals.waited_ms, sa.Text), " ")
    )
    .where(_approvals.status.in_(_CLOSINGS), _approvals.changed_at >= _START, _approvals.changed_at < _END)
    .group_by(_approvals.status)
)
_DENIED = sa.select(sa.func.count()).where(
    _events.decision == "deny", tables.NOT_ALLOWED, _events.time >= _START, _events.time < _END
)


class Present(Frozen):
    """How many runs have each status."""

    queued: int = 0
    running: int = 0
    waiting_approval: int = 0
    waiting_input: int = 0
    paused: int = 0
    in_doubt: int = 0
    """With killed runs that left a call in doubt."""


class Figures(Frozen):
    start: datetime
    end: datetime
    succeeded: int
    failed: int
    killed: int
    tokens: int
    """A run's outcome, and all its tokens, count at the time of its last activity."""
    denied: int
    """Calls that the gate denied."""
    approved: int
    rejected: int
    expired: int
    """Approvals count when they were closed."""
    median_wait: float | None
    p95_wait: float | None
    """Seconds from the first request until it was approved or rejected, by nearest rank. Null if none was."""


class Overview(Frozen):
    scope: Literal["tenant", "own"]
    period: Period
    timezone: str
    now: Present
    waiting_for: dict[str, int] = {}
    """How many of the running runs wait for each model or tool that is down, by `model:NAME` or `tool:NAME`."""
    total: Figures
    intervals: list[Figures]
    """Hours for 24h, and otherwise days. The last one is not over yet."""


def get_overview(gateway: Gateway, settings: Settings, caller: User, period: Period = "24h") -> Overview:
    """Of the tenant for those who may read every run, and otherwise of the caller's own runs."""
    only = _only(gateway.access, caller)
    edges = _edges(period, gateway.journal.clock(), ZoneInfo(settings.timezone))
    with gateway.database.read() as connection:
        tally = Tally(connection, caller.tenant, only)
        waiting_for = tally.waiting_for()
        present, parts = tally.present(), tally.between([stamp(edge) for edge in edges])
    counts, waits = sum((counts for counts, _ in parts), Counter[str]()), [ms for _, waits in parts for ms in waits]
    return Overview(
        scope="own" if only else "tenant",
        period=period,
        timezone=settings.timezone,
        now=present,
        waiting_for=waiting_for,
        total=figures_of(edges[0], edges[-1], counts, waits),
        intervals=[figures_of(*span, *part) for span, part in zip(pairwise(edges), parts, strict=True)],
    )


def get_present(gateway: Gateway, caller: User) -> Present:
    with gateway.database.read() as connection:
        return Tally(connection, caller.tenant, _only(gateway.access, caller)).present()


def get_waiting_for(gateway: Gateway, caller: User) -> dict[str, int]:
    with gateway.database.read() as connection:
        return Tally(connection, caller.tenant, _only(gateway.access, caller)).waiting_for()


def _only(access: Access, caller: User) -> str | None:
    """The actor to whose runs the figures are confined."""
    return None if access.permits(caller, "read every run") else caller.actor


def _edges(period: Period, now: datetime, zone: ZoneInfo) -> list[datetime]:
    """A day runs from midnight to midnight, however long a change of the clocks makes it."""
    local = now.astimezone(zone)
    if period == "24h":
        hour = local.replace(minute=0, second=0, microsecond=0).astimezone(UTC)
        return [hour + timedelta(hours=offset) for offset in range(-23, 2)]
    days = (local.date() + timedelta(days=offset) for offset in range(1 - _DAYS[period], 2))
    return [datetime.combine(day, time.min, zone).astimezone(UTC) for day in days]


def figures_of(start: datetime, end: datetime, counts: Counter[str], waits: list[int]) -> Figures:
    ranked = sorted(waits)
    median, high = (ranked[math.ceil(len(ranked) * rank / 100) - 1] / 1000 if ranked else None for rank in (50, 95))
    named = {name: counts[name] for name in (*ENDED, "tokens", "denied", *_CLOSINGS)}
    return Figures(start=start, end=end, median_wait=median, p95_wait=high, **named)


class Tally:
    """Each query for an interval reads only ranges of one index."""

    def __init__(self, connection: sa.Connection, tenant: str, actor: str | None) -> None:
        def own(column: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
            return sa.true() if actor is None else unindexed(column) == actor

        self._connection = connection
        self._runs = (_runs.tenant == tenant) & own(_runs.actor)
        self._finished = _FINISHED.where(self._runs)
        self._closed = _CLOSED.where(_approvals.tenant == tenant, own(_approvals.requester))
        self._denied = _DENIED.where(_events.tenant == tenant)
        if actor:
            self._denied = self._denied.where(sa.exists().where(_runs.id == _events.stream, own(_runs.actor)))

    def present(self) -> Present:
        counts = {status: self._count(_runs.status == status) for status in UNFINISHED}
        return Present(**counts | {"in_doubt": self._count(_runs.doubts > sa.literal_column("0"))})

    def waiting_for(self) -> dict[str, int]:
        waiting = sa.select(_runs.waiting_for, sa.func.count()).where(
            self._runs, _runs.status == "running", _runs.waiting_for.is_not(None)
        )
        return dict(self._connection.execute(waiting.group_by(_runs.waiting_for).order_by(_runs.waiting_for)).all())

    def between(self, edges: list[str]) -> list[tuple[Counter[str], list[int]]]:
        """For each interval: its counts, and its waits in milliseconds."""
        parts = [self._interval({"start": start, "end": end}) for start, end in pairwise(edges)]
        unfinished = sa.select(_runs.updated_at, _runs.tokens).where(self._runs, _runs.status == sa.bindparam("status"))
        for status in UNFINISHED:
            for updated_at, tokens in self._connection.execute(unfinished, {"status": status}).all():
                if edges[0] <= updated_at < edges[-1]:
                    parts[bisect_right(edges, updated_at) - 1][0]["tokens"] += tokens
        return parts

    def _interval(self, span: dict[str, str]) -> tuple[Counter[str], list[int]]:
        counts, waits = Counter(denied=self._connection.scalar(self._denied, span) or 0), list[int]()
        for status, count, tokens in self._connection.execute(self._finished, span).all():
            counts.update({status: count, "tokens": int(tokens)})
        for status, count, waited in self._connection.execute(self._closed, span).all():
            counts[status] = count
            if status != "expired":
                waits += map(int, waited.split())
        return counts, waits

    def _count(self, which: sa.ColumnElement[bool]) -> int:
        return self._connection.scalar(sa.select(sa.func.count()).where(self._runs, which)) or 0
