"""Signing in with an identity provider's token: reading its claims, finding its user and recording its roles.

Roles and attributes are recorded because a run or a vote outlives the token behind it.

A provider can reassign a former employee's name. So only a user's first account is linked by name, and any further
account waits until an admin says whose it is.
"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from pawl.audit.actors import actor_for, find_actor, with_user_id
from pawl.audit.admin_events import admin_stream
from pawl.audit.event_store import EventQuery, events_of
from pawl.audit.journal import Journal
from pawl.domain.errors import Forbidden, InvalidRequest, Unauthenticated
from pawl.domain.users import User, person_id
from pawl.domain.values import Json, JsonObject, digest, stamp, storable, to_json, to_text
from pawl.gateway import tables
from pawl.gateway.events import AccountRefused, ProviderChanged, UserForgotten, UserLinked, UserSeen
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.workspace.sections.access import Oidc

_MAX_ATTRIBUTE_CHARS = 4_000
_RENEWALS = 10
"""How many times a user's unchanged roles are recorded again within their lifetime (`oidc.roles_last`)."""
_subjects = tables.subjects.c
_sign_ins = tables.sign_ins.c
_KNOWN = with_user_id(sa.select(tables.sign_ins), _sign_ins.id)
_BY_SUBJECTS = (
    _KNOWN.add_columns(_subjects.id.label("subject"))
    .join(tables.subjects, _subjects.actor == _sign_ins.id)
    .where(_subjects.id.in_(sa.bindparam("ids", expanding=True)))
)
_BY_ACTOR = _KNOWN.where(_sign_ins.id == sa.bindparam("id"))


@dataclass(frozen=True)
class TokenClaims:
    """The user name, tenant, roles and attributes that a verified OIDC token maps to."""

    subjects: tuple[str, ...]
    """Hashes of the identity provider's ids for this account. They stay the same if the account is renamed."""
    name: str
    tenant: str
    roles: tuple[str, ...]
    attributes: dict[str, str]
    issued_at: datetime
    expires_at: datetime
    roles_last: timedelta
    missing_claim: str | None = None
    """The name of the roles claim, if the token lacks it. `roles` then has only the roles that every user gets."""

    @property
    def until(self) -> datetime:
        """When the roles from this token expire: `roles_last` after its issue or, if later, when the token does."""
        return max(self.issued_at + self.roles_last, self.expires_at)


def read_claims(settings: Oidc, claims: JsonObject) -> TokenClaims:
    """Map the claims of a verified token to a user name, a tenant, roles and attributes."""
    tenant, role_claim = _tenant(settings, claims), settings.roles.claim
    is_missing = bool(settings.roles.map) and not _has_values(claims, role_claim)
    granted = (settings.roles.map.get(value, ()) for value in _claim_values(claims, role_claim))
    attributes = {name: _find_claim(claims, claim) for name, claim in settings.attributes.items()}
    return TokenClaims(
        subjects=tuple(digest(to_json(storable(each))) for each in _account_ids(settings, tenant, claims)),
        name=_user_name(settings.user_claim, claims),
        tenant=tenant,
        roles=tuple(sorted(set(settings.roles.everyone).union(*granted))),
        attributes={name: storable(to_text(value)) for name, value in attributes.items() if _is_attribute(value)},
        issued_at=datetime.fromtimestamp(claims["iat"], UTC),
        expires_at=datetime.fromtimestamp(claims["exp"], UTC),
        roles_last=timedelta(seconds=settings.roles_last),
        missing_claim=role_claim if is_missing else None,
    )


def _account_ids(settings: Oidc, tenant: str, claims: JsonObject) -> list[Json]:
    """List the ids of a token's account: one from `sub`, which Entra ID varies by app, and any from `tid` and `oid`."""
    ids: list[Json] = [[settings.issuer, settings.user_claim, tenant, claims["sub"]]]
    if all(isinstance(claims.get(name), str) and claims[name] for name in ("tid", "oid")):
        ids.append([settings.issuer, tenant, {"tid": claims["tid"], "oid": claims["oid"]}])
    return ids


def _user_name(claim: str, claims: JsonObject) -> str:
    name = _find_claim(claims, claim)
    if not isinstance(name, str):
        raise invalid_token(f"The token has no text in '{claim}' to name its user. Have the provider add it.")
    is_email = claim.endswith("email") or (claim != "sub" and name == claims.get("email"))
    if is_email and claims.get("email_verified", True) not in (True, "true"):
        raise invalid_token("The token's email address is not verified. Verify it with the provider.")
    try:
        return person_id(name)
    except InvalidRequest as error:
        raise invalid_token(f"The token's '{claim}' cannot name a user. {error}") from None


def _tenant(settings: Oidc, claims: JsonObject) -> str:
    if (source := settings.tenant_from) is None:
        return settings.tenant
    if not _has_values(claims, source.claim):
        problem = f"The token has no claim '{source.claim}' to name a tenant of this workspace"
        raise _unusable_claims(f"{problem}. Have the provider add it, or ask an admin to check oidc.tenant_from.")
    tenants = {source.map[value] for value in _claim_values(claims, source.claim) if value in source.map}
    if len(tenants) != 1:
        problem = f"The token's '{source.claim}' names {'more than one' if tenants else 'no'} tenant of this workspace"
        raise _unusable_claims(f"{problem}. Ask an admin to check oidc.tenant_from.")
    return tenants.pop()


def _find_claim(claims: Json, path: str) -> Json:
    """Look up a claim by dotted path. A name may hold dots itself, so the longest is tried first."""
    name = path
    while isinstance(claims, dict) and name:
        if name in claims:
            return claims[name] if name == path else _find_claim(claims[name], path[len(name) + 1 :])
        name = name.rpartition(".")[0]
    return None


def _has_values(claims: JsonObject, path: str) -> bool:
    """Tell whether a token has a claim, even an empty one. Raise `Forbidden` if it is nested or omitted for size."""
    found = _find_claim(claims, path)
    if found is None:
        elsewhere = claims.get("_claim_names")
        is_elsewhere = isinstance(elsewhere, dict) and not {path, path.partition(".")[0]}.isdisjoint(elsewhere)
        if is_elsewhere or (path == "groups" and claims.get("hasgroups")):
            raise _unusable_claims(
                f"The provider left the claim '{path}' out of the token, as Entra ID does above 200 groups. "
                "Have it send only the groups that are assigned to this application, or use application roles."
            )
        return False
    if any(isinstance(value, dict | list) for value in (found if isinstance(found, list) else [found])):
        raise _unusable_claims(
            f"The token's claim '{path}' is not a text or a list of texts. Ask an admin to check its path."
        )
    return True


def _claim_values(claims: JsonObject, path: str) -> list[str]:
    """List a token claim's values. A string is not split at spaces, or the group "not admins" would give "admins"."""
    found = _find_claim(claims, path)
    return [str(value) for value in (found if isinstance(found, list) else [found]) if type(value) in (str, int)]


def _is_attribute(value: Json) -> bool:
    return isinstance(value, str | int) and len(str(value)) <= _MAX_ATTRIBUTE_CHARS and "\0" not in str(value)


def invalid_token(message: str) -> Unauthenticated:
    """Build the error for an identity provider's token that cannot be accepted."""
    return Unauthenticated(message, code="invalid_token")


def _unusable_claims(message: str) -> Forbidden:
    return Forbidden(message, code="token_claims_unusable")


def link_account(journal: Journal, transaction: Transaction, claimed: TokenClaims) -> User | AccountRefused:
    """Return the user to whom an identity provider account belongs, linking a new account by its user name.

    If that user already has another account, an admin must decide: `AccountRefused` is then recorded and returned.
    """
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
    """List the identity provider accounts that cannot sign in until an admin links them to a user, oldest first."""
    refused = events_of(connection, tenant, AccountRefused)
    return [each for each in refused if not _owners(connection, each.subjects)]


def _may_link_by_name(journal: Journal, connection: sa.Connection, tenant: str, actor: str) -> bool:
    """Tell whether a new identity provider account may be linked to the user of the same name, without an admin.

    It may if the user has no account yet, or has gained none since a recent change of provider.
    """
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


def sign_in(journal: Journal, claimed: TokenClaims) -> User:
    """Record an OIDC sign-in, and return its user without inherited roles. A repeated token needs only one read."""
    with journal.database.read() as connection:
        linked = {row.subject: row for row in connection.execute(_BY_SUBJECTS, {"ids": claimed.subjects})}
        known: Any = next((linked[subject] for subject in claimed.subjects if subject in linked), None)
        is_stranger = known is None and find_actor(connection, claimed.tenant, claimed.name) is None
    if claimed.missing_claim and (not claimed.roles or (known and _would_lose_roles(claimed, known, journal.clock()))):
        raise _without_claim(claimed.missing_claim)
    if is_stranger and not claimed.roles:  # the provider may know many more people than Pawl should
        raise _without_roles(claimed.name)
    is_new = len(linked) < len(claimed.subjects)
    if is_new or (not known.blocked_at and (_is_newer(claimed, known) or _needs_recording(claimed, known))):
        known = journal.database.write(lambda transaction: _record(journal, transaction, claimed))
    if isinstance(known, AccountRefused):
        raise Forbidden(
            f"The name {known.user} has been used here by another account at the identity provider. "
            f"Ask an admin to say whose account {known.account} is, in the console or with `pawl users link`.",
            code="account_mismatch",
        )
    if known.blocked_at:
        message = f"{known.user_id} is blocked. An admin can undo that with `pawl users unblock`."
        raise Unauthenticated(message, code="user_blocked")
    if not claimed.roles:
        raise _without_roles(known.user_id)
    if not (roles := _roles(claimed, known)):
        message = "The token's roles have been withdrawn since it was issued. Get a new token."
        raise Unauthenticated(message, code="token_expired")
    return User(id=known.user_id, actor=known.id, tenant=claimed.tenant, roles=roles, attributes=claimed.attributes)


def forget_sign_ins(journal: Journal, transaction: Transaction, caller: User) -> None:
    """Discard the roles recorded from sign-ins in every tenant, and stop tokens already issued from restoring them."""
    for actor, tenant in transaction.connection.execute(sa.select(_sign_ins.id, _sign_ins.tenant)).all():
        by, by_actor = caller.seen_from(tenant)
        journal.append_admin(transaction, tenant, UserForgotten(actor=actor, by=by), by_actor)
    transaction.connection.execute(sa.update(tables.sign_ins).values(newest_token=stamp(journal.clock())))


def _record(journal: Journal, transaction: Transaction, claimed: TokenClaims) -> Any:
    """Record a sign-in and return its row. `AccountRefused` is returned, not raised, so that it is committed."""
    connection, tenant = transaction.connection, claimed.tenant
    user = link_account(journal, transaction, claimed)
    if isinstance(user, AccountRefused):
        return user
    actor = user.actor
    known = connection.execute(_BY_ACTOR, {"id": actor}).first()
    if claimed.missing_claim and known and _would_lose_roles(claimed, known, journal.clock()):
        raise _without_claim(claimed.missing_claim)
    if known is None or _needs_recording(claimed, known):
        roles = _roles(claimed, known) if known else claimed.roles
        attributes = _attributes(claimed, known) if known else claimed.attributes
        seen = user.model_copy(update={"roles": roles, "attributes": attributes})
        journal.append_admin(transaction, tenant, UserSeen(user=seen, until=claimed.until, first=not known), actor)
    if known is None or _is_newer(claimed, known):
        connection.execute(sa.update(tables.sign_ins).filter_by(id=actor).values(newest_token=stamp(claimed.issued_at)))
    return connection.execute(_BY_ACTOR, {"id": actor}).one()


def _would_lose_roles(claimed: TokenClaims, known: Any, now: datetime) -> bool:
    return known.until > stamp(now) and not set(known.roles.split()) <= set(claimed.roles)


def _is_newer(claimed: TokenClaims, known: Any) -> bool:
    return stamp(claimed.issued_at) > (known.newest_token or "")


def _roles(claimed: TokenClaims, known: Any) -> tuple[str, ...]:
    """Return a token's roles. Unless it is the user's newest token, keep only the roles already recorded for them."""
    recorded = claimed.roles if _is_newer(claimed, known) else known.roles.split()
    return tuple(role for role in claimed.roles if role in recorded)


def _attributes(claimed: TokenClaims, known: Any) -> dict[str, str]:
    """Return a token's user attributes if it is the user's newest token, or else the attributes already recorded."""
    return claimed.attributes if _is_newer(claimed, known) else recorded_attributes(known)


def recorded_attributes(row: Any) -> dict[str, str]:
    attributes: dict[str, str] = json.loads(row.attributes or "{}")
    return attributes


def _needs_recording(claimed: TokenClaims, known: Any) -> bool:
    """Tell whether a token changes the user's recorded roles or attributes, or should extend their expiry."""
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
    message = f"The token gives {name} no role here. Ask an admin for a group that oidc.roles maps to one."
    return Forbidden(message, code="no_role")
