"""Which runs have work to do. It is read a tenant at a time, so that one's backlog cannot hide another's runs."""

import sqlalchemy as sa

from pawl.audit import tables
from pawl.runtime import tables as runtime_tables
from pawl.storage.prepared import Prepared

_runs, _switches = tables.runs.c, runtime_tables.switches.c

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

STILL_HELD = _runs.switch.in_(
    sa.select(_switches.id).where(_switches.mode == "pause", _switches.lifted_at.is_not(None))
)
"""True of a run that was missed by the sweep of a pause that was lifted. Its own events cannot say that it is due."""


def tenants_due(connection: sa.Connection, by: str) -> list[str]:
    return [tenant for (tenant,) in _TENANTS.rows(connection, {"by": by})]
