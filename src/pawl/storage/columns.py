"""The base class, column types and helpers with which each package declares its tables.

Tables are declared with SQLModel and used through SQLAlchemy Core, which costs half as much for each step.
Times are text in the form of `domain.values.stamp`, exactly as they are hashed.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Index, Integer, MetaData, Table, Text, TextClause
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

_metadata = MetaData()

# Compared bytewise, so that both databases sort ids and times alike.
Key = Text().with_variant(Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")


class Row(SQLModel, registry=registry(metadata=_metadata)):
    """The base of every table. It has its own registry, because a Python tool may use SQLModel in this process too."""


@dataclass(frozen=True)
class CopyOptions:
    """How a backup, a restore or a move to another database copies a table."""

    skip: bool = False
    """The table is not copied, and the target keeps its own rows."""
    keep_existing: bool = False
    """Rows that only the target has are kept."""
    rows_at_once: int = 250


def copy_options(**options: Any) -> dict[str, Any]:
    """Return the last item of `__table_args__` for a table that needs other `CopyOptions` than the default."""
    return {"info": {"copy": CopyOptions(**options)}}


def table_of(row: type[Row]) -> Table:
    """Return the SQLAlchemy Core table that a class declares."""
    return _metadata.tables[str(row.__tablename__)]


def column(kind: Any, **options: Any) -> Any:
    """Declare a column of an SQLAlchemy type."""
    return Field(sa_type=kind, **options)


def partial_index(name: str, condition: TextClause, *columns: str) -> Index:
    """Declare an index of the rows that meet a condition, on both databases."""
    return Index(name, *columns, sqlite_where=condition, postgresql_where=condition)


def unindexed(column: ColumnElement[str]) -> ColumnElement[str]:
    """Return the same text in a form that keeps the planner off its indexes. SQLite has no statistics to choose by."""
    return column.concat("")
