"""Reading the table `approvals`, and finding the approvals that a person may see or is asked to decide."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.event_store import EventQuery
from pawl.audit.filters import ALL_TENANTS, Condition, Tenants, of_tenants, within
from pawl.audit.projections import AudienceMember, Relation, digest_of, digest_of_name
from pawl.audit.run_store import RunQuery
from pawl.domain.approvals import ApprovalStatus, Voter
from pawl.domain.classification import Classification
from pawl.domain.events import ApprovalVoted
from pawl.storage.catalog import unindexed
from pawl.storage.sql import AnySelect, PageRequest, newest_first

_approvals, _audience, _events = tables.approvals.c, tables.approval_audience.c, tables.events.c


class ApprovalRecord(NamedTuple):
    """An approval's row, which can be read without replaying its run."""

    id: str
    run_id: str
    status: ApprovalStatus


_RECORD = [_approvals[name] for name in ApprovalRecord._fields]


@dataclass(frozen=True)
class Participant:
    """A user, with the roles and other facts that determine which approvals they can see or vote on."""

    voter: Voter
    covering: Sequence[tuple[Voter, Collection[Classification]]] = ()
    """The absent approvers for whom this person may vote, each with the data classifications that they may read."""


@dataclass(frozen=True)
class ApprovalQuery:
    """The approvals that meet every filter which is given. Narrow one with `dataclasses.replace`."""

    tenant: Tenants
    _: KW_ONLY
    id: str | None = None
    run_id: str | None = None
    tree: str | None = None
    """Selects the approvals of this run and its descendants."""
    statuses: Collection[ApprovalStatus] | None = None
    routed: bool = False
    """Selects the approvals whose approvers depend on the requester, such as the requester's manager."""
    visible_to: Participant | None = None
    """Selects the approvals that this person requested, is asked to decide, or has voted on."""
    awaiting: Participant | None = None
    """Selects the approvals that still need this person's vote."""

    def records(self, connection: sa.Connection, limit: int | None = None) -> list[ApprovalRecord]:
        return [ApprovalRecord._make(row) for row in connection.execute(self._select(*_RECORD).limit(limit))]

    def first(self, connection: sa.Connection) -> ApprovalRecord | None:
        return next(iter(self.records(connection, limit=1)), None)

    def page(self, connection: sa.Connection, page: PageRequest) -> tuple[list[ApprovalRecord], str | None]:
        """Return one page of approvals, newest first, and the cursor of the next page."""
        rows, cursor = newest_first(connection, self._select(*_RECORD), _approvals.id, page)
        return [ApprovalRecord._make(row) for row in rows], cursor

    def most_urgent(self, connection: sa.Connection, person: Participant, limit: int) -> list[ApprovalRecord]:
        """List the approvals that still need this person's vote and then the others, each soonest to expire first."""
        order = sa.case((_awaits(person), 0), else_=1), _approvals.expires_at, _approvals.id
        query = self._select(*_RECORD).order_by(*order).limit(limit)
        return [ApprovalRecord._make(row) for row in connection.execute(query)]

    def count(self, connection: sa.Connection, limit: int) -> int:
        """Count the approvals, up to `limit`."""
        counted = self._select(_approvals.id).limit(limit).subquery()
        return connection.scalar(sa.select(sa.func.count()).select_from(counted)) or 0

    def last_changes(self, connection: sa.Connection) -> Sequence[sa.Row[str, int]]:
        """List when each approval last changed, and the milliseconds from its request until then."""
        return connection.execute(self._select(_approvals.changed_at, _approvals.waited_ms)).all()

    def grouped_by_audience(self, connection: sa.Connection) -> list[list[ApprovalRecord]]:
        """Group the approvals that have the same requester and involve the same approvers and voters."""
        query = self._select(_approvals.requester, _audience.relation, _audience.subject, _audience.role, *_RECORD)
        query = query.outerjoin(tables.approval_audience, _audience.approval_id == _approvals.id)
        audiences: dict[tuple[str, ApprovalRecord], set[AudienceMember]] = {}
        for requester, relation, subject, role, *record in connection.execute(query):
            audiences.setdefault((requester, ApprovalRecord._make(record)), set()).add(
                AudienceMember(relation, subject, role)
            )
        groups: dict[tuple[str, frozenset[AudienceMember]], list[ApprovalRecord]] = {}
        for (requester, approval), members in audiences.items():
            groups.setdefault((requester, frozenset(members)), []).append(approval)
        return list(groups.values())

    def _select(self, *columns: Any) -> AnySelect:
        return sa.select(*columns).select_from(tables.approvals).where(*self._conditions())

    def _conditions(self) -> Iterator[Condition]:
        by_key = self.id is not None or self.run_id is not None or self.tree is not None
        yield from of_tenants(unindexed(_approvals.tenant) if by_key else _approvals.tenant, self.tenant)
        if self.id is not None:
            yield _approvals.id == self.id
        if self.run_id is not None:
            yield _approvals.run_id == self.run_id
        if self.tree is not None:
            yield within(_approvals.run_id, self.tree)
        if self.statuses is not None:
            yield _approvals.status.in_(self.statuses)
        if self.routed:
            yield _has("route")
        if person := self.visible_to:
            yield (_approvals.requester == person.voter.actor) | _asks(person) | _names("voted", person.voter.name)
        if self.awaiting:
            yield _awaits(self.awaiting)


def find_approval(connection: sa.Connection, approval_id: str) -> ApprovalRecord | None:
    """Return an approval's row, in whichever tenant. None if there is none, or its run has been erased."""
    return ApprovalQuery(ALL_TENANTS, id=approval_id).first(connection)


def latest_votes(connection: sa.Connection, tenant: str) -> Sequence[sa.Row[str, str, str]]:
    """List (time, actor, role) for each user's latest vote in a run that needed that role's approval."""
    query = (
        EventQuery(tenant, [ApprovalVoted.type])
        ._select(sa.func.max(_events.time), _events.actor, _audience.role)
        .join(tables.approvals, _approvals.run_id == _events.stream)
        .join(tables.approval_audience, (_audience.approval_id == _approvals.id) & (_audience.relation == "asked"))
    )
    return connection.execute(query.group_by(_events.actor, _audience.role)).all()


def _awaits(person: Participant) -> Condition:
    name, is_own = person.voter.name, _approvals.requester == person.voter.actor
    as_approver = ~is_own & _asks(person) & ~_names("service", name)
    return (as_approver | (is_own & _has("confirmation"))) & ~_names("vote_stands", name)


def _asks(person: Participant) -> Condition:
    """Build the condition for approvals that a person is asked to decide, directly or as a substitute."""
    conditions = [_asks_voter(person.voter)]
    for absent, classes in person.covering:
        assert absent.covering
        is_their_own = (_approvals.requester == absent.covering.actor) | _names("service", absent.represents)
        is_cleared = RunQuery(ALL_TENANTS, classes=classes).includes(_approvals.run_id)
        conditions.append((_approvals.status == "pending") & _asks_voter(absent) & ~is_their_own & is_cleared)
    return sa.or_(*conditions)


def _asks_voter(voter: Voter) -> Condition:
    # An approval asks few, so it is quicker to read them all than to look up each pair of a trait and a role.
    subjects = ["", *sorted(map(digest_of, voter.traits))]
    return _has("asked", unindexed(_audience.role).in_(voter.roles), unindexed(_audience.subject).in_(subjects))


def _names(relation: Relation, name: str) -> Condition:
    return _has(relation, _audience.subject == digest_of_name(name))


def _has(relation: Relation, *conditions: Condition) -> Condition:
    member = sa.exists().where(_audience.approval_id == _approvals.id, _audience.relation == relation, *conditions)
    return member.correlate(tables.approvals)
