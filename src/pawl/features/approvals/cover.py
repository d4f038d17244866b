"""Assigning a deputy to vote for an approver who is away (a "cover"), and withdrawing the assignment."""

from datetime import datetime, timedelta
from typing import Any, Literal
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from pawl.audit.actors import find_actor
from pawl.audit.journal import Journal
from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound
from pawl.domain.users import LOCAL_PREFIX, User, person_id
from pawl.domain.values import Frozen, new_id, stamp
from pawl.domain.views import Page
from pawl.gateway import inputs
from pawl.gateway.events import CoverNamed, CoverWithdrawn
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity import queries as identity_queries
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.authentication import roles_held
from pawl.gateway.inputs import parse_moment
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.storage.locks import exclude_admissions
from pawl.workspace.sections.directory import Cover
from pawl.workspace.settings import Settings

MAX_COVERS = 10
"""The most current or planned deputy assignments that one person may have as deputy, and likewise as absentee."""

_REPEAT = timedelta(minutes=1)
"""Two deputy assignments whose start and end times differ by less than this are duplicates.

Equal times cannot be required, since the start defaults to the time of the request.
"""


class CoverView(Frozen):
    """A period in which a deputy votes for an absent approver."""

    id: str
    absent: str
    deputy: str
    status: Literal["planned", "active", "ended", "withdrawn"]
    starts_at: datetime
    ends_at: datetime
    named_by: str
    withdrawn_by: str | None
    lapses_at: datetime | None
    """When the absent person's credentials expire, if that is before the absence ends. The deputy cannot vote after."""


def name_cover(
    gateway: Gateway,
    settings: Settings,
    caller: User,
    deputy: str,
    until: str,
    *,
    since: str | None = None,
    absent: str | None = None,
) -> CoverView:
    """Name a deputy for the caller, or for `absent` if the caller is an admin. A date as `until` includes that day."""
    rules, now = _rules(settings, caller), gateway.journal.clock()
    if absent is None and caller.id.startswith(LOCAL_PREFIX):
        raise InvalidRequest("Say who is away with --for, or use their key.", code="value_required")
    deputy, away = person_id(deputy.strip()), caller.id if absent is None else person_id(absent.strip())
    if deputy == away:
        raise InvalidRequest(f"{away} cannot cover for themselves. Name someone else.", code="self_cover")
    if away != caller.id:
        gateway.access.require(caller, "manage keys")
    if deputy == caller.id:
        message = f"You cannot give yourself the vote of {away}. They can name you, and so can another admin."
        raise Forbidden(message, code="self_cover")
    starts_at, ends_at = _dates(gateway.journal, settings, rules, since, until)

    def name(transaction: Transaction) -> CoverView:
        connection, cover_id = transaction.connection, new_id("cov")
        transaction.lock(locks.COVERS, caller.tenant)
        roles = caller.roles if away == caller.id else _roles(gateway, connection, caller.tenant, away)
        held = _roles(gateway, connection, caller.tenant, deputy)
        if rules.roles and set(rules.roles).isdisjoint(held):
            message = f"{deputy} may not cover for anyone. That takes the role {' or '.join(rules.roles)}."
            raise InvalidRequest(message, code="permission_denied")
        # A repeated request must not make a twin, which would stay in force when the first is withdrawn.
        for row in identity_queries.standing_covers(connection, caller.tenant, absent=away, deputy=deputy):
            earlier = _view(gateway.journal, connection, row)
            if max(abs(earlier.starts_at - starts_at), abs(earlier.ends_at - ends_at)) < _REPEAT:
                return earlier
        for side, person in (("absent", away), ("deputy", deputy)):
            if identity_queries.count_unended(connection, caller.tenant, now, **{side: person}) >= MAX_COVERS:
                message = f"{person} is in {MAX_COVERS} covers already, which is the limit. Withdraw one."
                raise Conflict(message, code="too_many_covers")
        named = CoverNamed(
            cover=cover_id, absent=away, deputy=deputy, roles=roles, starts_at=starts_at, ends_at=ends_at, by=caller.id
        )
        gateway.administer(transaction, caller, named)
        return _view(gateway.journal, connection, identity_queries.find_cover(connection, caller.tenant, cover_id))

    return gateway.database.write(name)


def withdraw_cover(gateway: Gateway, caller: User, cover_id: str) -> CoverView:
    """End a deputy assignment, as deputy, absentee or admin. Its votes stop counting for calls not yet started."""
    _require_a_person(caller)
    cover_id, party = inputs.known_id("cover", cover_id), _only_party(gateway.access, caller)

    def withdraw(transaction: Transaction) -> CoverView:
        exclude_admissions(transaction)
        if (row := identity_queries.find_cover(transaction.connection, caller.tenant, cover_id, party)) is None:
            message = f"There is no cover {cover_id} that {caller.id} may see. `pawl cover list` shows them."
            raise NotFound(message, code="cover_not_found")
        if caller.id not in (row.absent, row.deputy):
            gateway.access.require(caller, "manage keys")
        if not row.withdrawn_at:
            gateway.administer(transaction, caller, CoverWithdrawn(cover=cover_id, by=caller.id))
        withdrawn = identity_queries.find_cover(transaction.connection, caller.tenant, cover_id)
        return _view(gateway.journal, transaction.connection, withdrawn)

    return gateway.database.write(withdraw)


def list_covers(
    gateway: Gateway, caller: User, *, cursor: str | None = None, limit: int = inputs.DEFAULT_PAGE
) -> Page[CoverView]:
    """List the deputy assignments in which the caller is the absentee or the deputy. An auditor sees all."""
    party = _only_party(gateway.access, caller)
    with gateway.database.read() as connection:
        rows, more = identity_queries.page_of_covers(connection, caller.tenant, party, inputs.page(cursor, limit))
        return Page(items=[_view(gateway.journal, connection, row) for row in rows], next=more)


def _rules(settings: Settings, caller: User) -> Cover:
    _require_a_person(caller)
    if settings.cover is None:
        message = "Cover is not switched on. An operator can add `cover: true` to pawl.yaml."
        raise Conflict(message, code="feature_disabled")
    return settings.cover


def _require_a_person(caller: User) -> None:
    if caller.via:
        message = f"A service cannot change cover for {caller.id}. They do that with their own key."
        raise Forbidden(message, code="service_not_allowed")


def _dates(
    journal: Journal, settings: Settings, rules: Cover, since: str | None, until: str
) -> tuple[datetime, datetime]:
    now, zone = journal.clock(), ZoneInfo(settings.timezone)
    starts_at = max(parse_moment(since, now, zone), now) if since else now
    ends_at = parse_moment(until, now, zone, end=True)
    if ends_at <= starts_at:
        message = "This cover would end before it begins. Give its last day, like 2027-03-14."
        raise InvalidRequest(message, code="empty_period")
    if ends_at - starts_at > timedelta(seconds=rules.longest):
        message = f"A cover may last {rules.longest / 86400:g} days at most. Choose an earlier end."
        raise InvalidRequest(message, code="out_of_range")
    return starts_at, ends_at


def _roles(gateway: Gateway, connection: sa.Connection, tenant: str, name: str) -> tuple[str, ...]:
    """Return the roles of a user named in a deputy assignment, or raise if they have none.

    Otherwise a misspelt name could give a vote to a user who is later created with that name.
    """
    actor = find_actor(connection, tenant, name)
    if actor and (held := roles_held(connection, gateway.access, tenant, actor, name, gateway.journal.clock())):
        return held
    message = f"{name} holds no role here. Check the name, or have them sign in first."
    raise InvalidRequest(message, code="user_not_found")


def _view(journal: Journal, connection: sa.Connection, row: Any) -> CoverView:
    now = stamp(journal.clock())
    is_over = row.withdrawn_at or row.ends_at <= now
    return CoverView(
        id=row.id,
        absent=row.absent,
        deputy=row.deputy,
        status="withdrawn" if row.withdrawn_at else _status(row, now),
        starts_at=row.starts_at,
        ends_at=row.ends_at,
        named_by=row.named_by,
        withdrawn_by=row.withdrawn_by,
        lapses_at=None if is_over else _lapses_at(connection, row, now),
    )


def _status(row: Any, now: str) -> Literal["planned", "active", "ended"]:
    if row.ends_at <= now:
        return "ended"
    return "planned" if row.starts_at > now else "active"


def _lapses_at(connection: sa.Connection, row: Any, now: str) -> datetime | None:
    ends = identity_queries.expiry_times(connection, find_actor(connection, row.tenant, row.absent))
    last = max((end or row.ends_at for end in ends), default=now)
    return datetime.fromisoformat(last) if last < row.ends_at else None


def _only_party(access: Access, caller: User) -> str | None:
    """Return the user whose deputy assignments the caller is limited to, or None if the caller may see all."""
    return None if access.permits(caller, "read the audit log") else caller.id
