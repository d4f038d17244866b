"""What the owners of tables declare in their `tables` modules, for work that has to reach every table."""

from dataclasses import dataclass
from typing import Any, TypeVar

import sqlalchemy as sa

from pawl import registry
from pawl.storage.database import Lock

T = TypeVar("T")


@dataclass(frozen=True)
class RunRows:
    """Declares that a table's rows are deleted when the run that their `run_id` names is erased."""

    table: sa.Table
    lock: Lock | None = None
    """Taken first, with the tenant as its subject."""
    by_retention: sa.ColumnElement[bool] | None = None
    """If the run is erased for its age, and not at a person's request, only the rows that meet this are deleted."""


@dataclass(frozen=True)
class VaultKeyColumn:
    """Declares a column that names the vault key under which its row is encrypted. That key must not be replaced."""

    column: sa.ColumnElement[Any]


def declared(kind: type[T]) -> list[T]:
    """Return the values of one class in every `tables` module, in the order of the features."""
    return [value for module in registry.parts("tables") for value in vars(module).values() if isinstance(value, kind)]


def declared_tables() -> list[sa.Table]:
    """Return every table, sorted by name."""
    return sorted(declared(sa.Table), key=lambda table: table.name)
