"""Finding the runs that have work to do. It goes a tenant at a time, so that one's backlog cannot hide another's runs.

A run is due when its `wake_at` has come. It is also due if the sweep of a lifted pause missed it, which its own events
cannot say. So each search is given `lifted_pauses`, a subquery of the ids of those switches.
"""

from collections import defaultdict

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.filters import Column, Subquery, within
from pawl.storage.prepared import Prepared

_runs = tables.runs.c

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
"""Gives a row if a run is scheduled or unfinished. It is text, because a worker asks on its own psycopg connection."""


class DueRuns:
    """The prepared search that a dispatcher repeats. With `tree`, it looks only at that run and those below it."""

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
    """List the runs that come due in a span of time, and that no row of a PostgreSQL queue names in `job_run`."""
    lacking = sa.select(_runs.id).where(~sa.exists().where(job_run == _runs.id.collate("default")))
    found = list(connection.scalars(lacking.where(_runs.switch.in_(lifted_pauses))))
    due = lacking.where(_runs.wake_at > after, _runs.wake_at <= by)
    for tenant in _tenants_due(connection, by):
        found += connection.scalars(due.where(_runs.tenant == tenant).order_by(_runs.wake_at))
    return found


def next_wake(connection: sa.Connection, lifted_pauses: Subquery, run_id: str, now: str) -> tuple[str, str] | None:
    """Return a run's tenant and the time at which it is due, or None if it has nothing to do."""
    still_held = _runs.switch.in_(lifted_pauses).label("still_held")
    query = sa.select(_runs.tenant, _runs.wake_at, _runs.updated_at, still_held).where(_runs.id == run_id)
    row = connection.execute(query).first()
    if row is None or not (row.wake_at or row.still_held):
        return None
    is_due = row.still_held or row.wake_at <= row.updated_at  # whatever the clock of the process that wrote it said
    return row.tenant, now if is_due else row.wake_at


def _tenants_due(connection: sa.Connection, by: str) -> list[str]:
    return [tenant for (tenant,) in _TENANTS.rows(connection, {"by": by})]
