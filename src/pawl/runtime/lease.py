"""The lease: a lock that lets only one process, or one cluster, advance a workspace's runs.

Safety does not depend on it, as each run has a fencing counter. But two servers would keep taking each other's runs
over, and leave the outcome of every write in flight unknown.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
import structlog
from filelock import FileLock, Timeout

from pawl.domain.errors import Conflict
from pawl.runtime.background_jobs import in_background
from pawl.storage import locks
from pawl.storage.database import Database, Postgres

log = structlog.get_logger()

_RENEW_SECONDS = 2.0

KEEPALIVES = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"
"""The TCP keepalive settings that make PostgreSQL free a lock within 30 seconds of its holder vanishing."""
WORKER_LOCKS = 0x70617702
"""The first of the two numbers that name a live worker's PostgreSQL advisory lock. The second is its worker id."""

_SESSION = f"SET lock_timeout = '1s'; {KEEPALIVES}"
_HOLDERS = sa.text("""
    SELECT count(*) FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = :lock
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
""")
_WORKERS = sa.text("SELECT count(*) FROM procrastinate_workers WHERE last_heartbeat > now() - interval '5 seconds'")
_LOCK_NOT_AVAILABLE = "55P03"


class LeaseTaken(Conflict):
    """Another process is advancing this workspace's runs."""

    code = "server_running"


@asynccontextmanager
async def lease(state: Path, database: Database, purpose: str) -> AsyncIterator[None]:
    """Hold the lock for advancing a workspace's runs, or raise `LeaseTaken`. It is freed however its holder dies."""
    with folder_lease(state, purpose):
        if not isinstance(database, Postgres):
            yield
            return
        await asyncio.to_thread(require_durability, database)
        session = _SessionLease(database)
        try:
            await asyncio.to_thread(session.renew)
            async with in_background(session.keep_renewing()):
                yield
        finally:
            session.release()


def require_durability(database: Postgres) -> None:
    """Raise `PawlError` if the database's settings are unsafe for advancing runs, and log any lesser problems."""
    for warning in database.check_durability():
        log.warning("database needs attention", why=warning)


def is_taken(state: Path, database: Database) -> bool:
    """Tell whether any process holds the lock for advancing runs, and so is serving the workspace."""
    try:
        with FileLock(state / "lease.lock", timeout=0):
            pass
    except Timeout:
        return True
    if not isinstance(database, Postgres):
        return False
    with database.read() as connection:  # asked before a migration too, when there may be no table of workers
        return bool(connection.scalar(_HOLDERS, {"lock": locks.LEASE.number()}))


def count_servers(database: Postgres) -> tuple[int, int]:
    """Count the processes that serve the database, and those of them that advance runs."""
    with database.read() as connection:
        return connection.scalar(_HOLDERS, {"lock": locks.LEASE.number()}) or 0, connection.scalar(_WORKERS) or 0


@contextmanager
def folder_lease(state: Path, purpose: str) -> Iterator[None]:
    """Hold the lock file that lets only one process advance a workspace folder's runs, or raise `LeaseTaken`."""
    lock, note = FileLock(state / "lease.lock", thread_local=False), state / "lease.holder"
    try:
        lock.acquire(timeout=0.2)  # long enough to outwait someone who is only looking
    except Timeout:
        holder = note.read_text() if note.exists() else "another process"
        raise LeaseTaken(f"This workspace is already served by {holder}. Use that one, or stop it first.") from None
    try:
        note.write_text(f"`{purpose}` (process {os.getpid()})")
        yield
    finally:
        lock.release()


class _SessionLease:
    """The PostgreSQL lock that keeps a server in another folder or machine from advancing the same runs."""

    def __init__(self, database: Postgres) -> None:
        self._database = database
        self._connection: sa.Connection | None = None

    async def keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            await asyncio.to_thread(self.renew)

    def renew(self) -> None:
        """Take the lock for advancing runs, or retake it after a database restart.

        Raise `LeaseTaken` if another process holds it. Other database errors are ignored.
        """
        try:
            if self._connection:
                self._connection.exec_driver_sql("SELECT 1")
                return
            self._connection = self._database.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            self._connection.exec_driver_sql(_SESSION)
            self._connection.execute(sa.select(sa.func.pg_advisory_lock(locks.LEASE.number())))
        except sa.exc.SQLAlchemyError as error:
            self.release()
            if getattr(getattr(error, "orig", None), "sqlstate", None) == _LOCK_NOT_AVAILABLE:
                raise LeaseTaken(
                    f"{self._database.label} is already served from elsewhere. Stop its servers and workers first."
                ) from None

    def release(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(sa.exc.SQLAlchemyError):
                connection.invalidate()  # back in the pool, it would keep the lock
                connection.close()
