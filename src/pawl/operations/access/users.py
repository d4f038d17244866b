"""Those who sign in through the identity provider, and cutting one of them off."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa

from pawl.domain.admin_events import UserBlocked, UserUnblocked
from pawl.domain.errors import NotFound
from pawl.domain.users import User, person_id
from pawl.domain.values import Frozen
from pawl.domain.views import Page
from pawl.operations import inputs
from pawl.storage import tables
from pawl.storage.database import Transaction
from pawl.system import System

_sign_ins, _users = tables.sign_ins.c, tables.users.c


class UserView(Frozen):
    user: str
    tenant: str
    roles: list[str]
    """Those that their newest token brought."""
    roles_until: datetime
    blocked_at: datetime | None


def list_users(
    system: System, caller: User, cursor: str | None = None, limit: int = inputs.DEFAULT_PAGE
) -> Page[UserView]:
    system.access.require(caller, "read the audit log")
    with system.database.read() as connection:
        rows, more = inputs.newest_first(connection, _signed_in(caller), _sign_ins.id, cursor, limit)
    return Page(items=[_view(row) for row in rows], next=more)


def block_user(system: System, caller: User, user_id: str) -> UserView:
    """Their tokens are refused, and the roles that those brought stop counting at once. Keys are revoked apart."""
    return _change(system, caller, user_id, UserBlocked)


def unblock_user(system: System, caller: User, user_id: str) -> UserView:
    return _change(system, caller, user_id, UserUnblocked)


def _change(system: System, caller: User, user_id: str, kind: type[UserBlocked | UserUnblocked]) -> UserView:
    system.access.require(caller, "manage keys")
    query = _signed_in(caller).where(_users.user_id == person_id(user_id))

    def change(transaction: Transaction) -> UserView:
        system.gateway.exclude_admissions(transaction)
        row = transaction.connection.execute(query).first()
        if row is None:
            problem = f"Nobody named {user_id} has signed in to the tenant {caller.tenant}"
            raise NotFound(f"{problem}. `pawl users list` shows who has.")
        if bool(row.blocked_at) != (kind is UserBlocked):
            system.gateway.administer(transaction, caller, kind(actor=row.id, user=row.user_id, by=caller.id))
        return _view(transaction.connection.execute(query).one())

    return system.database.write_urgently(change)


def _signed_in(caller: User) -> sa.Select[*tuple[Any, ...]]:
    named = sa.select(tables.sign_ins, _users.user_id).join(tables.users, _users.actor == _sign_ins.id)
    return named.where(_sign_ins.tenant == caller.tenant)


def _view(row: Any) -> UserView:
    return UserView(
        user=row.user_id, tenant=row.tenant, roles=row.roles.split(), roles_until=row.until, blocked_at=row.blocked_at
    )
