"""Reading a table one page at a time, newest first."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

PageOfRows: TypeAlias = tuple[Sequence[sa.Row[*tuple[Any, ...]]], str | None]
"""The rows of one page, and the cursor of the next if there is one."""


class PageRequest(NamedTuple):
    """Which page to read: at most `limit` rows whose key is below `cursor`."""

    cursor: str | None
    limit: int


def newest_first(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], key: sa.ColumnElement[str], page: PageRequest
) -> PageOfRows:
    """Return one page of a query's rows in descending order of `key`, and the cursor of the next page, if any."""
    if page.cursor:
        query = query.where(key < page.cursor)
    rows = connection.execute(query.order_by(key.desc()).limit(page.limit + 1)).all()
    if len(rows) <= page.limit:
        return rows, None
    return rows[: page.limit], rows[page.limit - 1]._mapping[key]
