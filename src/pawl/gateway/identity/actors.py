"""The opaque id that stands for a user in envelopes."""

import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.values import new_id
from pawl.storage.database import Transaction

_users = tables.users.c


def actor_for(transaction: Transaction, tenant: str, user_id: str) -> str:
    """The one opaque id of a user, however many keys and tokens they hold."""
    transaction.upsert(tables.users, {"actor": new_id("usr"), "tenant": tenant, "user_id": user_id}, replace=False)
    actor = find_actor(transaction.connection, tenant, user_id)
    assert actor
    return actor


def find_actor(connection: sa.Connection, tenant: str, user_id: str) -> str | None:
    actor: str | None = connection.scalar(
        sa.select(_users.actor).where(_users.tenant == tenant, _users.user_id == user_id)
    )
    return actor
