"""What is under way now, and what happened over time. It reads only projections, so erased runs are not counted."""

import math
from bisect import bisect_right
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from itertools import pairwise
from typing import Literal, TypeAlias
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from pawl.audit.approval_store import ApprovalQuery
from pawl.audit.event_store import EventQuery
from pawl.audit.run_store import RunQuery
from pawl.audit.statistics import tokens_by_time
from pawl.domain.approvals import ApprovalStatus
from pawl.domain.run import ENDED, UNFINISHED
from pawl.domain.users import User
from pawl.domain.values import Frozen, stamp
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.workspace.settings import Settings

Period: TypeAlias = Literal["24h", "7d", "30d"]

_DAYS = {"7d": 7, "30d": 30}
_CLOSINGS: tuple[ApprovalStatus, ...] = ("approved", "rejected", "expired")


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
        self._connection, self._tenant, self._actor = connection, tenant, actor
        self._runs = RunQuery(tenant, actor=actor)

    def present(self) -> Present:
        counts = {status: replace(self._runs, statuses=[status]).count(self._connection) for status in UNFINISHED}
        return Present(**counts | {"in_doubt": replace(self._runs, in_doubt=True).count(self._connection)})

    def waiting_for(self) -> dict[str, int]:
        return replace(self._runs, statuses=["running"]).count_by(self._connection, "waiting_for")

    def between(self, edges: list[str]) -> list[tuple[Counter[str], list[int]]]:
        """For each interval: its counts, and its waits in milliseconds."""
        parts = [self._interval(start, end) for start, end in pairwise(edges)]
        for status in UNFINISHED:
            for updated_at, tokens in tokens_by_time(self._connection, replace(self._runs, statuses=[status])):
                if edges[0] <= updated_at < edges[-1]:
                    parts[bisect_right(edges, updated_at) - 1][0]["tokens"] += tokens
        return parts

    def _interval(self, start: str, end: str) -> tuple[Counter[str], list[int]]:
        denied = EventQuery(
            self._tenant, decision="deny", since=start, until=end, of_runs=self._runs if self._actor else None
        )
        counts = Counter(denied=denied.count(self._connection))
        ended = replace(self._runs, statuses=ENDED, ended_between=(start, end))
        for (outcome,), count, tokens in ended.totals_by(self._connection, "status"):
            counts.update({outcome: count, "tokens": tokens})
        closed = ApprovalQuery(self._tenant, statuses=_CLOSINGS, requester=self._actor, changed_between=(start, end))
        waits = closed.waits(self._connection)
        counts.update({status: len(waited) for status, waited in waits.items()})
        return counts, waits.get("approved", []) + waits.get("rejected", [])
