"""Restricts a database connection to the listed tables, in case sqlglot misread a statement.

A view reads other tables. So the database is first asked what selecting from the listed tables
touches, and the statement may touch that and no more.
"""

import re
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from pawl.domain.values import Json
from pawl.tools.attempt import CannotSend
from pawl.tools.query.config import Query
from pawl.tools.query.statement import OWN_NAME, Confined, functions_of
from pawl.tools.sql.databases import PostgresDialect, SqliteDialect

MAX_ROW_BYTES = 256 * 1024
TOO_WIDE = f"A value or a row is larger than {MAX_ROW_BYTES // 1024} KiB. Select less."
TOO_SLOW = "The statement ran out of time. Narrow it, and check that every join has a condition."

_SAMPLE_ROWS, _SAMPLE_CHARS = 100, 2000
_SPARE_COLUMNS = 200
_STEPS_BETWEEN_CHECKS = 10_000
_TOO_WIDE_MARK = "pawl: too wide "


class Guard(ABC):
    """Makes the database itself enforce a query tool's limits. There is a subclass for each kind of database."""

    @abstractmethod
    def arm(self, connection: Connection, query: Query, confined: Confined, until: float) -> str:
        """Restrict a read-only connection, and return the SQL to run.

        `until` is by the monotonic clock. The database plans the statement here, so a mistake in it
        raises before any row is read.
        """

    def sample(self, connection: Connection, source: str, column: str) -> list[str]:
        """Return a column's first non-empty values as text, to check for personal data. Call it after the query."""
        text = f"substr(CAST({column} AS text), 1, {_SAMPLE_CHARS})"
        statement = f"SELECT {text} FROM ({source}) AS sampled WHERE length({text}) > 0 LIMIT {_SAMPLE_ROWS}"
        return list(connection.exec_driver_sql(statement).scalars())

    @abstractmethod
    def without_values(self, error: DBAPIError) -> str:
        """Describe the kind of a database error, leaving out the values that its message may quote."""

    @abstractmethod
    def limit_met(self, error: DBAPIError) -> str | None:
        """Return a message for the model if the query exceeded the time or row size limit, or else None."""


class SqliteGuard(Guard):
    """Restricts a model's query with SQLite's authorizer. Each call has its own connection, so no reset is needed."""

    def arm(self, connection: Connection, query: Query, confined: Confined, until: float) -> str:
        driver = connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        seen: set[tuple[int, str | None, str | None, str | None]] = set()
        functions = functions_of(query)

        def record(action: int, table: str | None, name: str | None, _: str | None, view: str | None) -> int:
            seen.update({(action, table, name, view), (action, table, "", None)})  # count(*) reads the column ""
            return sqlite3.SQLITE_OK

        def judge(action: int, table: str | None, name: str | None, schema: str | None, view: str | None) -> int:
            allowed = (
                action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
                or (action == sqlite3.SQLITE_TRANSACTION and table == "ROLLBACK")
                or (action == sqlite3.SQLITE_FUNCTION and str(name).lower() in functions)
                or (action == sqlite3.SQLITE_READ and not name and str(table).startswith(OWN_NAME))
                or not seen.isdisjoint({(action, table, name, view), (action, table, name, None)})
            )
            return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

        driver.set_progress_handler(lambda: time.monotonic() > until, _STEPS_BETWEEN_CHECKS)
        connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").close()  # loads the schema, unrecorded
        driver.set_authorizer(record)
        columns = _SPARE_COLUMNS
        for source in confined.sources.values():
            with connection.exec_driver_sql(f"{source} LIMIT 0") as empty:
                columns += len(empty.keys())
        driver.set_authorizer(judge)
        driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_ROW_BYTES)
        driver.setlimit(sqlite3.SQLITE_LIMIT_COLUMN, columns)
        connection.exec_driver_sql(f"EXPLAIN {confined.statement}", confined.parameters).close()
        return confined.statement

    def limit_met(self, error: DBAPIError) -> str | None:
        return {sqlite3.SQLITE_TOOBIG: TOO_WIDE, sqlite3.SQLITE_INTERRUPT: TOO_SLOW}.get(SqliteDialect.code(error))

    def sample(self, connection: Connection, source: str, column: str) -> list[str]:
        driver = connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 2**31 - 1)  # a large value in another row must not fail the call
        driver.text_factory = lambda content: content.decode(errors="replace")
        return super().sample(connection, source, column)

    def without_values(self, error: DBAPIError) -> str:
        return re.split("[:'\"]", str(error.orig))[0].removesuffix(" near ")


class PostgresGuard(Guard):
    def arm(self, connection: Connection, query: Query, confined: Confined, until: float) -> str:
        PostgresDialect().check(confined.statement)
        milliseconds = max(2, int((until - time.monotonic()) * 1000))
        connection.exec_driver_sql(
            f"SET LOCAL statement_timeout = {milliseconds}; SET LOCAL lock_timeout = {milliseconds // 2}; "
            "SET LOCAL standard_conforming_strings = on; SET LOCAL cursor_tuple_fraction = 1"
        )
        listed = {each for source in confined.sources.values() for each in _scanned(connection, source, {})}
        if not listed.issuperset(_scanned(connection, confined.statement, confined.parameters)):
            raise CannotSend(f"The statement reads what is not listed. Use only: {', '.join(query.tables)}.")
        # The driver loads a row whole, so the server measures it first. A bad cast is how plain SQL raises an error.
        size = "octet_length(CAST(ROW(found.*) AS text))"
        error = f"CAST('{_TOO_WIDE_MARK}' || {size} AS boolean)"
        return (
            f"SELECT * FROM (SELECT * FROM ({confined.statement}) AS found LIMIT {query.max_rows + 1}) AS found "
            f"WHERE CASE WHEN {size} <= {MAX_ROW_BYTES} THEN true ELSE {error} END"
        )

    def limit_met(self, error: DBAPIError) -> str | None:
        if PostgresDialect.state(error) == "22P02" and _TOO_WIDE_MARK in str(error.orig):
            return TOO_WIDE
        return TOO_SLOW if PostgresDialect.state(error) == "57014" else None

    def without_values(self, error: DBAPIError) -> str:
        """Describe an error by its exception's name, which follows the SQLSTATE and quotes no value."""
        if PostgresDialect.state(error).startswith(("21", "25")):  # too many rows, or a write: these quote nothing
            return str(error.orig).partition("\n")[0]
        return re.sub("(?<=[a-z])(?=[A-Z])", " ", type(error.orig).__name__).lower()


def _scanned(connection: Connection, statement: str, parameters: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the tables and table functions in a statement's query plan."""
    steps: list[Json] = [
        connection.exec_driver_sql(f"EXPLAIN (VERBOSE, FORMAT JSON) {statement}", parameters).scalar_one()[0]["Plan"]
    ]
    for step in steps:
        steps += step.get("Plans", ())
        if name := step.get("Relation Name") or step.get("Function Name"):
            yield step.get("Schema"), name


GUARDS: dict[str, Guard] = {"SQLite": SqliteGuard(), "PostgreSQL": PostgresGuard()}
