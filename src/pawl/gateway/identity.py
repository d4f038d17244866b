"""Who a key belongs to, and which roles a user holds now."""

import secrets
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from pawl.audit.journal import Journal
from pawl.domain.errors import Unauthenticated
from pawl.domain.users import DEFAULT_TENANT, LOCAL_PREFIX, User
from pawl.domain.values import digest, new_id, storable
from pawl.gateway.access import Access
from pawl.storage import tables
from pawl.storage.database import Transaction
from pawl.workspace.oidc import Oidc

LOCAL_ROLES = ("admin",)

_keys, _users = tables.keys.c, tables.users.c
_ACTIVE = sa.select(_keys.holder).where(_keys.actor == sa.bindparam("actor"), _keys.revoked_at.is_(None))


def new_secret() -> str:
    """256 random bits, so that a fast hash is enough to keep it safe."""
    return "pawl_" + secrets.token_hex(32)


def actor_for(transaction: Transaction, tenant: str, user_id: str) -> str:
    """The one opaque id of a user, however many keys they hold."""
    transaction.upsert(tables.users, {"actor": new_id("usr"), "tenant": tenant, "user_id": user_id}, replace=False)
    actor = find_actor(transaction.connection, tenant, user_id)
    assert actor
    return actor


def find_actor(connection: sa.Connection, tenant: str, user_id: str) -> str | None:
    actor: str | None = connection.scalar(
        sa.select(_users.actor).where(_users.tenant == tenant, _users.user_id == user_id)
    )
    return actor


def known_tenants(connection: sa.Connection) -> set[str]:
    """The default one, and each that has a user."""
    return {DEFAULT_TENANT, *connection.scalars(sa.select(_users.tenant).distinct())}


class Identities:
    def __init__(self, journal: Journal, access: Access, oidc: Oidc | None, root: Path) -> None:
        self._journal = journal
        self._access = access

    def authenticate(self, secret: str) -> User:
        with self._journal.database.read() as connection:
            return _authenticate(connection, self._access, secret)


def _authenticate(connection: sa.Connection, access: Access, secret: str) -> User:
    query = sa.select(_keys.holder, _keys.revoked_at).where(_keys.digest == digest(storable(secret.strip())))
    key = connection.execute(query).first()
    if key is None or key.revoked_at:
        raise Unauthenticated("This key is unknown or revoked. Ask an admin to run `pawl keys create`.")
    user = User.model_validate_json(key.holder)
    return user.model_copy(update={"roles": access.expand(user.tenant, user.roles)})


def roles_held(
    connection: sa.Connection, access: Access, tenant: str, actor: str, user_id: str, now: datetime
) -> tuple[str, ...]:
    """Those of all the user's unrevoked keys."""
    if user_id.startswith(LOCAL_PREFIX):
        return access.expand(tenant, LOCAL_ROLES)
    holders = connection.scalars(_ACTIVE, {"actor": actor})
    return access.expand(tenant, [role for holder in holders for role in User.model_validate_json(holder).roles])
