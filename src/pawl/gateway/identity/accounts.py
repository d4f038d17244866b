"""Linking accounts at the identity provider to users.

A provider can give a leaver's name to someone else. So a name alone links only a user's first account, and any further
account waits until an admin says whose it is.
"""

from typing import Any

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.admin_events import admin_stream
from pawl.audit.journal import Journal
from pawl.domain.events import Event
from pawl.domain.users import User
from pawl.gateway import tables as gateway_tables
from pawl.gateway.events import AccountRefused, ProviderChanged, UserLinked
from pawl.gateway.identity.actors import actor_for
from pawl.gateway.identity.claims import Claimed
from pawl.storage.database import Transaction

_events, _subjects, _users = tables.events.c, gateway_tables.subjects.c, tables.users.c


def link_account(journal: Journal, transaction: Transaction, claimed: Claimed) -> User | AccountRefused:
    """Find the user of a token's account, and link it if it is new. If it has to wait for an admin, record that."""
    connection, tenant = transaction.connection, claimed.tenant
    transaction.lock(admin_stream(tenant))
    linked = _owners(connection, claimed.subjects)
    owner = next((linked[subject] for subject in claimed.subjects if subject in linked), None)
    name, actor = (
        (owner.user_id, owner.actor) if owner else (claimed.name, actor_for(transaction, tenant, claimed.name))
    )
    if owner is None and not _may_link_by_name(journal, connection, tenant, actor):
        refusal = AccountRefused(subjects=claimed.subjects, actor=actor, user=name)
        if not any(each.account == refusal.account for each in waiting_accounts(connection, tenant)):
            journal.append_admin(transaction, tenant, refusal, actor)
        return refusal
    user = User(id=name, actor=actor, tenant=tenant, roles=claimed.roles)
    for subject in claimed.subjects:
        if subject not in linked:
            journal.append_admin(transaction, tenant, UserLinked(subject=subject, user=user), actor)
    return user


def waiting_accounts(connection: sa.Connection, tenant: str) -> list[AccountRefused]:
    """List the accounts that were refused and have not been linked since, oldest first."""
    rows = connection.execute(_recorded(tenant, AccountRefused).order_by(_events.seq))
    refused = [AccountRefused.model_validate_json(row.payload) for row in rows]
    return [each for each in refused if not _owners(connection, each.subjects)]


def _may_link_by_name(journal: Journal, connection: sa.Connection, tenant: str, actor: str) -> bool:
    """Tell whether the user has no account yet, or none since an admin recently said that the provider has changed."""
    if connection.scalar(sa.select(_subjects.id).where(_subjects.actor == actor).limit(1)) is None:
        return True
    change = connection.execute(_recorded(tenant, ProviderChanged).order_by(_events.seq.desc()).limit(1)).first()
    if change is None or ProviderChanged.model_validate_json(change.payload).until <= journal.clock():
        return False
    since = connection.execute(_recorded(tenant, UserLinked).where(_events.seq > change.seq))
    return all(UserLinked.model_validate_json(row.payload).user.actor != actor for row in since.all())


def _owners(connection: sa.Connection, subjects: tuple[str, ...]) -> dict[str, Any]:
    owners = sa.select(_subjects.id, _users.actor, _users.user_id).join(tables.users, _users.actor == _subjects.actor)
    return {row.id: row for row in connection.execute(owners.where(_subjects.id.in_(subjects)))}


def _recorded(tenant: str, kind: type[Event]) -> sa.Select[int, str]:
    wanted = (_events.tenant == tenant, _events.type == kind.type, tables.UNCOMMON_TYPE)
    return sa.select(_events.seq, _events.payload).where(*wanted)
