"""Statistics over many runs and events, computed in SQL because fetching the rows would take too long."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal, NamedTuple

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.event_store import EventQuery
from pawl.audit.run_store import RunQuery
from pawl.domain.classification import Classification
from pawl.domain.run import ENDED, UNFINISHED
from pawl.storage.catalog import Key, unindexed

CLOSINGS = ("approved", "rejected", "expired")
"""The statuses with which an approval counts as closed in the statistics."""

_DIGEST_CHARS = 64

_events, _runs, _approvals = tables.events.c, tables.runs.c, tables.approvals.c
_START, _END = sa.bindparam("start", type_=Key), sa.bindparam("end", type_=Key)
_ENDED = (
    sa.select(_runs.status, sa.func.count(), sa.func.sum(_runs.tokens))
    .where(_runs.status.in_(ENDED), tables.FINISHED, _runs.updated_at >= _START, _runs.updated_at < _END)
    .group_by(_runs.status)
)
# The waits come as one text, because fetching a row for each would take most of the time.
_CLOSED = (
    sa.select(
        _approvals.status, sa.func.count(), sa.func.aggregate_strings(sa.cast(_approvals.waited_ms, sa.Text), " ")
    )
    .where(_approvals.status.in_(CLOSINGS), _approvals.changed_at >= _START, _approvals.changed_at < _END)
    .group_by(_approvals.status)
)


class ToolCount(NamedTuple):
    """The number of events about one tool of one agent, and of the runs that they are in."""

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
    """Count events by agent and tool, most frequent first.

    The tool's name is withheld, as None, for runs whose data classification is not in `classes`.
    """
    tool = sa.case((_runs.classification.in_(classes), _events.tool)).label("tool")
    each = events._select(_runs.agent, tool, _runs.id).join(tables.runs, _runs.id == _events.stream).subquery().c
    calls = sa.func.count().label("calls")
    query = sa.select(each.agent, each.tool, calls, sa.func.count(each.id.distinct())).group_by(each.agent, each.tool)
    return [ToolCount._make(row) for row in connection.execute(query.order_by(calls.desc(), each.agent))]


def busiest_streams(connection: sa.Connection, events: EventQuery, runs: RunQuery, limit: int) -> Sequence[str]:
    """Return the ids of the `runs` that have the most events matching `events`. Ties are broken at random."""
    query = events._select(_events.stream).group_by(_events.stream).having(runs.includes(_events.stream))
    return connection.scalars(query.order_by(sa.func.count().desc(), sa.func.random()).limit(limit)).all()


def outcomes_between(
    connection: sa.Connection, tenant: str, actor: str | None, edges: Sequence[str]
) -> list[tuple[Counter[str], list[int]]]:
    """Count how runs and approvals ended in each time interval between consecutive `edges`.

    With `actor`, only that user's runs count. Each interval has a counter, and the milliseconds that its approved and
    rejected approvals waited. The counter has runs by how they ended, approvals by how they were closed, `denied` calls
    and `tokens`. The statements are built once, and each reads only ranges of one index.
    """
    runs = RunQuery(tenant, actor=actor)
    ended, closed = _ENDED.where(_runs.tenant == tenant), _CLOSED.where(_approvals.tenant == tenant)
    if actor:
        ended = ended.where(unindexed(_runs.actor) == actor)
        closed = closed.where(unindexed(_approvals.requester) == actor)
    denials = EventQuery(tenant, decision="deny", of_runs=runs if actor else None)
    denied = denials._select(sa.func.count()).where(_events.time >= _START, _events.time < _END)

    intervals = []
    for start, end in pairwise(edges):
        span = {"start": start, "end": end}
        counts = Counter(denied=connection.scalar(denied, span) or 0)
        waits: list[int] = []
        for status, count, tokens in connection.execute(ended, span).all():
            counts.update({status: count, "tokens": int(tokens)})
        for status, count, waited in connection.execute(closed, span).all():
            counts[status] = count
            if status != "expired":
                waits += map(int, waited.split())
        intervals.append((counts, waits))

    unfinished = replace(runs, statuses=UNFINISHED)._select(_runs.updated_at, _runs.tokens)
    for updated_at, tokens in connection.execute(unfinished).all():
        if edges[0] <= updated_at < edges[-1]:
            intervals[bisect_right(edges, updated_at) - 1][0]["tokens"] += tokens
    return intervals


def use_by_version(connection: sa.Connection, tenant: str, agent: str) -> dict[str, VersionUse]:
    """Count an agent's runs by its version.

    The version is cut out of the first event's text, because PostgreSQL refuses to parse JSON that holds a NUL.
    """
    find = sa.func.strpos if connection.dialect.name == "postgresql" else sa.func.instr
    marker = f'"agent":"{agent}","agent_version":"'
    version = sa.func.substr(_events.payload, find(_events.payload, marker) + len(marker), _DIGEST_CHARS)
    runs = RunQuery(tenant, agent=agent)._select(version.label("version"), _runs.status, _runs.created_at)
    each = runs.join(tables.events, (_events.stream == _runs.id) & (_events.seq == 1)).subquery().c
    succeeded = sa.func.count().filter(each.status == "succeeded")
    query = sa.select(each.version, sa.func.count(), succeeded, sa.func.min(each.created_at)).group_by(each.version)
    return {row[0]: VersionUse._make(row[1:]) for row in connection.execute(query)}


def use_by_start(
    connection: sa.Connection, runs: RunQuery, measure: Literal["runs", "tokens"], unit: Literal["second", "minute"]
) -> list[tuple[str, int]]:
    """Return usage for each second or minute in which runs began, the latest first.

    Usage is the number of top-level runs, or the model tokens of all runs, as `measure` says.
    """
    began = sa.func.substr(_runs.created_at, 1, 19 if unit == "second" else 16).label("began")
    use = sa.func.sum(_runs.tokens) if measure == "tokens" else sa.func.count().filter(~_runs.id.contains("."))
    query = runs._select(began, use).group_by(began).order_by(began.desc())
    return [(moment, int(amount)) for moment, amount in connection.execute(query)]
