"""Remembering the roles and attributes that tokens brought, because a run or a vote outlives the token behind it."""

import json
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from pawl.audit.actors import find_actor, with_user_id
from pawl.audit.journal import Journal
from pawl.domain.errors import Forbidden, Unauthenticated
from pawl.domain.users import User
from pawl.domain.values import stamp
from pawl.gateway import tables
from pawl.gateway.events import AccountRefused, UserForgotten, UserSeen
from pawl.gateway.identity.accounts import link_account
from pawl.gateway.identity.claims import Claimed
from pawl.storage.database import Transaction

_RENEWALS = 10
"""How often within `roles_last` unchanged roles are recorded again."""

_sign_ins, _subjects = tables.sign_ins.c, tables.subjects.c
_KNOWN = with_user_id(sa.select(tables.sign_ins), _sign_ins.id)
_BY_SUBJECTS = (
    _KNOWN.add_columns(_subjects.id.label("subject"))
    .join(tables.subjects, _subjects.actor == _sign_ins.id)
    .where(_subjects.id.in_(sa.bindparam("ids", expanding=True)))
)
_BY_ACTOR = _KNOWN.where(_sign_ins.id == sa.bindparam("id"))


def sign_in(journal: Journal, claimed: Claimed) -> User:
    """The user, with roles that are not yet expanded. A token that was seen before costs one read."""
    with journal.database.read() as connection:
        linked = {row.subject: row for row in connection.execute(_BY_SUBJECTS, {"ids": claimed.subjects})}
        known: Any = next((linked[subject] for subject in claimed.subjects if subject in linked), None)
        is_stranger = known is None and find_actor(connection, claimed.tenant, claimed.name) is None
    if claimed.missing_claim and (not claimed.roles or (known and _would_lose_roles(claimed, known, journal.clock()))):
        raise _without_claim(claimed.missing_claim)
    if is_stranger and not claimed.roles:  # the provider may know many more people than Pawl should
        raise _without_roles(claimed.name)
    is_new = len(linked) < len(claimed.subjects)
    if is_new or (not known.blocked_at and (_is_newer(claimed, known) or _is_news(claimed, known))):
        known = journal.database.write(lambda transaction: _record(journal, transaction, claimed))
    if isinstance(known, AccountRefused):
        raise Forbidden(
            f"The name {known.user} has been used here by another account at the identity provider. "
            f"Ask an admin to say whose account {known.account} is, in the console or with `pawl users link`.",
            code="account_mismatch",
        )
    if known.blocked_at:
        raise Unauthenticated(
            f"{known.user_id} is blocked. An admin can undo that with `pawl users unblock`.", code="user_blocked"
        )
    if not claimed.roles:
        raise _without_roles(known.user_id)
    if not (roles := _roles(claimed, known)):
        raise Unauthenticated(
            "The token's roles have been withdrawn since it was issued. Get a new token.", code="token_expired"
        )
    return User(id=known.user_id, actor=known.id, tenant=claimed.tenant, roles=roles, attributes=claimed.attributes)


def forget_sign_ins(journal: Journal, transaction: Transaction, caller: User) -> None:
    """In every tenant, recorded roles stop counting, and so do the tokens that their users hold now."""
    for actor, tenant in transaction.connection.execute(sa.select(_sign_ins.id, _sign_ins.tenant)).all():
        by, by_actor = caller.seen_from(tenant)
        journal.append_admin(transaction, tenant, UserForgotten(actor=actor, by=by), by_actor)
    transaction.connection.execute(sa.update(tables.sign_ins).values(newest_token=stamp(journal.clock())))


def _record(journal: Journal, transaction: Transaction, claimed: Claimed) -> Any:
    """Return the user's row, or `AccountRefused`. That is not raised, as its record has to be committed."""
    connection, tenant = transaction.connection, claimed.tenant
    user = link_account(journal, transaction, claimed)
    if isinstance(user, AccountRefused):
        return user
    actor = user.actor
    known = connection.execute(_BY_ACTOR, {"id": actor}).first()
    if claimed.missing_claim and known and _would_lose_roles(claimed, known, journal.clock()):
        raise _without_claim(claimed.missing_claim)
    if known is None or _is_news(claimed, known):
        roles = _roles(claimed, known) if known else claimed.roles
        attributes = _attributes(claimed, known) if known else claimed.attributes
        seen = user.model_copy(update={"roles": roles, "attributes": attributes})
        journal.append_admin(transaction, tenant, UserSeen(user=seen, until=claimed.until, first=not known), actor)
    if known is None or _is_newer(claimed, known):
        connection.execute(sa.update(tables.sign_ins).filter_by(id=actor).values(newest_token=stamp(claimed.issued_at)))
    return connection.execute(_BY_ACTOR, {"id": actor}).one()


def _would_lose_roles(claimed: Claimed, known: Any, now: datetime) -> bool:
    return known.until > stamp(now) and not set(known.roles.split()) <= set(claimed.roles)


def _is_newer(claimed: Claimed, known: Any) -> bool:
    return stamp(claimed.issued_at) > (known.newest_token or "")


def _roles(claimed: Claimed, known: Any) -> tuple[str, ...]:
    """Only a newer token can add a role."""
    recorded = claimed.roles if _is_newer(claimed, known) else known.roles.split()
    return tuple(role for role in claimed.roles if role in recorded)


def _attributes(claimed: Claimed, known: Any) -> dict[str, str]:
    """Only a newer token can change them."""
    return claimed.attributes if _is_newer(claimed, known) else recorded_attributes(known)


def recorded_attributes(row: Any) -> dict[str, str]:
    attributes: dict[str, str] = json.loads(row.attributes or "{}")
    return attributes


def _is_news(claimed: Claimed, known: Any) -> bool:
    if stamp(claimed.issued_at) < (known.newest_token or ""):
        return False
    if list(_roles(claimed, known)) != known.roles.split() or _attributes(claimed, known) != recorded_attributes(known):
        return True
    until = datetime.fromisoformat(known.until)
    is_due = until < claimed.expires_at or abs(claimed.until - until) > claimed.roles_last / _RENEWALS
    return is_due and _is_newer(claimed, known)


def _without_claim(claim: str) -> Forbidden:
    return Forbidden(
        f"The token has no claim '{claim}', so it says nothing of your roles, and no role has been withdrawn. "
        "Ask an admin to have the provider put that claim in both ID tokens and access tokens, or for a group.",
        code="no_role",
    )


def _without_roles(name: str) -> Forbidden:
    return Forbidden(
        f"The token gives {name} no role here. Ask an admin for a group that oidc.roles maps to one.", code="no_role"
    )
