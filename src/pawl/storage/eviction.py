"""Ending the transactions of a process that has frozen, or whose machine has gone, while it holds locks.

That only rolls them back, so it is safe even if the process was merely slow. PostgreSQL's own timeout cannot do it: it
misses a client that stops in the middle of a statement, and cannot be short only while a kill is waiting.
"""

PATIENTLY = {"seconds": 5.0, "blocking": False}
URGENTLY = {"seconds": 0.3, "blocking": True}
"""For one that is in the way while a stop waits."""
LOOK_SECONDS = 0.05

UNHURRIED = 0x70617701
"""The first half of a lock that exempts its holder."""
STOPPING = 0x70617703
"""The same, but only while the holder waits for another lock."""

# Those that the same process has queued for a lock go too, or each would get it in turn and be waited for anew.
EVICT = f"""
    WITH others AS MATERIALIZED (
        SELECT pid, application_name, backend_xid, wait_event_type, state_change FROM pg_stat_activity
        WHERE datname = current_database() AND usename = session_user AND xact_start IS NOT NULL
            AND application_name LIKE 'pawl %%' AND application_name <> current_setting('application_name')
    ), silent AS MATERIALIZED (
        SELECT * FROM others
        WHERE wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '1 second' * %(seconds)s
    ), holding AS MATERIALIZED (
        SELECT pid, application_name FROM silent
        WHERE (backend_xid IS NOT NULL OR pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory'))
            AND pid NOT IN (SELECT pid FROM pg_locks WHERE classid = {UNHURRIED} AND objsubid = 2)
            AND (NOT %(blocking)s OR pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_locks WHERE NOT granted))
    ), doomed AS MATERIALIZED (
        SELECT pid, application_name FROM others
        WHERE wait_event_type = 'Lock' AND application_name IN (SELECT application_name FROM holding)
            AND pid NOT IN (SELECT pid FROM pg_locks WHERE classid IN ({UNHURRIED}, {STOPPING}) AND objsubid = 2)
        UNION ALL SELECT * FROM holding
    )
    SELECT application_name FROM doomed WHERE pg_terminate_backend(pid)
"""
