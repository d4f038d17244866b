"""Reading the table `runs`, which has one row for each run that has not been erased.

`RunQuery` searches within a tenant. The functions that take a run's id check no tenant: their caller has got the id
from the journal, or has checked that the user may see the run.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.filters import ALL_TENANTS, Column, Condition, Subquery, Tenants, of_tenants, within
from pawl.domain.classification import Classification
from pawl.domain.events import Status
from pawl.domain.run import ENDED
from pawl.domain.views import RunSummary
from pawl.storage.catalog import unindexed
from pawl.storage.sql import AnySelect, PageRequest, Prepared, newest_first

Order: TypeAlias = Literal["oldest", "newest", "least_recently_updated", "random"]
Grouping: TypeAlias = Literal["status", "agent", "model", "user_id", "tools", "waiting_for"]


class RunRecord(NamedTuple):
    """A run's row, which can be read without replaying its events. See `tables.RunRow`."""

    id: str
    tenant: str
    actor: str
    user_id: str
    agent: str
    classification: Classification
    status: Status
    reason: str | None
    waiting_for: str | None
    steps: int
    tokens: int
    seq: int
    created_at: str
    updated_at: str
    wake_at: str | None

    def summary(self) -> RunSummary:
        return RunSummary(**self._asdict(), user=self.user_id)


_runs = tables.runs.c
_RECORD = [_runs[name] for name in RunRecord._fields]
_ORDERS: dict[Order | None, Any] = {
    None: None,
    "oldest": _runs.id,
    "newest": _runs.id.desc(),
    "least_recently_updated": _runs.updated_at,
    "random": sa.func.random(),
}
_BY_ID = sa.select(*_RECORD).where(_runs.id == sa.bindparam("run"))
_HEAD = Prepared(sa.select(_runs.seq, _runs.updated_at).where(_runs.id == sa.bindparam("run")))
_LENGTHS = sa.select(_runs.id, _runs.seq).where(_runs.id.in_(sa.bindparam("runs", expanding=True)))


@dataclass(frozen=True)
class RunQuery:
    """A query for the runs that match all given filters. Narrow one with `dataclasses.replace`.

    Times are text, as `stamp` formats them.
    """

    tenant: Tenants
    _: KW_ONLY
    among: Collection[str] | Subquery | None = None
    tree: str | None = None
    """Selects this run and its descendants."""
    after_id: str | None = None
    actor: str | None = None
    """Selects the runs started by the user who has this opaque id in the journal."""
    not_actor: str | None = None
    user_id: str | None = None
    agent: str | None = None
    model: str | None = None
    calling: str | None = None
    """Selects the runs with an unfinished call of this tool."""
    statuses: Collection[Status] | None = None
    reason: str | None = None
    classes: Collection[Classification] | None = None
    switch: str | None = None
    """Selects the runs that were paused or killed by the operator's order (switch) with this id."""
    conversation: str | None = None
    idempotency_key: str | None = None
    created_after: str | None = None
    updated_by: str | None = None
    ended_between: tuple[str, str] | None = None
    """Selects the ended runs whose last event is at or after the first time, before the second."""
    in_doubt: bool = False
    """Selects the runs, killed ones too, with a call whose outcome is unknown."""
    cut_short: bool = False
    """Selects the runs that were killed while a model request or a tool call was in flight."""
    scheduled: bool = False
    """Selects the runs that are due to be advanced, now or later."""
    working: bool = False
    """Selects the runs that are being advanced, and wait for no person or timer."""

    def records(
        self, connection: sa.Connection, order: Order | None = None, limit: int | None = None
    ) -> list[RunRecord]:
        query = self._select(*_RECORD).order_by(_ORDERS[order]).limit(limit)
        return [RunRecord._make(row) for row in connection.execute(query)]

    def ids(
        self, connection: sa.Connection, order: Order | None = None, limit: int | None = None, offset: int | None = None
    ) -> Sequence[str]:
        return connection.scalars(self._select(_runs.id).order_by(_ORDERS[order]).limit(limit).offset(offset)).all()

    def page(self, connection: sa.Connection, page: PageRequest) -> tuple[list[RunSummary], str | None]:
        """Return one page of runs, newest first, and the cursor of the next page."""
        rows, cursor = newest_first(connection, self._select(*_RECORD), _runs.id, page)
        return [RunRecord._make(row).summary() for row in rows], cursor

    def exists(self, connection: sa.Connection) -> bool:
        return bool(self.ids(connection, limit=1))

    def count(self, connection: sa.Connection) -> int:
        return connection.scalar(self._select(sa.func.count())) or 0

    def count_doubts(self, connection: sa.Connection) -> int:
        """Count the tool calls in these runs whose outcome is unknown."""
        return connection.scalar(self._select(sa.func.sum(_runs.doubts)).where(tables.IN_DOUBT)) or 0

    def count_by(self, connection: sa.Connection, grouping: Grouping) -> dict[str, int]:
        """Count the runs with each value of a field, in the order of those values. Runs without one are left out."""
        column = _runs[grouping]
        query = self._select(column, sa.func.count()).where(column.is_not(None)).group_by(column).order_by(column)
        return dict(map(tuple, connection.execute(query)))

    def classifications(self, connection: sa.Connection) -> Sequence[Classification]:
        """List the distinct data classifications of these runs."""
        return connection.scalars(self._select(_runs.classification).distinct()).all()

    def totals_by(self, connection: sa.Connection, *groupings: Grouping) -> list[tuple[Sequence[str], int, int]]:
        """Group the runs by these fields. Return each group's values, its number of runs and their model tokens."""
        # To group by agent, the planner would walk that index over all of the tenant's runs.
        columns = [unindexed(_runs.agent) if name == "agent" else _runs[name] for name in groupings]
        query = self._select(sa.func.count(), sa.func.sum(_runs.tokens), *columns).group_by(*columns)
        return [(values, count, int(tokens)) for count, tokens, *values in connection.execute(query)]

    def includes(self, run_id: Column) -> Condition:
        """Build the condition that a column of another table names one of these runs."""
        found = sa.exists().where(_runs.id == run_id, *self._conditions(by_id=True))
        return found.correlate_except(tables.runs)

    def _select(self, *columns: Any) -> AnySelect:
        """Build a statement over these runs. Only the `audit` package may call this."""
        by_id = self.among is not None or self.tree is not None or self.idempotency_key is not None
        return sa.select(*columns).select_from(tables.runs).where(*self._conditions(by_id=by_id))

    def _conditions(self, *, by_id: bool) -> Iterator[Condition]:
        """Yield the query's SQL conditions, written so that the planner can use only the one best index.

        SQLite has no statistics to choose by. The preferred filter is an id, an idempotency key, a conversation or an
        operator's pause or kill. Next is a status that few runs have, or a period, and then the user.
        """
        by_key = by_id or self.conversation is not None or self.switch is not None
        is_unfinished = self.statuses is not None and set(self.statuses).isdisjoint(ENDED)
        by_status = self.tenant is not ALL_TENANTS and (is_unfinished or self.in_doubt or bool(self.ended_between))
        by_actor = self.actor is not None and not (by_key or by_status)

        yield from of_tenants(unindexed(_runs.tenant) if by_key or by_actor else _runs.tenant, self.tenant)
        if self.actor is not None:
            yield (_runs.actor if by_actor else unindexed(_runs.actor)) == self.actor
        equalities = (
            (_runs.user_id, self.user_id),
            (_runs.agent, self.agent),
            (_runs.model, self.model),
            (_runs.reason, self.reason),
            (_runs.switch, self.switch),
            (_runs.conversation, self.conversation),
            (_runs.idempotency_key, self.idempotency_key),
        )
        yield from (column == value for column, value in equalities if value is not None)
        sets = ((_runs.id, self.among), (_runs.status, self.statuses), (_runs.classification, self.classes))
        yield from (column.in_(values) for column, values in sets if values is not None)
        if self.tree is not None:
            yield within(_runs.id, self.tree)
        if self.after_id is not None:
            yield _runs.id > self.after_id
        if self.not_actor is not None:
            yield _runs.actor != self.not_actor
        if self.calling is not None:
            yield _runs.tools.contains(f" {self.calling} ", autoescape=True)
        if self.created_after is not None:
            yield _runs.created_at > self.created_after
        if self.updated_by is not None:
            yield _runs.updated_at <= self.updated_by
        if self.ended_between:
            since, until = self.ended_between
            yield sa.and_(tables.FINISHED, _runs.updated_at >= since, _runs.updated_at < until)
        if self.in_doubt:
            yield sa.and_(tables.IN_DOUBT)
        if self.cut_short:
            yield _runs.cut_short > 0
        if self.scheduled:
            yield _runs.wake_at.is_not(None)
        if self.working:
            yield _runs.wake_at <= _runs.updated_at


def find_run(connection: sa.Connection, run_id: str) -> RunRecord | None:
    """Return a run's row, or None if there is no such run or it has been erased."""
    row = connection.execute(_BY_ID, {"run": run_id}).first()
    return RunRecord._make(row) if row else None


def tree_ids(connection: sa.Connection, top: str) -> Sequence[str]:
    """List the ids of the run `top` and all its descendants, parents before their children."""
    return RunQuery(ALL_TENANTS, tree=top).ids(connection, "oldest")


def tree_tokens(connection: sa.Connection, top: str) -> dict[str, int]:
    """Map the run `top` and each of its descendants to the number of model tokens that it has used."""
    return dict(connection.execute(sa.select(_runs.id, _runs.tokens).where(within(_runs.id, top))).all())


def is_last_event(connection: sa.Connection, run_id: str, seq: int, time: str) -> bool:
    """Tell whether a run's last event has this position and time."""
    return (seq, time) in map(tuple, _HEAD.rows(connection, {"run": run_id}))


def run_lengths(connection: sa.Connection, run_ids: list[str]) -> dict[str, int]:
    """Return how many events each of these runs has."""
    return dict(connection.execute(_LENGTHS, {"runs": run_ids}).all()) if run_ids else {}


def highest_epoch(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.max(_runs.epoch))) or 0


def fence_drivers(connection: sa.Connection, runs: RunQuery, by: int = 1) -> None:
    """Increment these runs' fencing counters, so that the tasks now advancing them can commit nothing more."""
    chosen = runs._conditions(by_id=True)
    connection.execute(sa.update(tables.runs).where(*chosen).values(epoch=_runs.epoch + by))


# It steps through the index from one tenant to the next, however many runs each has waiting.
_TENANTS_SQL = """
    WITH RECURSIVE waking(tenant) AS (
        SELECT min(tenant) FROM runs WHERE wake_at IS NOT NULL
        UNION ALL
        SELECT (SELECT min(tenant) FROM runs WHERE wake_at IS NOT NULL AND tenant > waking.tenant)
        FROM waking WHERE tenant IS NOT NULL
    )
    SELECT tenant FROM waking
    WHERE EXISTS (SELECT 1 FROM runs WHERE runs.tenant = waking.tenant AND wake_at <= :by)
"""
_TENANTS = Prepared(sa.text(_TENANTS_SQL))

NEEDS_WORKER = "SELECT 1 FROM runs WHERE id = %(id)s AND (wake_at IS NOT NULL OR reason IS NULL)"
"""A query that returns a row if any run is scheduled or unfinished. It is plain SQL, to run with psycopg."""


class DueRuns:
    """The search for runs that have work to do. With `tree`, only among that run's descendants.

    Tenants are searched separately, so that one's backlog cannot hide another's runs. A run is due at its `wake_at`, or
    once the operator's pause that stopped it is lifted, which its own events do not show. `lifted_pauses` is a subquery
    of the ids of lifted pauses.
    """

    def __init__(self, lifted_pauses: Subquery, tree: str | None = None) -> None:
        runs = sa.select(_runs.id, _runs.tenant).limit(sa.bindparam("limit"))
        if tree:
            runs = runs.where(within(_runs.id, tree))
        self._still_held = Prepared(runs.where(_runs.switch.in_(lifted_pauses)))
        due = runs.where(_runs.tenant == sa.bindparam("tenant"), _runs.wake_at <= sa.bindparam("now"))
        self._due = due.order_by(_runs.wake_at)

    def read(self, connection: sa.Connection, now: str, limit: int) -> dict[str, list[str]]:
        """Return the runs that are due, by tenant, with the one that has waited longest last."""
        rows = list(self._still_held.rows(connection, {"limit": limit}))
        for tenant in _tenants_due(connection, now):
            rows += connection.execute(self._due, {"tenant": tenant, "now": now, "limit": limit})
        due = defaultdict(list)
        for run_id, tenant in reversed(rows):
            due[tenant].append(run_id)
        return due


def due_without_job(
    connection: sa.Connection, lifted_pauses: Subquery, job_run: Column, after: str, by: str
) -> list[str]:
    """List the runs that must be advanced between `after` and `by`, but have no job in the cluster's queue.

    `job_run` is the queue's column of run ids.
    """
    lacking = sa.select(_runs.id).where(~sa.exists().where(job_run == _runs.id.collate("default")))
    found = list(connection.scalars(lacking.where(_runs.switch.in_(lifted_pauses))))
    due = lacking.where(_runs.wake_at > after, _runs.wake_at <= by)
    for tenant in _tenants_due(connection, by):
        found += connection.scalars(due.where(_runs.tenant == tenant).order_by(_runs.wake_at))
    return found


def next_wake(connection: sa.Connection, lifted_pauses: Subquery, run_id: str, now: str) -> tuple[str, str] | None:
    """Return a run's tenant and when the run next has to be advanced, or None if it has nothing to do."""
    still_held = _runs.switch.in_(lifted_pauses).label("still_held")
    query = sa.select(_runs.tenant, _runs.wake_at, _runs.updated_at, still_held).where(_runs.id == run_id)
    row = connection.execute(query).first()
    if row is None or not (row.wake_at or row.still_held):
        return None
    is_due = row.still_held or row.wake_at <= row.updated_at  # whatever the clock of the process that wrote it said
    return row.tenant, now if is_due else row.wake_at


def _tenants_due(connection: sa.Connection, by: str) -> list[str]:
    return [tenant for (tenant,) in _TENANTS.rows(connection, {"by": by})]
