"""Finding the user behind an API key or a token, and the roles that a user holds now."""

import secrets
import threading
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from pawl.audit.actors import find_actor
from pawl.audit.journal import Journal
from pawl.domain.errors import Unauthenticated, Unavailable
from pawl.domain.users import LOCAL_PREFIX, User
from pawl.domain.values import JsonObject, digest, stamp, storable
from pawl.gateway import tables
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.sign_ins import read_claims, recorded_attributes, sign_in
from pawl.gateway.tables import uses
from pawl.storage.sql import Prepared
from pawl.workspace.sections.access import Oidc

if TYPE_CHECKING:
    from pawl.gateway.identity.provider import Provider

LOCAL_ROLES = ("admin",)
KEY_PREFIX = "pawl_"

_keys, _sign_ins = tables.keys.c, tables.sign_ins.c
_ACTOR, _NOW = sa.bindparam("actor", type_=sa.Text), sa.bindparam("now", type_=sa.Text)
_KEY = sa.select(_keys.id, _keys.holder, _keys.expires_at, _keys.revoked_at)
_STANDING = (_sign_ins.id == _ACTOR, _sign_ins.blocked_at.is_(None), _sign_ins.until > _NOW)
_RECORDED = sa.select(_sign_ins.roles).where(*_STANDING)
_IN_FORCE = sa.select(_keys.holder).where(
    _keys.actor == _ACTOR, _keys.revoked_at.is_(None), _keys.expires_at.is_(None) | (_keys.expires_at > _NOW)
)
_HELD = Prepared(
    sa.union_all(_IN_FORCE.add_columns(sa.null()), sa.select(sa.null(), _sign_ins.roles).where(*_STANDING))
)
_LAST_USED_PRECISION = timedelta(minutes=5)


def new_secret() -> str:
    """Generate an API key of 256 random bits: too many to guess, so it can be stored under a fast hash."""
    return KEY_PREFIX + secrets.token_hex(32)


class Identities:
    """Authenticates API keys, and tokens from the workspace's identity provider."""

    def __init__(self, journal: Journal, access: Access, oidc: Oidc | None, root: Path) -> None:
        self._journal = journal
        self._access = access
        self._oidc = oidc
        self._root = root
        self._uses = _LastUsed(journal)
        self._provider: Provider | None = None
        self._building = threading.Lock()

    @property
    def provider(self) -> "Provider":
        """The identity provider. Raises `Unauthenticated` if the `oidc` section is missing or faulty."""
        if self._oidc is None:
            problem = "This is not a key, and pawl.yaml has no sound 'oidc' section for tokens"
            message = f"{problem}. Ask an admin to run `pawl keys create`, or `pawl check`."
            raise Unauthenticated(message, code="invalid_key")
        with self._building:
            if self._provider is None:
                from pawl.gateway.identity.provider import Provider

                self._provider = Provider(self._oidc, self._root, self._journal.clock)
            return self._provider

    def authenticate(self, secret: str) -> User:
        """Return the user of an API key or an OIDC token. This may write, so never call it inside a transaction."""
        secret = storable(secret.strip())
        if secret.startswith(KEY_PREFIX):
            return self.key_holder(secret)[1]
        return self.user_for(self.provider.verify(secret, self.provider.settings.audience))

    def user_for(self, claims: JsonObject) -> User:
        """Record a sign-in from a verified OIDC token's claims, and return the user with all inherited roles."""
        user = sign_in(self._journal, read_claims(self.provider.settings, claims))
        self._uses.note(user.actor)
        return self._expanded(user)

    def key_holder(self, secret: str) -> tuple[str, User]:
        """Return the id and the user of an API key that is neither revoked nor expired. Raises `Unauthenticated`."""
        with self._journal.database.read() as connection:
            key = connection.execute(_KEY.where(_keys.digest == digest(storable(secret.strip())))).first()
        return self._in_force(key)

    def as_of_now(self, connection: sa.Connection, user: User, key_id: str | None) -> User:
        """Check that an earlier API key or sign-in is still valid, and return its user with their current roles."""
        if key_id:
            return self._in_force(connection.execute(_KEY.where(_keys.id == key_id)).first())[1]
        if user.id.startswith(LOCAL_PREFIX):
            return self._expanded(user.model_copy(update={"roles": LOCAL_ROLES}))
        if self._oidc is None:
            message = "pawl.yaml no longer has a sound 'oidc' section. Sign in with a key."
            raise Unauthenticated(message, code="sign_in_not_configured")
        recorded = connection.scalar(_RECORDED, {"actor": user.actor, "now": stamp(self._journal.clock())})
        held = self._access.expand(user.tenant, (recorded or "").split())
        if not (roles := tuple(role for role in user.roles if role in held)):
            message = f"{user.id} is blocked, or no longer has the roles of that sign-in. Sign in again."
            raise Unauthenticated(message, code="user_blocked")
        self._uses.note(user.actor)
        return user.model_copy(update={"roles": roles})

    def _in_force(self, key: Any) -> tuple[str, User]:
        if key is None or key.revoked_at:
            message = "This key is unknown or revoked. Ask an admin to run `pawl keys create`."
            raise Unauthenticated(message, code="invalid_key")
        if key.expires_at and key.expires_at <= stamp(self._journal.clock()):
            message = f"This key expired at {key.expires_at[:19]}Z. Ask an admin to run `pawl keys create`."
            raise Unauthenticated(message, code="key_expired")
        self._uses.note(key.id)
        return key.id, self._expanded(User.model_validate_json(key.holder))

    def _expanded(self, user: User) -> User:
        return user.model_copy(update={"roles": self._access.expand(user.tenant, user.roles)})


def roles_held(
    connection: sa.Connection, access: Access, tenant: str, actor: str, user_id: str, now: datetime
) -> tuple[str, ...]:
    """Return a user's current roles, from their valid API keys and their newest identity provider token."""
    if user_id.startswith(LOCAL_PREFIX):
        return access.expand(tenant, LOCAL_ROLES)
    roles: list[str] = []
    for holder, recorded in _HELD.rows(connection, {"actor": actor, "now": stamp(now)}):
        roles += _roles_on(holder) if holder else recorded.split()
    return access.expand(tenant, roles)


@lru_cache(maxsize=4096)
def _roles_on(holder: str) -> tuple[str, ...]:
    return User.model_validate_json(holder).roles


def is_blocked(connection: sa.Connection, actor: str) -> bool:
    return bool(connection.scalar(sa.select(_sign_ins.blocked_at).where(_sign_ins.id == actor)))


def roles_lent(connection: sa.Connection, access: Access, user: User, now: datetime) -> tuple[str, ...]:
    """Return the roles that a user has now while the service `user.via` acts for them."""
    service = user.via and find_actor(connection, user.tenant, user.via)
    if not (user.via and service) or is_blocked(connection, user.actor):
        return ()
    mandates = access.mandates(user.tenant, roles_held(connection, access, user.tenant, service, user.via, now))
    held = roles_held(connection, access, user.tenant, user.actor, user.id, now)
    return access.lent(user.tenant, (mandate for mandate in mandates if mandate.covers(user.id)), held)


def attributes_on_keys(connection: sa.Connection, actor: str, now: datetime) -> dict[str, str]:
    """Return the user attributes stored on a user's valid API keys. Where two keys disagree, the newer wins."""
    holders = connection.scalars(_IN_FORCE.order_by(_keys.created_at), {"actor": actor, "now": stamp(now)})
    return {name: value for holder in holders for name, value in User.model_validate_json(holder).attributes.items()}


def attributes_held(connection: sa.Connection, actor: str, now: datetime) -> dict[str, str]:
    """Return a user's attributes from their API keys, overridden by those of a sign-in that has not expired."""
    standing = sa.select(_sign_ins.attributes).where(*_STANDING)
    signed_in = connection.execute(standing, {"actor": actor, "now": stamp(now)}).first()
    return attributes_on_keys(connection, actor, now) | (recorded_attributes(signed_in) if signed_in else {})


class _LastUsed:
    """Records in the background when each API key or sign-in was last used, for reviews of who needs access."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._noted: dict[str, datetime] = {}

    def note(self, credential: str) -> None:
        now, last = self._journal.clock(), self._noted.get(credential)
        if last is None or now - last >= _LAST_USED_PRECISION:
            self._noted[credential], row = now, {"id": credential, "used_at": stamp(now)}
            with suppress(Unavailable):
                self._journal.database.submit(lambda transaction: transaction.upsert(uses, row))
