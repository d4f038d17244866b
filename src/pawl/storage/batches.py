"""Reading a large table in short reads, so that no snapshot stays open and no writer waits."""

from collections.abc import Iterator, Sequence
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
