"""Reading the table of legal holds. `erasure` works out which runs a hold covers."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from pawl.audit import tables
from pawl.storage.paging import PageOfRows, PageRequest, newest_first

_holds = tables.holds.c


def find_hold(connection: sa.Connection, tenant: str, hold_id: str) -> sa.Row[*tuple[Any, ...]] | None:
    """Return one of a tenant's holds, released or not."""
    return connection.execute(sa.select(tables.holds).filter_by(id=hold_id, tenant=tenant)).first()


def page_of_holds(connection: sa.Connection, tenant: str, page: PageRequest, *, released: bool) -> PageOfRows:
    """Read a page of a tenant's holds that are in force, and with `released` the others too."""
    query = sa.select(tables.holds).filter_by(tenant=tenant)
    return newest_first(connection, query if released else query.filter_by(released_at=None), _holds.id, page)


def held_targets(connection: sa.Connection, tenant: str) -> set[tuple[str, str]]:
    """Return the scope and target of each of a tenant's holds that is in force."""
    active = sa.select(_holds.scope, _holds.target).filter_by(tenant=tenant, released_at=None)
    return {(scope, target) for scope, target in connection.execute(active)}


def all_holds(connection: sa.Connection) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """List the holds of every tenant, released or not."""
    return connection.execute(sa.select(tables.holds)).all()
