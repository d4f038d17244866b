"""Reading a large table in short reads, so that no snapshot stays open and no writer waits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from pawl.storage.database import Database

BATCH = 500


def in_batches(
    database: Database, query: sa.Select[*tuple[Any, ...]], *key: sa.ColumnElement[Any]
) -> Iterator[Sequence[sa.Row[*tuple[Any, ...]]]]:
    """Yield a query's rows in the order of `key`, which must be unique and among its columns."""
    first = rest = query.order_by(*key).limit(BATCH)
    while True:
        with database.read() as connection:
            rows = connection.execute(rest).all()
        if not rows:
            return
        yield rows
        rest = first.where(sa.tuple_(*key) > tuple(rows[-1]._mapping[column] for column in key))


@dataclass(frozen=True)
class Scan:
    """A read of a large table that its owner has prepared for someone else. It yields batches of rows."""

    database: Database
    query: sa.Select[*tuple[Any, ...]]
    key: tuple[sa.ColumnElement[Any], ...]

    def __iter__(self) -> Iterator[Sequence[sa.Row[*tuple[Any, ...]]]]:
        return in_batches(self.database, self.query, *self.key)

    def count(self) -> int:
        """Count the rows, so that progress can be shown."""
        with self.database.read() as connection:
            return connection.scalar(self.query.with_only_columns(sa.func.count(), maintain_column_froms=True)) or 0
