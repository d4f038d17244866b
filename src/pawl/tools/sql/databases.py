"""Opens the databases of SQL tools, and covers how they differ in transactions and errors."""

import re
import sqlite3
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import sqlalchemy
from sqlalchemy import URL, Connection, CursorResult, Engine
from sqlalchemy.exc import ArgumentError, DBAPIError, NoSuchModuleError, OperationalError

from pawl.storage.postgres import hosts_of, on_the_primary, parse_url
from pawl.tools.attempt import CannotSend
from pawl.tools.sql.config import SQL_NOT_CODE

_READ_ONLY = {
    "postgresql": "SET TRANSACTION READ ONLY",
    "oracle": "SET TRANSACTION READ ONLY",
    # For the session, because these commit before DDL and so leave a read-only transaction behind.
    "mysql": "SET SESSION TRANSACTION READ ONLY",
    "mariadb": "SET SESSION TRANSACTION READ ONLY",
}


class SqlDialect:
    """How a database handles transactions and errors. This base class assumes the worst, for unknown databases."""

    rolls_back = False
    """Whether an uncommitted transaction surely changes nothing.

    That is not so with MyISAM tables, with DDL in MySQL and Oracle, or with a procedure that
    commits for itself.
    """

    def open(self, url: URL, root: Path, *, read_only: bool) -> Engine:
        # Unbounded, so that stuck statements cannot starve other calls. Pinged, so that none starts on a dead link.
        return sqlalchemy.create_engine(url, pool_size=5, max_overflow=-1, pool_pre_ping=True)

    def check(self, statement: str) -> None:
        """Raise `CannotSend` for SQL that is unsafe on this database, such as several statements on PostgreSQL."""

    def begin(self, connection: Connection, *, read_only: bool) -> None:
        if read_only and (command := _READ_ONLY.get(connection.dialect.name)):
            connection.exec_driver_sql(command)

    def rows_changed(self, connection: Connection, result: CursorResult[Any]) -> int | None:
        return result.rowcount if result.rowcount >= 0 else None

    def cancel(self, driver_connection: Any) -> None:
        """Cancel the running statement. This is called from another thread, and may block."""
        for name in ("cancel_safe", "cancel", "interrupt"):
            if method := getattr(driver_connection, name, None):
                method()
                return

    def should_wait(self, error: DBAPIError) -> bool:
        """Tell whether the transaction met a lock, changed nothing, and should restart within this attempt."""
        return False

    def is_transient(self, error: DBAPIError) -> bool:
        return error.connection_invalidated or isinstance(error, OperationalError)

    def refused_commit(self, error: DBAPIError) -> bool:
        """Tell whether an error from COMMIT proves that the transaction was rolled back."""
        return False

    def remedy(self, error: DBAPIError) -> str:
        return ""


class SqliteDialect(SqlDialect):
    rolls_back = True

    def open(self, url: URL, root: Path, *, read_only: bool) -> Engine:
        name = url.database or ":memory:"
        if "uri" in url.query and name.startswith("file:"):
            name = unquote(name.removeprefix("file:"))
        if name == ":memory:":
            raise CannotSend("The tool's database is in memory, so it would always be empty. Name a file.")
        # Neither mode creates a file. SQLite's own wait for a lock cannot be interrupted, so it is kept short.
        options = {"uri": "true", "mode": "ro" if read_only else "rw", "timeout": "0.02"}
        url = url.set(database=f"file:{quote(str((root / name).resolve()))}").update_query_dict(options)
        return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)

    def begin(self, connection: Connection, *, read_only: bool) -> None:
        # Left to itself, the driver begins no transaction for DDL or for a statement that starts with WITH.
        connection.exec_driver_sql("BEGIN" if read_only else "BEGIN IMMEDIATE")

    def rows_changed(self, connection: Connection, result: CursorResult[Any]) -> int | None:
        return int(connection.exec_driver_sql("SELECT changes()").scalar_one())

    def should_wait(self, error: DBAPIError) -> bool:
        return self.code(error) == sqlite3.SQLITE_BUSY

    def is_transient(self, error: DBAPIError) -> bool:
        return self.code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)

    def refused_commit(self, error: DBAPIError) -> bool:
        return self.code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CONSTRAINT)

    def remedy(self, error: DBAPIError) -> str:
        missing = self.code(error) == sqlite3.SQLITE_CANTOPEN
        return "The file must exist, and a relative path starts at the workspace." if missing else ""

    @staticmethod
    def code(error: DBAPIError) -> int:
        return int(getattr(error.orig, "sqlite_errorcode", 0)) & 0xFF


class PostgresDialect(SqlDialect):
    rolls_back = True

    def check(self, statement: str) -> None:
        # The server would run them all, including a COMMIT among them.
        if re.search(r";\s*[^\s;]", SQL_NOT_CODE.sub(" ", statement)):
            raise CannotSend("The tool has several SQL statements. Give it one.")

    def is_transient(self, error: DBAPIError) -> bool:
        # Lost connections, conflicts, exhausted resources, cancellations and shutdowns, and locks.
        state = self.state(error)
        return state.startswith(("08", "40", "53", "57", "55P03")) if state else super().is_transient(error)

    def refused_commit(self, error: DBAPIError) -> bool:
        state = self.state(error)
        answered = bool(state) and not error.connection_invalidated
        # These come from a server or a pooler that is going down, or that says it does not know.
        return answered and not state.startswith(("08", "57P", "58", "XX", "40003"))

    def remedy(self, error: DBAPIError) -> str:
        untyped = self.state(error) in ("42P08", "42P18")
        return "The tool's statement must give the type, like CAST(:name AS text)." if untyped else ""

    @staticmethod
    def state(error: DBAPIError) -> str:
        return getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None) or ""


def dialect_of(url: URL) -> SqlDialect:
    return {"sqlite": SqliteDialect, "postgresql": PostgresDialect}.get(url.get_backend_name(), SqlDialect)()


@dataclass(frozen=True)
class ToolDatabase:
    engine: sqlalchemy.Engine
    dialect: SqlDialect
    secrets: frozenset[str]
    """The parts of the database's URL that no error may repeat."""


class Databases:
    """A thread-safe cache of SQLAlchemy engines, one for reads and one for writes to each URL."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._opened: dict[tuple[str, bool], ToolDatabase] = {}
        self._lock = threading.Lock()

    def get(self, url: str, *, read_only: bool) -> ToolDatabase:
        """Return the database at a URL, without connecting yet. Raises `CannotSend`."""
        with self._lock:
            if (url, read_only) not in self._opened:
                self._opened[url, read_only] = self._open(url, read_only)
            return self._opened[url, read_only]

    def close(self) -> None:
        with self._lock:
            while self._opened:
                self._opened.popitem()[1].engine.dispose()

    def _open(self, address: str, read_only: bool) -> ToolDatabase:
        url = _parse(address)
        dialect = dialect_of(url)
        try:
            if url.get_dialect().is_async:
                raise CannotSend(f"The driver {url.drivername} is asynchronous. Name a blocking one, or none.")
            engine = dialect.open(url, self._root, read_only=read_only)
        except NoSuchModuleError:
            raise CannotSend(f"SQLAlchemy has no dialect {url.drivername}. Check the name, or install it.") from None
        except ImportError as error:
            package = "'pawl-os[postgres]'" if url.drivername == "postgresql+psycopg" else "it beside Pawl"
            raise CannotSend(f"The database driver {error.name} is missing. Install {package}.") from None
        except (ArgumentError, TypeError, ValueError):  # their messages quote the URL
            raise CannotSend(f"The tool's URL does not suit {url.drivername}. Check its form and options.") from None
        options = (value for values in url.normalized_query.values() for value in values)
        secrets = (address, url.username, url.password, *hosts_of(url), *options)
        return ToolDatabase(engine, dialect, frozenset(filter(None, secrets)))


def _parse(address: str) -> sqlalchemy.URL:
    try:
        url = on_the_primary(parse_url(address))
    except ValueError:
        raise CannotSend("The tool's database URL is malformed. Write it like sqlite:///data.db.") from None
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    return url.difference_update_query(["autocommit"])  # every outcome here rests on there being a transaction
