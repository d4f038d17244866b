"""Counts of unfinished runs, and of outcomes, denials, model tokens and approvals over time.

They come from the tables of runs and approvals, so erased runs are left out.
"""

import math
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from itertools import pairwise
from typing import Literal, TypeAlias
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from pawl.audit.run_store import RunQuery
from pawl.audit.statistics import CLOSINGS, outcomes_between
from pawl.domain.run import ENDED, UNFINISHED
from pawl.domain.users import User
from pawl.domain.values import Frozen, stamp
from pawl.gateway.gateway import Gateway
from pawl.gateway.visibility import listed_runs
from pawl.workspace.settings import Settings

OverviewPeriod: TypeAlias = Literal["24h", "7d", "30d"]

_DAYS = {"7d": 7, "30d": 30}


class Present(Frozen):
    """How many unfinished runs have each status."""

    queued: int = 0
    running: int = 0
    waiting_approval: int = 0
    waiting_input: int = 0
    paused: int = 0
    in_doubt: int = 0
    """How many runs, including killed ones, have a tool call whose outcome is unknown."""


class Figures(Frozen):
    """Run and approval statistics for one interval of time.

    A run and its tokens belong to the interval of its last activity, and an approval to the one in which it closed.
    """

    start: datetime
    end: datetime
    succeeded: int
    failed: int
    killed: int
    tokens: int
    """The model tokens that the runs used."""
    denied: int
    """How many tool calls were denied in the interval."""
    approved: int
    rejected: int
    expired: int
    """How many approval requests expired in the interval because nobody decided them."""
    median_wait: float | None
    p95_wait: float | None
    """The 95th percentile of the seconds from asking until an approval was decided. Null if none was decided."""


class Overview(Frozen):
    scope: Literal["tenant", "own"]
    period: OverviewPeriod
    timezone: str
    now: Present
    waiting_for: dict[str, int] = {}
    """How many of the running runs wait for each model or tool that is down, by `model:NAME` or `tool:NAME`."""
    total: Figures
    intervals: list[Figures]
    """Run and approval statistics for each hour of 24h, or each day of a longer period. The last is not over yet."""


def get_overview(gateway: Gateway, settings: Settings, caller: User, period: OverviewPeriod = "24h") -> Overview:
    """Return the overview of the tenant, or only of the caller's own runs unless they may read every run."""
    runs = listed_runs(gateway.access, caller)
    edges = _edges(period, gateway.journal.clock(), ZoneInfo(settings.timezone))
    with gateway.database.read() as connection:
        present, waiting_for = _present(connection, runs), _waiting_for(connection, runs)
        parts = outcomes_between(connection, caller.tenant, runs.actor, [stamp(edge) for edge in edges])
    counts, waits = sum((counts for counts, _ in parts), Counter[str]()), [ms for _, waits in parts for ms in waits]
    return Overview(
        scope="own" if runs.actor else "tenant",
        period=period,
        timezone=settings.timezone,
        now=present,
        waiting_for=waiting_for,
        total=figures_of(edges[0], edges[-1], counts, waits),
        intervals=[figures_of(*span, *part) for span, part in zip(pairwise(edges), parts, strict=True)],
    )


def get_present(gateway: Gateway, caller: User) -> Present:
    with gateway.database.read() as connection:
        return _present(connection, listed_runs(gateway.access, caller))


def get_waiting_for(gateway: Gateway, caller: User) -> dict[str, int]:
    with gateway.database.read() as connection:
        return _waiting_for(connection, listed_runs(gateway.access, caller))


def _present(connection: sa.Connection, runs: RunQuery) -> Present:
    counts = {status: replace(runs, statuses=[status]).count(connection) for status in UNFINISHED}
    return Present(**counts | {"in_doubt": replace(runs, in_doubt=True).count(connection)})


def _waiting_for(connection: sa.Connection, runs: RunQuery) -> dict[str, int]:
    return replace(runs, statuses=["running"]).count_by(connection, "waiting_for")


def _edges(period: OverviewPeriod, now: datetime, zone: ZoneInfo) -> list[datetime]:
    """Return the boundaries of the hours (for 24h) or days into which the overview divides a period.

    Days run from midnight to midnight, across changes of the clocks.
    """
    local = now.astimezone(zone)
    if period == "24h":
        hour = local.replace(minute=0, second=0, microsecond=0).astimezone(UTC)
        return [hour + timedelta(hours=offset) for offset in range(-23, 2)]
    days = (local.date() + timedelta(days=offset) for offset in range(1 - _DAYS[period], 2))
    return [datetime.combine(day, time.min, zone).astimezone(UTC) for day in days]


def figures_of(start: datetime, end: datetime, counts: Counter[str], waits: list[int]) -> Figures:
    ranked = sorted(waits)
    median, high = (ranked[math.ceil(len(ranked) * rank / 100) - 1] / 1000 if ranked else None for rank in (50, 95))
    named = {name: counts[name] for name in (*ENDED, "tokens", "denied", *CLOSINGS)}
    return Figures(start=start, end=end, median_wait=median, p95_wait=high, **named)
