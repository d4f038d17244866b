"""Database queries for API keys, sign-ins and "covers": appointments of deputies to vote for absent approvers."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, TypeAlias

import sqlalchemy as sa

from pawl.audit.actors import with_user_id
from pawl.domain.values import stamp
from pawl.gateway.tables import covers, keys, sign_ins, uses
from pawl.storage.sql import PageOfRows, PageRequest, newest_first

_Row: TypeAlias = sa.Row[*tuple[Any, ...]]
_NAMED_SIGN_INS = with_user_id(sa.select(sign_ins), sign_ins.c.id)


def find_cover(connection: sa.Connection, tenant: str, cover_id: str, party: str | None = None) -> _Row | None:
    """Return a deputy appointment by id. With `party`, only if that user is the deputy or the absent person."""
    return connection.execute(_covers_of(tenant, party).filter_by(id=cover_id)).first()


def page_of_covers(connection: sa.Connection, tenant: str, party: str | None, page: PageRequest) -> PageOfRows:
    """Read a page of a tenant's deputy appointments, or of those in which `party` is the deputy or is absent."""
    return newest_first(connection, _covers_of(tenant, party), covers.c.id, page)


def standing_covers(connection: sa.Connection, tenant: str, **columns: str) -> Sequence[_Row]:
    """List the deputy appointments that match `columns` and have not been withdrawn, whatever their dates."""
    return connection.execute(_covers_of(tenant).filter_by(withdrawn_at=None, **columns)).all()


def count_unended(connection: sa.Connection, tenant: str, now: datetime, **columns: str) -> int:
    """Count the deputy appointments that match `columns`, and are current or still to begin."""
    count = sa.select(sa.func.count()).select_from(covers).filter_by(tenant=tenant, withdrawn_at=None, **columns)
    return connection.execute(count.where(covers.c.ends_at > stamp(now))).scalar_one()


def covers_in_force(connection: sa.Connection, tenant: str, now: datetime, **columns: str) -> Sequence[_Row]:
    """List the current deputy appointments that match `columns`, oldest first."""
    query = _covers_of(tenant).filter_by(withdrawn_at=None, **columns)
    query = query.where(covers.c.starts_at <= stamp(now), covers.c.ends_at > stamp(now))
    return connection.execute(query.order_by(covers.c.id)).all()


def _covers_of(tenant: str, party: str | None = None) -> sa.Select[*tuple[Any, ...]]:
    query = sa.select(covers).filter_by(tenant=tenant)
    return query if party is None else query.where((covers.c.absent == party) | (covers.c.deputy == party))


def key_exists(connection: sa.Connection, key_id: str) -> bool:
    """Tell whether any tenant has a key with this id."""
    return connection.scalar(sa.select(keys.c.id).filter_by(id=key_id)) is not None


def has_had_key(connection: sa.Connection, actor: str) -> bool:
    """Tell whether a user has a key, even one that is revoked or has expired."""
    return connection.scalar(sa.select(keys.c.id).filter_by(actor=actor)) is not None


def find_key(connection: sa.Connection, tenant: str, key_id: str) -> _Row | None:
    """Return one of a tenant's API keys, even if it is revoked or has expired."""
    return connection.execute(sa.select(keys).filter_by(id=key_id, tenant=tenant)).first()


def page_of_keys(connection: sa.Connection, tenant: str, page: PageRequest) -> PageOfRows:
    """Read a page of a tenant's API keys, including revoked and expired ones."""
    return newest_first(connection, sa.select(keys).filter_by(tenant=tenant), keys.c.id, page)


def keys_in_force(connection: sa.Connection, tenant: str, now: datetime) -> Sequence[_Row]:
    """List a tenant's API keys that are neither revoked nor expired, oldest first, with their last use (`used_at`)."""
    unexpired = keys.c.expires_at.is_(None) | (keys.c.expires_at > stamp(now))
    query = sa.select(keys, uses.c.used_at).outerjoin(uses, uses.c.id == keys.c.id)
    query = query.where(keys.c.tenant == tenant, keys.c.revoked_at.is_(None), unexpired)
    return connection.execute(query.order_by(keys.c.id)).all()


def unrevoked_keys(connection: sa.Connection) -> Sequence[sa.Row[str, str]]:
    """List the id and tenant of every key that has not been revoked."""
    return connection.execute(sa.select(keys.c.id, keys.c.tenant).filter_by(revoked_at=None)).all()


def find_sign_in(connection: sa.Connection, tenant: str, user_id: str) -> _Row | None:
    """Return the row of a user's latest sign-in through the identity provider, with their name as `user_id`."""
    is_theirs = _NAMED_SIGN_INS.selected_columns.user_id == user_id
    return connection.execute(_NAMED_SIGN_INS.where(sign_ins.c.tenant == tenant, is_theirs)).first()


def page_of_sign_ins(connection: sa.Connection, tenant: str, page: PageRequest) -> PageOfRows:
    """Read a page of the rows that hold each user's latest sign-in, with the user's name as `user_id`."""
    return newest_first(connection, _NAMED_SIGN_INS.where(sign_ins.c.tenant == tenant), sign_ins.c.id, page)


def unblocked_sign_ins(connection: sa.Connection, tenant: str) -> Sequence[_Row]:
    """List each unblocked user's latest sign-in, however old, with their name (`user_id`) and last use (`used_at`)."""
    query = _NAMED_SIGN_INS.add_columns(uses.c.used_at).outerjoin(uses, uses.c.id == sign_ins.c.id)
    return connection.execute(query.where(sign_ins.c.tenant == tenant, sign_ins.c.blocked_at.is_(None))).all()


def expiry_times(connection: sa.Connection, actor: str | None) -> list[str | None]:
    """List the expiry times of a user's unrevoked API keys and of their sign-in. None means never."""
    return [
        *connection.scalars(sa.select(keys.c.expires_at).filter_by(actor=actor, revoked_at=None)),
        *connection.scalars(sa.select(sign_ins.c.until).filter_by(id=actor, blocked_at=None)),
    ]
