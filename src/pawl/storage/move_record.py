"""Marking a SQLite file whose data has moved to another database, so that it is not served again.

Serving it would fork the audit log, and make valid again every approval used and key revoked since.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from pawl.domain.errors import Conflict, Unavailable

_moves = sa.Table(
    "departure",
    sa.MetaData(),
    sa.Column("move", sa.Text, nullable=False),
    sa.Column("destination", sa.Text, nullable=False),
    sa.Column("arrived", sa.Boolean, nullable=False),
)
_TIMEOUT_SECONDS = 2


class MoveRecord(NamedTuple):
    """The record, left in a SQLite file, of a move to another database."""

    move: str
    destination: str
    """The address, without credentials, of the database to which this SQLite file's data was moved."""
    arrived: bool = False
    """Whether the data is known to have reached the new database. If not, only that database can tell."""


class MovedAway(Conflict):
    """The error for opening a SQLite file whose data has moved, or is half moved."""

    code = "database_moved"

    def __init__(self, move: MoveRecord) -> None:
        to = move.destination
        if move.arrived:
            super().__init__(f"This workspace's database has moved to {to}. Name that as 'database' in pawl.yaml.")
        else:
            super().__init__(f"A move to {to} was interrupted. Run `pawl migrate --to` with that URL again.")


def find_move(connection: sa.Connection) -> MoveRecord | None:
    if not sa.inspect(connection).has_table(_moves.name):
        return None
    row = connection.execute(sa.select(_moves)).first()
    return MoveRecord(*row) if row else None


def record_move(connection: sa.Connection, move: MoveRecord) -> None:
    """Mark a SQLite file as having had its data moved to another database, and commit."""
    _moves.create(connection, checkfirst=True)
    connection.execute(sa.delete(_moves))
    connection.execute(sa.insert(_moves), move._asdict())
    connection.commit()


def cancel_move(connection: sa.Connection) -> None:
    _moves.drop(connection)
    connection.commit()


@contextmanager
def open_exclusively(path: Path) -> Iterator[sa.Connection]:
    """Open the only connection to a SQLite file, so that nobody writes while it is copied."""
    url = sa.URL.create("sqlite", database=str(path))
    engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": _TIMEOUT_SECONDS})
    with ExitStack() as stack:
        try:
            connection = stack.enter_context(engine.connect())
            for statement in ("PRAGMA locking_mode=EXCLUSIVE", "PRAGMA synchronous=FULL", "BEGIN EXCLUSIVE"):
                connection.exec_driver_sql(statement)
            connection.commit()
        except sa.exc.DBAPIError as error:
            if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                message = f"Another process has {path} open. Stop it, or let it finish."
                raise Conflict(message, code="server_running") from None
            message = f"The database {path} cannot be used: {error.orig}. Check that it is whole."
            raise Unavailable(message, code="database_unavailable") from None
        yield connection
