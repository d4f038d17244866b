"""Actors: the opaque ids that stand for users in the journal, and the table `users` that names them."""

import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.users import DEFAULT_TENANT
from pawl.domain.values import new_id
from pawl.storage.database import Transaction
from pawl.storage.sql import AnySelect, PageOfRows, PageRequest, newest_first

_users = tables.users.c


def actor_for(transaction: Transaction, tenant: str, user_id: str) -> str:
    """Return the opaque id that stands for a user in the journal, creating it if needed. Each user has only one."""
    transaction.upsert(tables.users, {"actor": new_id("usr"), "tenant": tenant, "user_id": user_id}, replace=False)
    actor = find_actor(transaction.connection, tenant, user_id)
    assert actor
    return actor


def find_actor(connection: sa.Connection, tenant: str, user_id: str) -> str | None:
    actor: str | None = connection.scalar(sa.select(_users.actor).filter_by(tenant=tenant, user_id=user_id))
    return actor


def known_tenants(connection: sa.Connection) -> set[str]:
    """Return the ids of all tenants that have a user, and the id of the default tenant."""
    return {DEFAULT_TENANT, *connection.scalars(sa.select(_users.tenant).distinct())}


def user_ids(connection: sa.Connection, tenant: str) -> dict[str, str]:
    """Map the opaque id (actor) that stands for each of a tenant's users in the journal to their user id."""
    return dict(connection.execute(sa.select(_users.actor, _users.user_id).filter_by(tenant=tenant)).all())


def page_of_users(connection: sa.Connection, tenant: str, actor: str | None, page: PageRequest) -> PageOfRows:
    """Read a page of a tenant's users or, given `actor`, only the user who has that opaque id in the journal."""
    which = _users.tenant == tenant if actor is None else _users.actor == actor
    return newest_first(connection, sa.select(tables.users).where(which), _users.actor, page)


def with_user_id(query: AnySelect, actor: sa.ColumnElement[str]) -> AnySelect:
    """Add the column `user_id` to a query, by looking up the opaque user ids in its column `actor`."""
    return query.add_columns(_users.user_id).join(tables.users, _users.actor == actor)
