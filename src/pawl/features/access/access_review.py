"""The access review: who holds which roles and keys, and when each was last used."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Literal, TypeAlias

import sqlalchemy as sa

from pawl.audit.actors import user_ids
from pawl.audit.approval_store import latest_votes
from pawl.audit.event_store import EventQuery
from pawl.audit.events import AuditRead
from pawl.audit.run_store import RunQuery
from pawl.domain.errors import InvalidRequest
from pawl.domain.spreadsheets import csv_lines
from pawl.domain.users import DEFAULT_TENANT, LOCAL_PREFIX, User
from pawl.domain.values import Frozen, stamp
from pawl.features.proposals.events import EditionDeclined
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity import queries as identity_queries
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.authentication import LOCAL_ROLES
from pawl.runtime.events import EditionAccepted

_ACTS = {
    "operator": ("switch.set", "switch.lifted", "run.guided", "call.supplied", "call.resolved", "alert.acknowledged"),
    "auditor": ("audit.read", "review.recorded"),
    "admin": (
        "key.created",
        "key.revoked",
        "user.blocked",
        "hold.placed",
        "vault.erased",
        "person.erased",
        "tool.pinned",
        "edition.proposed",
    ),
}
"""For each role, the types of journal event that show that a user did something requiring the role."""
_ROLE_FOR = {kind: role for role, kinds in _ACTS.items() for kind in kinds}
IDLE_DAYS = 30

AccessFinding: TypeAlias = Literal["idle", "never_expires", "admin_and_approver", "acts_for_others"]

_MAX_IDLE_DAYS = 3650
_COLUMNS = ("user", "role", "last_exercised", "credential", "key", "issued", "expires", "last_used", "findings")


class Credential(Frozen):
    """One way in which a user can access Pawl (an API key, a sign-in or the shell), with the roles it grants."""

    kind: Literal["key", "sign_in", "shell"]
    """`shell` is someone who ran the CLI in the workspace without a key."""
    key: str | None = None
    """The key's id, if the credential is a key."""
    roles: tuple[str, ...]
    """The roles granted directly by this credential, without the roles that those inherit."""
    issued_at: datetime | None = None
    expires_at: datetime | None = None
    last_used_at: datetime | None
    """When the credential was last presented, to within five minutes.

    For CLI use without a key, the time of the person's last recorded action.
    """


class HeldRole(Frozen):
    role: str
    inherited: bool
    """Whether the user has this role only because another of their roles inherits it."""
    last_used_at: datetime | None
    """When a credential that gives the role was last presented."""
    last_exercised_at: datetime | None
    """When the journal last recorded the person doing something that requires the role."""


class Holder(Frozen):
    user: str
    roles: list[HeldRole]
    credentials: list[Credential]
    findings: list[AccessFinding]


class AccessReview(Frozen):
    tenant: str
    as_of: datetime
    idle_days: int
    """After how many days without use a credential counts as idle."""
    holders: list[Holder]
    """Everyone with a valid credential, ordered by name."""


def review_access(gateway: Gateway, caller: User, idle_days: int = IDLE_DAYS) -> AccessReview:
    """List who holds which roles and credentials. The journal records that the review took place."""
    gateway.access.require(caller, "read the audit log")
    if not 1 <= idle_days <= _MAX_IDLE_DAYS:
        message = f"A credential cannot be idle for {idle_days} days. Give 1 to {_MAX_IDLE_DAYS}."
        raise InvalidRequest(message, code="out_of_range")
    tenant, now = caller.tenant, gateway.journal.clock()
    event = AuditRead(action="access_review", by=caller.id)
    gateway.database.write(lambda transaction: gateway.administer(transaction, caller, event))
    held: defaultdict[str, list[Credential]] = defaultdict(list)
    with gateway.database.read() as connection:
        names = user_ids(connection, tenant)
        for actor, credential in (*_keys_in_force(connection, tenant, now), *_valid_sign_ins(connection, tenant, now)):
            held[actor].append(credential)
        for actor in (actor for actor, name in names.items() if name.startswith(LOCAL_PREFIX)):
            held[actor].append(_shell(connection, tenant, actor))
        acts = last_exercised(connection, tenant, held)
    idle_since = now - timedelta(days=idle_days)
    holders = [_holder(gateway.access, tenant, names[actor], held[actor], acts[actor], idle_since) for actor in held]
    return AccessReview(tenant=tenant, as_of=now, idle_days=idle_days, holders=sorted(holders, key=lambda h: h.user))


def as_csv(review: AccessReview) -> bytes:
    """Format a review as CSV, with a row for each role on each credential."""
    return "".join(csv_lines(_COLUMNS, (row for holder in review.holders for row in _rows(holder)))).encode()


def _rows(holder: Holder) -> Iterator[tuple[object, ...]]:
    exercised = {held.role: held.last_exercised_at for held in holder.roles}
    for each in holder.credentials:
        for role in each.roles:
            cells = (role, exercised[role], each.kind, each.key, each.issued_at, each.expires_at, each.last_used_at)
            written = (stamp(cell) if isinstance(cell, datetime) else cell for cell in cells)
            yield holder.user, *written, " ".join(holder.findings)


def _keys_in_force(connection: sa.Connection, tenant: str, now: datetime) -> Iterator[tuple[str, Credential]]:
    for row in identity_queries.keys_in_force(connection, tenant, now):
        times = {"issued_at": row.created_at, "expires_at": row.expires_at, "last_used_at": row.used_at}
        yield row.actor, Credential(kind="key", key=row.id, roles=User.model_validate_json(row.holder).roles, **times)


def _valid_sign_ins(connection: sa.Connection, tenant: str, now: datetime) -> Iterator[tuple[str, Credential]]:
    for row in identity_queries.unblocked_sign_ins(connection, tenant):
        if row.until > stamp(now) and (roles := tuple(row.roles.split())):
            yield row.id, Credential(kind="sign_in", roles=roles, expires_at=row.until, last_used_at=row.used_at)


def _shell(connection: sa.Connection, tenant: str, actor: str) -> Credential:
    last = EventQuery(tenant, actor=actor).latest_time(connection)
    return Credential(kind="shell", roles=LOCAL_ROLES, last_used_at=last)


def _holder(
    access: Access, tenant: str, name: str, held: list[Credential], acts: dict[str, datetime], idle_since: datetime
) -> Holder:
    brought = [(credential, access.expand(tenant, credential.roles)) for credential in held]
    names = sorted({role for _, roles in brought for role in roles})
    roles = [
        HeldRole(
            role=role,
            inherited=not any(role in credential.roles for credential in held),
            last_used_at=_latest(credential.last_used_at for credential, roles in brought if role in roles),
            last_exercised_at=_latest(map(acts.get, access.expand(tenant, [role]))),
        )
        for role in names
    ]
    found: dict[AccessFinding, bool] = {
        "idle": any((last := each.last_used_at or each.issued_at) and last < idle_since for each in held),
        "never_expires": any(each.kind == "key" and each.expires_at is None for each in held),
        "admin_and_approver": {"admin", "approver"}.issubset(names),
        "acts_for_others": bool(access.mandates(tenant, names)),
    }
    return Holder(user=name, roles=roles, credentials=held, findings=[each for each in found if found[each]])


def _latest(moments: Iterable[datetime | None]) -> datetime | None:
    return max(filter(None, moments), default=None)


def last_exercised(connection: sa.Connection, tenant: str, actors: Iterable[str]) -> dict[str, dict[str, datetime]]:
    """Return when each actor last did something that requires a role, by actor and then by role."""
    last: defaultdict[str, dict[str, datetime]] = defaultdict(dict)
    acts = (
        *_privileged_acts(connection, tenant),
        *latest_votes(connection, tenant),
        *_run_starts(connection, tenant, actors),
    )
    for time, actor, role in sorted([*acts, *_proposal_decisions(connection)]):
        last[actor][role] = datetime.fromisoformat(time)
    return last


def _privileged_acts(connection: sa.Connection, tenant: str) -> Iterator[tuple[str, str, str]]:
    for time, actor, kind in EventQuery(tenant, list(_ROLE_FOR)).latest_acts(connection):
        yield time, actor, _ROLE_FOR[kind]


def _proposal_decisions(connection: sa.Connection) -> Iterator[tuple[str, str, str]]:
    """Yield the time, actor and reviewer role of each acceptance or refusal of a proposed workspace change.

    The access review counts each as a use of the role that reviewers needed at that time.
    """
    role = None
    for row in EventQuery(DEFAULT_TENANT, [EditionAccepted.type, EditionDeclined.type]).entries(connection):
        decision = json.loads(row.payload or "")
        if role and decision.get("outcome") != "withdrawn":
            yield row.time, row.actor, role
        role = decision.get("role") if row.type == EditionAccepted.type else role


def _run_starts(connection: sa.Connection, tenant: str, actors: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    for actor in actors:
        for run in RunQuery(tenant, actor=actor).records(connection, "newest", limit=1):
            yield run.created_at, actor, "user"
