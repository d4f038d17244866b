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
    """Whether backups, restores and moves leave this table out, so that the target database keeps its own rows."""
    keep_existing: bool = False
    """Whether a restore or a move keeps the table's rows that exist only in the target database."""
    rows_at_once: int = 250


def copy_options(**options: Any) -> dict[str, Any]:
    """Set how backups, restores and moves copy a table. Put the result last in the table's `__table_args__`."""
    return {"info": {"copy": CopyOptions(**options)}}


def table_of(row: type[Row]) -> Table:
    """Return the SQLAlchemy Core table that a class declares."""
    return _metadata.tables[str(row.__tablename__)]


def column(kind: Any, **options: Any) -> Any:
    """Declare a SQLModel field whose column has the SQLAlchemy type `kind`."""
    return Field(sa_type=kind, **options)


def partial_index(name: str, condition: TextClause, *columns: str) -> Index:
    """Declare an index of only the rows that meet a condition, for both SQLite and PostgreSQL."""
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
    """The lock to take, for the run's tenant, before deleting an erased run's rows from this table."""
    by_retention: sa.ColumnElement[bool] | None = None
    """Limits which of a run's rows are deleted when it is erased for its age, and not at a person's request."""


@dataclass(frozen=True)
class VaultKeyColumn:
    """Declares a column that names the vault key that encrypts its row, so that a key in use is not replaced."""

    column: sa.ColumnElement[Any]


def declared(kind: type[T]) -> list[T]:
    """Collect the instances of `kind`, such as `RunRows`, from every package's `tables` module, in feature order."""
    return [value for module in registry.parts("tables") for value in vars(module).values() if isinstance(value, kind)]


def declared_tables() -> list[sa.Table]:
    """Return every table, sorted by name."""
    return sorted(declared(sa.Table), key=lambda table: table.name)
