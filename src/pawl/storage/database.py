"""Transactions on SQLite and PostgreSQL. A write returns only once its commit is on disk."""

import asyncio
import hashlib
import os
import queue
import secrets
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import sqlalchemy as sa
from sqlalchemy import Connection, Engine, Table
from sqlalchemy.dialects import postgresql, sqlite

from pawl.domain.errors import PawlError, Unavailable
from pawl.storage import postgres, unused_space
from pawl.storage.postgres import hosts_of, on_the_primary

T = TypeVar("T")

_BATCH = 64
_POSTGRES_WRITERS = 8
_CLOSED = "Pawl is shutting down. Try again when it is back."
_CHECKPOINT_ATTEMPT_MS = 100
_TABLE_WRITERS = sa.text(
    "SELECT virtualtransaction FROM pg_locks WHERE relation = CAST(:table AS regclass) AND mode = 'RowExclusiveLock' "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


@dataclass(frozen=True)
class Lock:
    """A kind of advisory lock. `pawl.storage.locks` lists them all."""

    name: str
    """The lock's name. If each tenant or run has a lock of its own, `{}` stands for that tenant's or run's id."""

    def number(self, subject: str = "") -> int:
        """Return the number by which PostgreSQL knows the lock."""
        name = self.name.format(subject)
        return int.from_bytes(hashlib.sha256(f"pawl:{name}".encode()).digest()[:8], signed=True)


@dataclass
class Transaction:
    """An open write transaction, with the callbacks to run after it commits."""

    connection: Connection
    after_commit: list[Callable[[], None]] = field(default_factory=list)

    def lock(self, lock: Lock, subject: str = "", *, shared: bool = False) -> None:
        """Hold a lock until the transaction ends. SQLite needs none: its one writer excludes all others."""
        if self.connection.dialect.name == "postgresql":
            take = sa.func.pg_advisory_xact_lock_shared if shared else sa.func.pg_advisory_xact_lock
            self.connection.execute(sa.select(take(lock.number(subject))))

    def exempt_from_eviction(self) -> None:
        """Keep other processes from terminating this transaction as stalled when it is idle for long."""
        if self.connection.dialect.name == "postgresql":
            self.connection.execute(sa.select(sa.func.pg_advisory_xact_lock_shared(postgres.EXEMPT_LOCK, 0)))

    def skip_fsync(self) -> None:
        """Let the commit return before it is on disk, for writes that a crash may forget. SQLite always waits."""
        if self.connection.dialect.name == "postgresql":
            self.connection.exec_driver_sql("SET LOCAL synchronous_commit = off")

    def upsert(self, table: Table, *rows: dict[str, Any], replace: bool = True) -> None:
        """Insert rows. One whose primary key exists is replaced, or skipped without `replace`."""
        self.connection.execute(_upsert(self.connection.dialect.name, table, tuple(rows[0]) if replace else ()), rows)


@cache
def _upsert(dialect: str, table: Table, replaced: tuple[str, ...]) -> sa.Executable:
    insert = (postgresql.insert if dialect == "postgresql" else sqlite.insert)(table)
    if not replaced:
        return insert.on_conflict_do_nothing()
    changes = {name: insert.excluded[name] for name in replaced}
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes)


class Database(ABC):
    """A SQLite or PostgreSQL database, with the same reads and writes on both."""

    engine: Engine
    label: str
    """The database's name for messages, without credentials."""
    is_shared: ClassVar[bool]
    """Whether several processes can serve the database at once."""

    @abstractmethod
    def submit(self, work: Callable[[Transaction], T]) -> Future[T]:
        """Run `work` in a transaction on another thread. If it raises, nothing that it wrote is kept."""

    def write(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a transaction, and return its result after the commit."""
        return self.submit(work).result()

    def write_urgently(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a transaction that no stalled process can delay. This is for pausing or killing runs."""
        return self.write(work)

    async def write_async(self, work: Callable[[Transaction], T]) -> T:
        return await asyncio.wrap_future(self.submit(work))

    def check_durability(self) -> list[str]:
        """Return warnings about database settings that could lose commits, or raise `PawlError` if one is unsafe."""
        return []

    def is_whole(self) -> bool:
        """Tell whether a SQLite file is undamaged, by reading every page. Raises `Unavailable` if it cannot be read."""
        return True

    def wait_for_inserts(self, table: Table, seconds: float) -> bool:
        """Wait until each insert that already has an id in the table is committed or rolled back. False on timeout."""
        return True

    def empty_log(self, seconds: float = 2.0, *, rewrite: bool = False) -> bool:
        """Empty a database file's write-ahead log, which keeps deleted text. With `rewrite`, first rewrite the file.

        Return False if a read that outlasted `seconds`, or a full disk, prevented it.
        """
        return True

    def read_unused_space(self) -> bytes | None:
        """Return the leftover bytes in a SQLite file's pages, which may be deleted data. None if it cannot be read."""
        return b""

    def drop_old_versions(self, *tables: Table) -> None:  # noqa: B027  only PostgreSQL keeps them
        """Have PostgreSQL discard the deleted and overwritten rows of these tables now or, if they are busy, later."""

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Open a connection that sees one consistent snapshot, however long it is held."""
        with self._translate_errors(), self.engine.connect() as connection:
            if connection.dialect.name == "postgresql":
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.IntegrityError, sa.exc.DataError, sa.exc.ProgrammingError) as error:
            if "permission denied" not in str(error.orig):
                raise  # our mistake, which waiting will not cure
            raise self.unavailable(error) from error
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            raise self.unavailable(error) from error

    def unavailable(self, error: Exception) -> Unavailable:
        cause = (str(getattr(error, "orig", error)).splitlines() or ["no reason given"])[0]
        message = f"{self.label} cannot be used: {cause}. Check that it is reachable, whole and has space."
        return Unavailable(message, code="database_unavailable")


@dataclass
class _Job:
    work: Callable[[Transaction], Any]
    future: Future[Any] = field(default_factory=Future)


class Sqlite(Database):
    """A SQLite file, written by one thread. Queued writes share a commit, and so an fsync."""

    is_shared = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self.label = f"The database {path}"
        url = sa.URL.create("sqlite", database=str(path))
        self.engine = sa.create_engine(url, connect_args={"timeout": 30}, max_overflow=-1, hide_parameters=True)
        sa.event.listen(self.engine, "connect", self._configure)
        sa.event.listen(self.engine, "begin", self._begin)
        self._writing = self.engine.execution_options(writes=True)
        self._connection: Connection | None = None
        """The connection of the writer thread."""
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._closed = False
        self._writer = threading.Thread(target=self._serve, name="pawl-writer", daemon=True)
        self._writer.start()

    def submit(self, work: Callable[[Transaction], T]) -> Future[T]:
        if self._closed:
            raise Unavailable(_CLOSED, code="database_unavailable")
        job = _Job(work)
        self._jobs.put(job)
        return job.future

    def close(self) -> None:
        self._closed = True
        self._jobs.put(None)
        self._writer.join()
        super().close()

    def is_whole(self) -> bool:
        with self.read() as connection:
            return bool(connection.exec_driver_sql("PRAGMA quick_check").scalar() == "ok")

    def empty_log(self, seconds: float = 2.0, *, rewrite: bool = False) -> bool:
        with suppress(sqlite3.OperationalError), closing(self.engine.raw_connection()) as connection:
            connection.detach()  # so that the pool is not left with an impatient connection
            with closing(connection.cursor()) as cursor:
                if rewrite:
                    cursor.execute("VACUUM")
                # Writers also wait while a checkpoint waits for readers, so it tries often and briefly.
                cursor.execute(f"PRAGMA busy_timeout={_CHECKPOINT_ATTEMPT_MS}")
                deadline = time.monotonic() + seconds
                while True:
                    cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                    [(busy, *_)] = cursor.fetchall()
                    if not busy or time.monotonic() > deadline:
                        return not busy
                    time.sleep(2 * _CHECKPOINT_ATTEMPT_MS / 1000)
        return False

    def read_unused_space(self) -> bytes | None:
        return unused_space.read_unused_space(self._path)

    @staticmethod
    def _configure(connection: sqlite3.Connection, _record: object) -> None:
        connection.isolation_level = None  # the driver would begin late, and never for a read
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON", "wal_autocheckpoint=4000"):
            connection.execute(f"PRAGMA {pragma}")

    @staticmethod
    def _begin(connection: Connection) -> None:
        begin = "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
        _driver_of(connection).execute(begin)

    def _serve(self) -> None:
        while True:
            batch = [self._jobs.get()]
            while len(batch) < _BATCH and not self._jobs.empty():
                batch.append(self._jobs.get())
            if jobs := [job for job in batch if job and job.future.set_running_or_notify_cancel()]:
                self._commit(jobs)
            if None in batch:
                return self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(sa.exc.SQLAlchemyError):
                connection.close()

    def _commit(self, jobs: list[_Job]) -> None:
        done: list[tuple[_Job, Transaction, Any]] = []
        refused: list[tuple[_Job, Exception]] = []
        try:
            with self._translate_errors():
                if self._connection is None:
                    self._connection = self._writing.connect()
                connection = self._connection
                with connection.begin():
                    driver = _driver_of(connection)
                    for job in jobs:
                        transaction = Transaction(connection)
                        driver.execute("SAVEPOINT job")
                        try:
                            done.append((job, transaction, job.work(transaction)))
                        except sa.exc.OperationalError:
                            raise  # a full disk, say: SQLite may already have rolled the whole batch back
                        except Exception as error:
                            driver.execute("ROLLBACK TO job")
                            refused.append((job, error))
                        driver.execute("RELEASE job")
        except Exception as error:
            self._disconnect()
            failure = self.unavailable(error) if isinstance(error, sqlite3.Error) else error
            done, refused = [], [(job, failure) for job in jobs]
        for job, transaction, result in done:
            for callback in transaction.after_commit:
                callback()
            job.future.set_result(result)
        for job, cause in refused:
            job.future.set_exception(cause)


def _driver_of(connection: Connection) -> sqlite3.Connection:
    driver = connection.connection.dbapi_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver


class Postgres(Database):
    """A PostgreSQL database. Writers run in parallel, and exclude each other with locks."""

    is_shared = True

    def __init__(self, url: sa.URL) -> None:
        url, self._hosts = on_the_primary(url), hosts_of(url)
        self.label = f"The database {url.database} on {', '.join(self._hosts) or 'this machine'}"
        options = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "client_encoding": "utf8"}
        options |= {"keepalives_idle": 10, "keepalives_interval": 5}  # or a reply from a lost host is awaited for hours
        options["application_name"] = f"pawl {os.getpid()} {secrets.token_hex(4)}"
        try:
            self.engine = sa.create_engine(
                url.set(drivername="postgresql+psycopg"),
                connect_args=options,
                isolation_level="READ COMMITTED",  # after waiting for a lock, see what its holder wrote
                pool_size=_POSTGRES_WRITERS + 4,
                pool_pre_ping=True,
                hide_parameters=True,
            )
        except sa.exc.ArgumentError:
            message = "The database's URL has hosts and ports that do not pair up. Check its form."
            raise PawlError(message, code="invalid_url") from None
        except ImportError:
            message = "PostgreSQL needs its driver. Install Pawl with the extra 'postgres'."
            raise PawlError(message, code="extra_missing") from None
        self.connection_options: dict[str, Any] = {**self.engine.dialect.create_connect_args(url)[1], **options}
        """The arguments for opening a psycopg connection outside the pool."""
        self._writers = ThreadPoolExecutor(_POSTGRES_WRITERS, "pawl-writer")
        self._has_own_sessions = False
        sa.event.listen(self.engine, "connect", self._configure, insert=True)

    def check_durability(self) -> list[str]:
        with self.read() as connection:
            return postgres.check_durability(self.label, connection, self._hosts)

    def wait_for_inserts(self, table: Table, seconds: float) -> bool:
        # A lower id may commit later than a higher one. Whoever has drawn one holds a lock on the table until then.
        query = _TABLE_WRITERS.bindparams(table=table.name)
        deadline = time.monotonic() + seconds
        with self.read() as connection:
            writers = set(connection.scalars(query))
            while writers and time.monotonic() < deadline:
                time.sleep(0.005)
                writers &= set(connection.scalars(query))
        return not writers

    def drop_old_versions(self, *tables: Table) -> None:
        names = ", ".join(table.name for table in tables)
        with suppress(sa.exc.DBAPIError), self.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE, SKIP_LOCKED) {names}")  # ANALYZE replaces its samples

    def submit(self, work: Callable[[Transaction], T]) -> Future[T]:
        try:
            return self._writers.submit(self._commit, work)
        except RuntimeError:
            raise Unavailable(_CLOSED, code="database_unavailable") from None

    def write_urgently(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a transaction on the caller's thread, as a stalled process may block all writer threads."""

        def stop(transaction: Transaction) -> T:
            transaction.connection.execute(sa.select(sa.func.pg_advisory_xact_lock_shared(postgres.STOP_LOCK, 0)))
            return work(transaction)

        done = threading.Event()
        threading.Thread(target=self._evict_blockers, args=(done,), name="pawl-evictor", daemon=True).start()
        try:
            return self._commit(stop)
        finally:
            done.set()

    def close(self) -> None:
        self._writers.shutdown()
        super().close()

    def _configure(self, session: postgres.Session, _record: object) -> None:
        if not self._has_own_sessions:
            connect = partial(type(session).connect, **self.connection_options)
            postgres.require_own_session(self.label, session, connect)
            self._has_own_sessions = True
        postgres.prepare_session(session)

    def _evict_blockers(self, done: threading.Event) -> None:
        while not done.wait(postgres.EVICTION_POLL_SECONDS):
            with suppress(Unavailable), self.read() as connection:
                connection.exec_driver_sql(postgres.EVICT, postgres.URGENT_EVICTION)

    def _commit(self, work: Callable[[Transaction], T]) -> T:
        with self._translate_errors(), self.engine.begin() as connection:
            transaction = Transaction(connection)
            result = work(transaction)
        for callback in transaction.after_commit:
            callback()
        return result
