"""Statements that every step runs. On SQLite, SQLAlchemy's part of one costs several times the database's."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

Parameters = Mapping[str, Any]


class Prepared:
    """Compiled once, and given straight to SQLite's driver. So it may use only texts, numbers and bytes."""

    def __init__(self, statement: sa.Executable, columns: Sequence[str] | None = None) -> None:
        """`columns` are those that an insert or an update sets."""
        self._statement, self._columns = statement, columns

    def rows(self, connection: sa.Connection, parameters: Parameters) -> Sequence[Sequence[Any]]:
        if (driver := _sqlite_of(connection)) is None:
            return connection.execute(self._statement, parameters).all()
        return self._directly(driver.execute, {**self._constants, **parameters})

    def run(self, connection: sa.Connection, each: Sequence[Parameters]) -> None:
        """Once for each set of parameters."""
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
