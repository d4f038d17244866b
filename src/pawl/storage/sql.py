"""Ways to run a query: precompiled, by page, streamed, or in batches of short reads."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from pawl.storage.database import Database

AnySelect: TypeAlias = sa.Select[*tuple[Any, ...]]
AnyRow: TypeAlias = sa.Row[*tuple[Any, ...]]
Parameters: TypeAlias = Mapping[str, Any]


class Prepared:
    """A statement that is compiled once, and on SQLite is given straight to the driver.

    SQLAlchemy's overhead is several times SQLite's own work, which matters for statements that
    every step runs. Parameters may only be texts, numbers and bytes.
    """

    def __init__(self, statement: sa.Executable, columns: Sequence[str] | None = None) -> None:
        """Prepare a statement. `columns` are those that an insert or an update sets."""
        self._statement, self._columns = statement, columns

    def rows(self, connection: sa.Connection, parameters: Parameters) -> Sequence[Sequence[Any]]:
        if (driver := _sqlite_of(connection)) is None:
            return connection.execute(self._statement, parameters).all()
        return self._directly(driver.execute, {**self._constants, **parameters})

    def run(self, connection: sa.Connection, each: Sequence[Parameters]) -> None:
        """Execute the statement once for each set of parameters."""
        if (driver := _sqlite_of(connection)) is None:
            connection.execute(self._statement, each)
        else:
            self._directly(driver.executemany, each)

    @cached_property
    def _compiled(self) -> sa.Compiled:
        assert isinstance(self._statement, sa.ClauseElement)
        return self._statement.compile(dialect=sqlite.dialect(paramstyle="named"), column_keys=self._columns)

    @cached_property
    def _sql(self) -> str:
        return str(self._compiled)

    @cached_property
    def _constants(self) -> Parameters:
        return self._compiled.params or {}

    def _directly(self, execute: Callable[[str, Any], sqlite3.Cursor], parameters: object) -> list[Sequence[Any]]:
        try:
            return execute(self._sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise sa.exc.DBAPIError.instance(self._sql, None, error, sqlite3.Error, hide_parameters=True) from error


def _sqlite_of(connection: sa.Connection) -> sqlite3.Connection | None:
    driver = connection.connection.dbapi_connection
    if not isinstance(driver, sqlite3.Connection):
        return None
    if not driver.in_transaction and not connection.in_transaction():  # or a reader's view would begin only later
        connection.begin()
    return driver


PageOfRows: TypeAlias = tuple[Sequence[AnyRow], str | None]
"""The rows of one page, and the cursor of the next if there is one."""


class PageRequest(NamedTuple):
    """Which page of a query's rows to read: at most `limit` rows whose sort key is below `cursor`."""

    cursor: str | None
    limit: int


def newest_first(
    connection: sa.Connection, query: AnySelect, key: sa.ColumnElement[str], page: PageRequest
) -> PageOfRows:
    """Return one page of a query's rows in descending order of `key`, and the cursor of the next page, if any."""
    if page.cursor:
        query = query.where(key < page.cursor)
    rows = connection.execute(query.order_by(key.desc()).limit(page.limit + 1)).all()
    if len(rows) <= page.limit:
        return rows, None
    return rows[: page.limit], rows[page.limit - 1]._mapping[key]


BATCH = 500


def streamed(connection: sa.Connection, query: AnySelect) -> Iterator[AnyRow]:
    """Yield a query's rows without holding them all in memory."""
    with connection.execute(query.execution_options(yield_per=BATCH)) as rows:
        for batch in rows.partitions():
            yield from batch


def in_batches(database: Database, query: AnySelect, *key: sa.ColumnElement[Any]) -> Iterator[Sequence[AnyRow]]:
    """Yield a query's rows in short reads, so that no snapshot stays open.

    They come in the order of `key`, which must be unique and among the query's columns.
    """
    first = remaining = query.order_by(*key).limit(BATCH)
    while True:
        with database.read() as connection:
            rows = connection.execute(remaining).all()
        if not rows:
            return
        yield rows
        remaining = first.where(sa.tuple_(*key) > tuple(rows[-1]._mapping[column] for column in key))


@dataclass(frozen=True)
class Scan:
    """A query that reads a large table in batches, so that other packages can iterate its rows without writing SQL."""

    database: Database
    query: AnySelect
    key: tuple[sa.ColumnElement[Any], ...]

    def __iter__(self) -> Iterator[Sequence[AnyRow]]:
        return in_batches(self.database, self.query, *self.key)

    def count(self) -> int:
        """Count the rows, so that progress can be shown."""
        with self.database.read() as connection:
            return connection.scalar(self.query.with_only_columns(sa.func.count(), maintain_column_froms=True)) or 0
