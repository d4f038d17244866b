"""What is particular to PostgreSQL: URLs, checks of the server, and ending stalled processes' transactions."""

import re
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import unquote

import sqlalchemy as sa

from pawl.domain.errors import PawlError

if TYPE_CHECKING:
    import psycopg

_SEVERAL_HOSTS = re.compile(r"(postgres[\w+]*://(?:[^/?]*@)?)([^/?@]*,[^/?@]*)([/?].*)?", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]+))(?::(\d{1,5}))?")
_DEFAULT_PORT = "5432"


def parse_url(text: str) -> sa.URL:
    """Parse a database URL, or raise `ValueError`. A list of hosts is moved to the query string, for SQLAlchemy."""
    found = _SEVERAL_HOSTS.fullmatch(text)
    try:
        url = sa.make_url(found[1] + (found[3] or "") if found else text)
    except sa.exc.ArgumentError:
        raise ValueError("not a database URL") from None
    if not found:
        return url
    hosts, ports = [], []
    for address in found[2].split(","):
        if not (parts := _HOST.fullmatch(address)):
            raise ValueError("not a host")
        hosts.append(unquote(parts[1] or parts[2]))
        ports.append(parts[3] or _DEFAULT_PORT)
    return url.update_query_dict({"host": ",".join(hosts), "port": ",".join(ports)})


def hosts_of(url: sa.URL) -> list[str]:
    named = url.normalized_query.get("host") or filter(None, [url.host])
    return [host for hosts in named for host in hosts.split(",")]


def on_the_primary(url: sa.URL) -> sa.URL:
    """Return the URL set to connect only to a writable server, if it lists several hosts and states no preference."""
    if not url.drivername.startswith("postgres") or len(hosts_of(url)) < 2 or "target_session_attrs" in url.query:
        return url
    return url.update_query_dict({"target_session_attrs": "read-write"})


Session: TypeAlias = "psycopg.Connection[Any]"

_TURNS = (0, 0, 1, 0, 1, 1) * 3
"""The order in which two sessions query to detect a connection pooler. It is irregular, to catch round-robin."""
_WAIT_FOR_DISK = """
    SELECT set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)
"""
"""The statement that turns on synchronous commits, even if the server's setting changes later."""
_SETTINGS = sa.text("""
    SELECT current_setting('fsync') = 'on' AS syncs,
        (SELECT reset_val FROM pg_settings WHERE name = 'synchronous_commit') AS commits,
        current_setting('synchronous_standby_names') <> '' AS has_standby,
        coalesce(inet_server_addr() <<= '127.0.0.0/8' OR inet_server_addr() = '::1', true) AS is_local
""")

_POOLED = (
    "is behind a pooler in transaction or statement mode, which loses the locks and settings of Pawl's sessions. "
    "Connect directly, or give this database a pool in session mode (PgBouncer: pool_mode=session)."
)
_NO_FSYNC = (
    "runs with fsync=off, so a crash of its machine can lose the record of a call that was made, and the call may be "
    "made again. Set fsync=on in postgresql.conf, and reload it."
)


def prepare_session(session: Session) -> None:
    """Make the session's commits wait for the disk, whatever the server's default is."""
    session.execute(_WAIT_FOR_DISK, prepare=False)
    session.commit()


def require_own_session(label: str, session: Session, connect: Callable[[], Session]) -> None:
    """Raise `PawlError` if a pooler such as PgBouncer shares this session's server connection with other clients."""
    if _backend_of(session) == session.info.backend_pid:  # a pooler announces a process id of its own making
        return
    with closing(connect()) as other:
        pairs = {(turn, _backend_of((session, other)[turn])) for turn in _TURNS}
    if not len(pairs) == len({backend for _, backend in pairs}) == 2:
        raise PawlError(f"{label} {_POOLED}", code="database_unusable")


def check_durability(label: str, connection: sa.Connection, hosts: list[str]) -> list[str]:
    """Return warnings about PostgreSQL settings that could lose commits, or raise `PawlError` if fsync is off.

    A server on this machine only gets a warning, since tests and trials run it that way.
    """
    server = connection.execute(_SETTINGS).one()
    warnings = []
    if not server.syncs:
        if not (server.is_local and all(map(_is_this_machine, hosts))):
            raise PawlError(f"{label} {_NO_FSYNC}", code="database_unusable")
        warnings.append(f"{label} {_NO_FSYNC}")
    if server.commits == "off":
        warnings.append(f"{label} has synchronous_commit=off. Pawl turns it on for its own sessions.")
    if server.commits == "local" and server.has_standby:
        warnings.append(f"{label} has synchronous_commit=local, so a failover can lose commits. Set it to on.")
    return warnings


def _backend_of(session: Session) -> int:
    session.autocommit = True  # a pooler in statement mode refuses transactions
    [(backend,)] = session.execute("SELECT pg_backend_pid()", prepare=False).fetchall()
    session.autocommit = False
    return int(backend)


def _is_this_machine(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith(("127.", "/"))


ROUTINE_EVICTION = {"seconds": 5.0, "blocking": False}
URGENT_EVICTION = {"seconds": 0.3, "blocking": True}
"""The parameters of `EVICT` for ending a stalled transaction quickly, as it blocks a pause or a kill of runs."""
EVICTION_POLL_SECONDS = 0.05

EXEMPT_LOCK = 0x70617701
"""The first number of the PostgreSQL advisory lock that keeps its transaction from being ended as stalled."""
STOP_LOCK = 0x70617703
"""The first number of the advisory lock that keeps a transaction that waits for a lock from being ended as stalled."""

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
            AND pid NOT IN (SELECT pid FROM pg_locks WHERE classid = {EXEMPT_LOCK} AND objsubid = 2)
            AND (NOT %(blocking)s OR pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_locks WHERE NOT granted))
    ), doomed AS MATERIALIZED (
        SELECT pid, application_name FROM others
        WHERE wait_event_type = 'Lock' AND application_name IN (SELECT application_name FROM holding)
            AND pid NOT IN (SELECT pid FROM pg_locks WHERE classid IN ({EXEMPT_LOCK}, {STOP_LOCK}) AND objsubid = 2)
        UNION ALL SELECT * FROM holding
    )
    SELECT application_name FROM doomed WHERE pg_terminate_backend(pid)
"""
"""The statement that ends the transactions of a process that froze or vanished while holding locks.

That only rolls them back, so it is safe even if the process was merely slow. PostgreSQL's own
timeout misses a client that stops in mid-statement, and cannot be short only while a kill waits.
"""
