"""Those who sign in through the identity provider, whose accounts are whose, and cutting someone off."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from pawl.audit.actors import actor_for
from pawl.audit.admin_events import admin_stream
from pawl.domain.errors import NotFound
from pawl.domain.users import User, person_id
from pawl.domain.values import Frozen
from pawl.domain.views import Page
from pawl.gateway import inputs
from pawl.gateway.events import ProviderChanged, UserBlocked, UserLinked, UserUnblocked
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity import credentials
from pawl.gateway.identity.accounts import waiting_accounts
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.storage.locks import exclude_admissions

MOVING_TIME = timedelta(days=30)
"""How long accounts are linked to users by name after a change of identity provider."""


class UserView(Frozen):
    user: str
    tenant: str
    roles: list[str]
    """The roles in the user's newest token."""
    roles_until: datetime
    blocked_at: datetime | None
    waiting_accounts: list[str] = []
    """Other accounts at the provider that came with this name. They are refused until an admin links them."""


class AccountLink(Frozen):
    account: str
    user: str


def list_users(
    gateway: Gateway, caller: User, cursor: str | None = None, limit: int = inputs.DEFAULT_PAGE
) -> Page[UserView]:
    gateway.access.require(caller, "read the audit log")
    with gateway.database.read() as connection:
        rows, more = credentials.page_of_sign_ins(connection, caller.tenant, inputs.page(cursor, limit))
        return Page(items=_views(connection, caller, rows), next=more)


def link_account(gateway: Gateway, caller: User, account: str, user_id: str, reason: str) -> AccountLink:
    """Link a refused account at the identity provider to a user: the one whose name it came with, or another."""
    gateway.access.require(caller, "manage keys")
    name, tenant, reason = person_id(user_id), caller.tenant, inputs.text("reason", reason, required=True)

    def link(transaction: Transaction) -> None:
        transaction.lock(locks.STREAM, admin_stream(tenant))
        waiting = {each.account: each for each in waiting_accounts(transaction.connection, tenant)}
        if account not in waiting:
            raise NotFound(
                f"No account {account[:40]!r} waits to be linked. `pawl users list` shows those that do.",
                code="user_not_found",
            )
        user = User(id=name, actor=actor_for(transaction, tenant, name), tenant=tenant, roles=())
        for subject in waiting[account].subjects:
            linked = UserLinked(subject=subject, user=user, by=caller.id, reason=reason)
            gateway.administer(transaction, caller, linked)

    gateway.database.write(link)
    return AccountLink(account=account, user=name)


def change_provider(gateway: Gateway, caller: User, reason: str) -> ProviderChanged:
    """Record a change of identity provider. For 30 days, the first new account with a user's name becomes theirs."""
    gateway.access.require(caller, "manage keys")
    reason = inputs.text("reason", reason, required=True)
    change = ProviderChanged(until=gateway.journal.clock() + MOVING_TIME, reason=reason, by=caller.id)
    gateway.database.write(lambda transaction: gateway.administer(transaction, caller, change))
    return change


def block_user(gateway: Gateway, caller: User, user_id: str) -> UserView:
    """Refuse a user's tokens from now on, and stop counting the roles in them. The user's keys are not revoked."""
    return _change(gateway, caller, user_id, UserBlocked)


def unblock_user(gateway: Gateway, caller: User, user_id: str) -> UserView:
    return _change(gateway, caller, user_id, UserUnblocked)


def _change(gateway: Gateway, caller: User, user_id: str, kind: type[UserBlocked | UserUnblocked]) -> UserView:
    gateway.access.require(caller, "manage keys")
    name = person_id(user_id)

    def change(transaction: Transaction) -> UserView:
        exclude_admissions(transaction)
        row = credentials.find_sign_in(transaction.connection, caller.tenant, name)
        if row is None:
            problem = f"Nobody named {user_id} has signed in to the tenant {caller.tenant}"
            raise NotFound(f"{problem}. `pawl users list` shows who has.", code="user_not_found")
        if bool(row.blocked_at) != (kind is UserBlocked):
            gateway.administer(transaction, caller, kind(actor=row.id, user=row.user_id, by=caller.id))
        changed = credentials.find_sign_in(transaction.connection, caller.tenant, name)
        assert changed
        return _views(transaction.connection, caller, [changed])[0]

    return gateway.database.write_urgently(change)


def _views(connection: sa.Connection, caller: User, rows: Iterable[Any]) -> list[UserView]:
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
