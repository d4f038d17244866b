"""Declaring tables, and finding the declared ones for work that must reach them all.

Tables are declared with SQLModel and used through SQLAlchemy Core, which costs half as much for each step. Times are
text in the form of `domain.values.stamp`, exactly as they are hashed.
"""

from dataclasses import dataclass
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy import BigInteger, ColumnElement, Index, Integer, MetaData, Table, Text, TextClause, orm
from sqlmodel import Field, SQLModel

from pawl import registry
from pawl.storage.database import Lock

_metadata = MetaData()

# Compared bytewise, so that both databases sort ids and times alike.
Key = Text().with_variant(Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")


class Row(SQLModel, registry=orm.registry(metadata=_metadata)):
    """The base of every table. It has its own registry, because a Python tool may use SQLModel in this process too."""


@dataclass(frozen=True)
class CopyOptions:
    """How a backup, a restore or a move to another database copies a table."""

    skip: bool = False
    """Whether the table is left out, so that the target keeps its own rows."""
    keep_existing: bool = False
    """Whether rows that only the target has are kept."""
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
    """Wrap a text column so that the planner cannot use its indexes. SQLite has no statistics to choose by."""
    return column.concat("")


T = TypeVar("T")


@dataclass(frozen=True)
class RunRows:
    """Declares that a table's rows are deleted when the run that their `run_id` names is erased."""

    table: sa.Table
    lock: Lock | None = None
    """A lock to take before deleting, with the tenant as its subject."""
    by_retention: sa.ColumnElement[bool] | None = None
    """The condition on the rows to delete when retention, not a person, erases the run."""


@dataclass(frozen=True)
class VaultKeyColumn:
    """Declares a column that names the vault key under which its row is encrypted. That key must not be replaced."""

    column: sa.ColumnElement[Any]


def declared(kind: type[T]) -> list[T]:
    """Return the instances of `kind` that are defined in all `tables` modules, in the order of the features."""
    return [value for module in registry.parts("tables") for value in vars(module).values() if isinstance(value, kind)]


def declared_tables() -> list[sa.Table]:
    """Return every table, sorted by name."""
    return sorted(declared(sa.Table), key=lambda table: table.name)
