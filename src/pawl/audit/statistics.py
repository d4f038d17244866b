"""Figures over many runs and events that the database works out, because fetching the rows would take too long."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.event_store import EventQuery
from pawl.audit.run_store import RunQuery
from pawl.domain.classification import Classification

_DIGEST_CHARS = 64

_events, _runs = tables.events.c, tables.runs.c


class ToolCount(NamedTuple):
    """How many events there are about one tool of one agent, and in how many runs."""

    agent: str
    tool: str | None
    calls: int
    runs: int


class VersionUse(NamedTuple):
    """How many runs one version of an agent has had, and when the first began."""

    runs: int = 0
    succeeded: int = 0
    first_at: str = ""


def count_by_tool(
    connection: sa.Connection, events: EventQuery, classes: Collection[Classification]
) -> list[ToolCount]:
    """Count events by agent and tool, the most frequent first. The tool is None for runs outside `classes`."""
    tool = sa.case((_runs.classification.in_(classes), _events.tool)).label("tool")
    each = events.select(_runs.agent, tool, _runs.id).join(tables.runs, _runs.id == _events.stream).subquery().c
    calls = sa.func.count().label("calls")
    query = sa.select(each.agent, each.tool, calls, sa.func.count(each.id.distinct())).group_by(each.agent, each.tool)
    return [ToolCount._make(row) for row in connection.execute(query.order_by(calls.desc(), each.agent))]


def busiest_streams(connection: sa.Connection, events: EventQuery, runs: RunQuery, limit: int) -> Sequence[str]:
    """List those of the runs that have most of these events. Ties are broken at random."""
    query = events.select(_events.stream).group_by(_events.stream).having(runs.includes(_events.stream))
    return connection.scalars(query.order_by(sa.func.count().desc(), sa.func.random()).limit(limit)).all()


def tokens_by_time(connection: sa.Connection, runs: RunQuery) -> Sequence[sa.Row[str, int]]:
    """List the time of each run's last activity, with the tokens that it has used."""
    return connection.execute(runs.select(_runs.updated_at, _runs.tokens)).all()


def use_by_version(connection: sa.Connection, tenant: str, agent: str) -> dict[str, VersionUse]:
    """Count an agent's runs by its version.

    The version is cut out of the first event's text, because PostgreSQL refuses to parse JSON that holds a NUL.
    """
    find = sa.func.strpos if connection.dialect.name == "postgresql" else sa.func.instr
    marker = f'"agent":"{agent}","agent_version":"'
    version = sa.func.substr(_events.payload, find(_events.payload, marker) + len(marker), _DIGEST_CHARS)
    runs = RunQuery(tenant, agent=agent).select(version.label("version"), _runs.status, _runs.created_at)
    each = runs.join(tables.events, (_events.stream == _runs.id) & (_events.seq == 1)).subquery().c
    succeeded = sa.func.count().filter(each.status == "succeeded")
    query = sa.select(each.version, sa.func.count(), succeeded, sa.func.min(each.created_at)).group_by(each.version)
    return {row[0]: VersionUse._make(row[1:]) for row in connection.execute(query)}


def use_by_start(
    connection: sa.Connection, runs: RunQuery, measure: Literal["runs", "tokens"], unit: Literal["second", "minute"]
) -> list[tuple[str, int]]:
    """Add up top-level runs, or all runs' tokens, by the second or minute in which they began, the latest first."""
    began = sa.func.substr(_runs.created_at, 1, 19 if unit == "second" else 16).label("began")
    use = sa.func.sum(_runs.tokens) if measure == "tokens" else sa.func.count().filter(~_runs.id.contains("."))
    query = runs.select(began, use).group_by(began).order_by(began.desc())
    return [(moment, int(amount)) for moment, amount in connection.execute(query)]
