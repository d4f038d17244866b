"""What the promises need of PostgreSQL: sessions that stay Pawl's own, and commits that are on disk."""

from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeAlias

import sqlalchemy as sa

from pawl.domain.errors import PawlError

if TYPE_CHECKING:
    import psycopg

Session: TypeAlias = "psycopg.Connection[Any]"

_TURNS = (0, 0, 1, 0, 1, 1) * 3
"""Which of two sessions speaks. It is irregular, so that a pooler that deals connections in turn shows too."""
_WAIT_FOR_DISK = """
    SELECT set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)
"""
"""Set even when it is already on, so that the session does not follow a later change of the server's setting."""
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
    """Raise `PawlError` if a pooler hands this session's connection to the server to other clients."""
    if _backend_of(session) == session.info.backend_pid:  # a pooler announces a process id of its own making
        return
    with closing(connect()) as other:
        pairs = {(turn, _backend_of((session, other)[turn])) for turn in _TURNS}
    if not len(pairs) == len({backend for _, backend in pairs}) == 2:
        raise PawlError(f"{label} {_POOLED}", code="database_unusable")


def check_durability(label: str, connection: sa.Connection, hosts: list[str]) -> list[str]:
    """Return warnings about the server's settings. Raise `PawlError` for a server that does not write to disk.

    One on this machine is only warned of, as that is how tests and trials run it.
    """
    server, warnings = connection.execute(_SETTINGS).one(), []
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
