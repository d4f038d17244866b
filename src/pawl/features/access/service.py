"""Managing API keys, and the users who sign in through the identity provider."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from pawl.audit.actors import actor_for
from pawl.audit.admin_events import admin_stream
from pawl.domain.errors import Conflict, InvalidRequest, NotFound
from pawl.domain.users import User, person_id
from pawl.domain.values import Frozen, digest, new_id
from pawl.domain.views import Page
from pawl.gateway import inputs
from pawl.gateway.events import KeyCreated, KeyRevoked, ProviderChanged, UserBlocked, UserLinked, UserUnblocked
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity import queries as identity_queries
from pawl.gateway.identity.authentication import KEY_PREFIX, new_secret
from pawl.gateway.identity.sign_ins import waiting_accounts
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.storage.locks import exclude_admissions
from pawl.workspace.fields import parse_duration

_MAX_ON_A_KEY = 500

DEFAULT_LIFE = "90d"


class KeyView(Frozen):
    id: str
    user: str
    tenant: str
    roles: list[str]
    attributes: dict[str, str]
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class NewKey(KeyView):
    key: str
    """The key's secret. Only its hash is stored, so it is shown this once."""


def create_key(
    gateway: Gateway,
    caller: User,
    user_id: str,
    roles: Sequence[str],
    attributes: Mapping[str, str] | None = None,
    expires: str = DEFAULT_LIFE,
    key_id: str | None = None,
) -> NewKey:
    """Create a key in the caller's own tenant. A request that names its `key_id` gets `Conflict` if it is repeated."""
    gateway.access.require(caller, "manage keys")
    user_id, life = person_id(user_id), _lifetime(expires)
    if not roles:
        raise InvalidRequest("A key needs at least one role, such as user.", code="value_required")
    if max(len(roles), len(attributes or ())) > _MAX_ON_A_KEY:
        message = f"A key carries at most {_MAX_ON_A_KEY} roles, and as many attributes. Give fewer."
        raise InvalidRequest(message, code="too_large")
    checked_roles = tuple(sorted({inputs.name("role", role) for role in roles}))
    checked = {inputs.name("attribute", k): inputs.text("attribute", v) for k, v in (attributes or {}).items()}
    key_id, secret = key_id or new_id("key"), new_secret()

    def create(transaction: Transaction) -> KeyView:
        transaction.lock(locks.REQUEST, key_id)
        if identity_queries.key_exists(transaction.connection, key_id):
            raise Conflict(f"The key {key_id} has already been created.", code="already_done")
        actor = actor_for(transaction, caller.tenant, user_id)
        user = User(id=user_id, actor=actor, tenant=caller.tenant, roles=checked_roles, attributes=checked)
        expires_at = gateway.journal.clock() + life if life else None
        event = KeyCreated(key=key_id, key_digest=digest(secret), user=user, by=caller.id, expires_at=expires_at)
        gateway.administer(transaction, caller, event)
        return _find_key(transaction.connection, caller, key_id)

    return NewKey(**gateway.database.write(create).model_dump(), key=secret)


def _lifetime(expires: str) -> timedelta | None:
    text = expires.strip().lower()
    if text == "never":
        return None
    if years := re.fullmatch(r"([0-9]{1,2})\s*y", text):
        text = f"{int(years[1]) * 365}d"
    with suppress(ValueError):
        if len(text) < 40 and text[-1:].isalpha():  # a bare 90 would be seconds
            return timedelta(seconds=parse_duration(text))
    message = "That is not a time for a key to last. Write 'expires' like 12h, 90d, 1y or never."
    raise InvalidRequest(message, code="invalid_duration")


def revoke_key(gateway: Gateway, caller: User, key_id: str) -> KeyView:
    """Revoke a key. Its roles stop counting at once, also for runs under way and votes already cast."""
    gateway.access.require(caller, "manage keys")

    def revoke(transaction: Transaction) -> KeyView:
        exclude_admissions(transaction)
        if _find_key(transaction.connection, caller, key_id).revoked_at is None:
            gateway.administer(transaction, caller, KeyRevoked(key=key_id, by=caller.id))
        return _find_key(transaction.connection, caller, key_id)

    return gateway.database.write_urgently(revoke)


def list_keys(
    gateway: Gateway, caller: User, cursor: str | None = None, limit: int = inputs.DEFAULT_PAGE
) -> Page[KeyView]:
    gateway.access.require(caller, "read the audit log")
    with gateway.database.read() as connection:
        rows, more = identity_queries.page_of_keys(connection, caller.tenant, inputs.page(cursor, limit))
    return Page(items=[_key_view(row) for row in rows], next=more)


def _find_key(connection: sa.Connection, caller: User, key_id: str) -> KeyView:
    if key_id.startswith(KEY_PREFIX):
        raise InvalidRequest("That is a key's secret. Give its id, which `pawl keys list` shows.", code="secret_as_id")
    row = identity_queries.find_key(connection, caller.tenant, inputs.known_id("key", key_id))
    if row is None:
        message = f"There is no key {key_id} in the tenant {caller.tenant}. `pawl keys list` shows them."
        raise NotFound(message, code="key_not_found")
    return _key_view(row)


def _key_view(row: Any) -> KeyView:
    user = User.model_validate_json(row.holder)
    return KeyView(
        id=row.id,
        user=user.id,
        tenant=user.tenant,
        roles=list(user.roles),
        attributes=user.attributes,
        created_at=row.created_at,
        expires_at=row.expires_at,
        revoked_at=row.revoked_at,
    )


RELINKING_PERIOD = timedelta(days=30)
"""How long accounts are linked to users by name after a change of identity provider."""


class UserView(Frozen):
    user: str
    tenant: str
    roles: list[str]
    """The roles in the latest token that the user presented from the identity provider."""
    roles_until: datetime
    blocked_at: datetime | None
    waiting_accounts: list[str] = []
    """Other provider accounts that tried to sign in with this name. They are refused until an admin links them."""


class AccountLink(Frozen):
    account: str
    user: str


def list_users(
    gateway: Gateway, caller: User, cursor: str | None = None, limit: int = inputs.DEFAULT_PAGE
) -> Page[UserView]:
    gateway.access.require(caller, "read the audit log")
    with gateway.database.read() as connection:
        rows, more = identity_queries.page_of_sign_ins(connection, caller.tenant, inputs.page(cursor, limit))
        return Page(items=_user_views(connection, caller, rows), next=more)


def link_account(gateway: Gateway, caller: User, account: str, user_id: str, reason: str) -> AccountLink:
    """Let an identity provider account, refused because its name was taken, sign in as the user `user_id`."""
    gateway.access.require(caller, "manage keys")
    name, tenant, reason = person_id(user_id), caller.tenant, inputs.text("reason", reason, required=True)

    def link(transaction: Transaction) -> None:
        transaction.lock(locks.STREAM, admin_stream(tenant))
        waiting = {each.account: each for each in waiting_accounts(transaction.connection, tenant)}
        if account not in waiting:
            message = f"No account {account[:40]!r} waits to be linked. `pawl users list` shows those that do."
            raise NotFound(message, code="user_not_found")
        user = User(id=name, actor=actor_for(transaction, tenant, name), tenant=tenant, roles=())
        for subject in waiting[account].subjects:
            linked = UserLinked(subject=subject, user=user, by=caller.id, reason=reason)
            gateway.administer(transaction, caller, linked)

    gateway.database.write(link)
    return AccountLink(account=account, user=name)


def change_provider(gateway: Gateway, caller: User, reason: str) -> ProviderChanged:
    """Record a change of identity provider.

    For 30 days, the first new account that signs in with an existing user's name is linked to that user.
    """
    gateway.access.require(caller, "manage keys")
    reason = inputs.text("reason", reason, required=True)
    change = ProviderChanged(until=gateway.journal.clock() + RELINKING_PERIOD, reason=reason, by=caller.id)
    gateway.database.write(lambda transaction: gateway.administer(transaction, caller, change))
    return change


def block_user(gateway: Gateway, caller: User, user_id: str) -> UserView:
    """Refuse a user's tokens from now on, and stop counting the roles in them. The user's keys are not revoked."""
    return _set_blocked(gateway, caller, user_id, UserBlocked)


def unblock_user(gateway: Gateway, caller: User, user_id: str) -> UserView:
    return _set_blocked(gateway, caller, user_id, UserUnblocked)


def _set_blocked(gateway: Gateway, caller: User, user_id: str, kind: type[UserBlocked | UserUnblocked]) -> UserView:
    gateway.access.require(caller, "manage keys")
    name = person_id(user_id)

    def change(transaction: Transaction) -> UserView:
        exclude_admissions(transaction)
        row = identity_queries.find_sign_in(transaction.connection, caller.tenant, name)
        if row is None:
            problem = f"Nobody named {user_id} has signed in to the tenant {caller.tenant}"
            raise NotFound(f"{problem}. `pawl users list` shows who has.", code="user_not_found")
        if bool(row.blocked_at) != (kind is UserBlocked):
            gateway.administer(transaction, caller, kind(actor=row.id, user=row.user_id, by=caller.id))
        changed = identity_queries.find_sign_in(transaction.connection, caller.tenant, name)
        assert changed
        return _user_views(transaction.connection, caller, [changed])[0]

    return gateway.database.write_urgently(change)


def _user_views(connection: sa.Connection, caller: User, rows: Iterable[Any]) -> list[UserView]:
    waiting = waiting_accounts(connection, caller.tenant)
    return [
        UserView(
            user=row.user_id,
            tenant=row.tenant,
            roles=row.roles.split(),
            roles_until=row.until,
            blocked_at=row.blocked_at,
            waiting_accounts=[each.account for each in waiting if each.actor == row.id],
        )
        for row in rows
    ]
