"""Linking accounts at the identity provider to users.

A provider can give a leaver's name to someone else. So a name alone links only a user's first account, and any further
account waits until an admin says whose it is.
"""

from typing import Any

import sqlalchemy as sa

from pawl.audit.actors import actor_for, with_user_id
from pawl.audit.admin_events import admin_stream
from pawl.audit.event_store import EventQuery, events_of
from pawl.audit.journal import Journal
from pawl.domain.users import User
from pawl.gateway import tables
from pawl.gateway.events import AccountRefused, ProviderChanged, UserLinked
from pawl.gateway.identity.claims import Claimed
from pawl.storage import locks
from pawl.storage.database import Transaction

_subjects = tables.subjects.c


def link_account(journal: Journal, transaction: Transaction, claimed: Claimed) -> User | AccountRefused:
    """Find the user of a token's account, and link it if it is new. If it has to wait for an admin, record that."""
    connection, tenant = transaction.connection, claimed.tenant
    transaction.lock(locks.STREAM, admin_stream(tenant))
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
    refused = events_of(connection, tenant, AccountRefused)
    return [each for each in refused if not _owners(connection, each.subjects)]


def _may_link_by_name(journal: Journal, connection: sa.Connection, tenant: str, actor: str) -> bool:
    """Tell whether the user has no account yet, or none since an admin recently said that the provider has changed."""
    if connection.scalar(sa.select(_subjects.id).where(_subjects.actor == actor).limit(1)) is None:
        return True
    change = EventQuery(tenant, [ProviderChanged.type]).last(connection)
    if change is None or change.read(ProviderChanged).until <= journal.clock():
        return False
    since = EventQuery(tenant, [UserLinked.type], after_seq=change.seq).entries(connection)
    return all(entry.read(UserLinked).user.actor != actor for entry in since)


def _owners(connection: sa.Connection, subjects: tuple[str, ...]) -> dict[str, Any]:
    owners = with_user_id(sa.select(_subjects.id, _subjects.actor), _subjects.actor)
    return {row.id: row for row in connection.execute(owners.where(_subjects.id.in_(subjects)))}
