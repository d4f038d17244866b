"""Reading the table of covers, each of which lets a deputy vote for someone who is away."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from pawl.domain.values import stamp
from pawl.gateway.tables import covers
from pawl.storage.sql import PageOfRows, PageRequest, newest_first


def find_cover(
    connection: sa.Connection, tenant: str, cover_id: str, party: str | None = None
) -> sa.Row[*tuple[Any, ...]] | None:
    """Return one of a tenant's covers. With `party`, only if that user is its deputy or the one who is away."""
    return connection.execute(_covers_of(tenant, party).filter_by(id=cover_id)).first()


def page_of_covers(connection: sa.Connection, tenant: str, party: str | None, page: PageRequest) -> PageOfRows:
    """Read a page of a tenant's covers, or of those to which one user is a party."""
    return newest_first(connection, _covers_of(tenant, party), covers.c.id, page)


def standing_covers(connection: sa.Connection, tenant: str, **columns: str) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """List a tenant's covers that have these values and have not been withdrawn, whatever their dates."""
    return connection.execute(_covers_of(tenant).filter_by(withdrawn_at=None, **columns)).all()


def count_unended(connection: sa.Connection, tenant: str, now: datetime, **columns: str) -> int:
    """Count a tenant's covers that have these values and are in force or still to begin."""
    count = sa.select(sa.func.count()).select_from(covers).filter_by(tenant=tenant, withdrawn_at=None, **columns)
    return connection.execute(count.where(covers.c.ends_at > stamp(now))).scalar_one()


def covers_in_force(
    connection: sa.Connection, tenant: str, now: datetime, **columns: str
) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """List a tenant's covers that have these values and are in force, oldest first."""
    query = _covers_of(tenant).filter_by(withdrawn_at=None, **columns)
    query = query.where(covers.c.starts_at <= stamp(now), covers.c.ends_at > stamp(now))
    return connection.execute(query.order_by(covers.c.id)).all()


def _covers_of(tenant: str, party: str | None = None) -> sa.Select[*tuple[Any, ...]]:
    query = sa.select(covers).filter_by(tenant=tenant)
    return query if party is None else query.where((covers.c.absent == party) | (covers.c.deputy == party))
