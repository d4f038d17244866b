"""Ending the transactions of a process that has frozen, or whose machine has gone, while it holds locks.

That only rolls them back, so it is safe even if the process was merely slow. PostgreSQL's own timeout cannot do it: it
misses a client that stops in the middle of a statement, and cannot be short only while a kill is waiting.
"""

from collections.abc import Collection
from typing import Any

PATIENCE_SECONDS = 5.0
URGENT_SECONDS = 0.3
"""For one that is in the way while a stop waits."""
LOOK_SECONDS = 0.05

UNHURRIED = 0x70617701
"""The first half of a lock that exempts its holder."""

EVICT = f"""
    WITH silent AS MATERIALIZED (
        SELECT pid, application_name, backend_xid FROM pg_stat_activity
        WHERE datname = current_database() AND usename = session_user
            AND application_name LIKE 'pawl %%' AND application_name <> current_setting('application_name')
            AND xact_start IS NOT NULL AND wait_event_type = 'Client'
            AND state_change < clock_timestamp() - interval '1 second'
                * CASE WHEN application_name = ANY(%(frozen)s::text[]) THEN 0.01 ELSE %(seconds)s END
    ), doomed AS MATERIALIZED (
        SELECT pid, application_name FROM silent
        WHERE (backend_xid IS NOT NULL OR pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory'))
            AND pid NOT IN (SELECT pid FROM pg_locks WHERE classid = {UNHURRIED} AND objsubid = 2)
            AND (NOT %(blocking)s OR pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_locks WHERE NOT granted))
    )
    SELECT application_name FROM doomed WHERE pg_terminate_backend(pid)
"""


def patiently() -> dict[str, Any]:
    return {"seconds": PATIENCE_SECONDS, "blocking": False, "frozen": []}


def urgently(frozen: Collection[str]) -> dict[str, Any]:
    """A process that is `frozen` may have more transactions queued for the same lock. None is waited for again."""
    return {"seconds": URGENT_SECONDS, "blocking": True, "frozen": list(frozen)}
