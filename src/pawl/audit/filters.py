"""The conditions that queries of events, runs and approvals have in common."""

from enum import Enum
from typing import Final, TypeAlias

import sqlalchemy as sa

Condition: TypeAlias = sa.ColumnElement[bool]
Column: TypeAlias = sa.ColumnElement[str]
Subquery: TypeAlias = sa.Select[str]
"""A query of one text column, such as the run ids in a feature's own table."""


class _AllTenants(Enum):
    ALL = "all"


ALL_TENANTS: Final = _AllTenants.ALL
"""The value to give as a query's tenant to search all tenants. No query does so by default."""

Tenants: TypeAlias = str | tuple[str, ...] | _AllTenants


def of_tenants(column: Column, tenants: Tenants) -> list[Condition]:
    """Return the conditions that confine a query to one tenant or to several. `ALL_TENANTS` needs none."""
    if tenants is ALL_TENANTS:
        return []
    return [column.in_(tenants) if isinstance(tenants, tuple) else column == tenants]


def within(column: Column, top: str) -> Condition:
    """Build the SQL condition that a column holds the id of the run `top` or of one of its descendants.

    A child's id is its parent's, a '.' and a suffix. '/' sorts just after '.', so this is a range of an index.
    """
    return (column == top) | ((column > f"{top}.") & (column < f"{top}/"))
