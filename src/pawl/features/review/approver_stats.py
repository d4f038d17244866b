"""How each approver voted in a period, and how quickly."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import sqlalchemy as sa

from pawl.audit.chain import Entry
from pawl.audit.event_store import EventQuery
from pawl.audit.run_store import RunQuery
from pawl.domain.approvals import roles_asked
from pawl.domain.events import ApprovalEdited, ApprovalEscalated, ApprovalRequested, ApprovalVoted
from pawl.domain.values import Frozen, stamp
from pawl.features.review.config import Haste
from pawl.features.review.periods import Period

_TYPES = [kind.type for kind in (ApprovalRequested, ApprovalEscalated, ApprovalEdited, ApprovalVoted)]
_BURST = 3
"""So many votes in quick succession are a sweep of the inbox. Two may be a pair that was read together."""


class Approver(Frozen):
    user: str
    votes: int
    approved: int
    """As it was put to them."""
    edited: int
    rejected: int
    quick: int
    """Of those that they approved."""
    median_seconds: float
    flagged: bool


class _Vote(NamedTuple):
    by: str
    time: datetime
    decision: str
    """approve, edit or reject."""
    seconds: float


def read_approvers(connection: sa.Connection, tenant: str, period: Period, haste: Haste) -> list[Approver]:
    """Those who are flagged come first. A requester who confirms their own call is no approver."""
    voted = EventQuery(tenant, [ApprovalVoted.type], since=stamp(period.since), until=stamp(period.until)).stream_ids()
    requesters = {run.id: run.actor for run in RunQuery(tenant, among=voted).records(connection)}
    entries = EventQuery(tenant, _TYPES, among=voted).iterate(connection)
    by_user: dict[str, list[_Vote]] = defaultdict(list)
    for run_id, of_run in groupby(entries, key=attrgetter("stream")):
        if run_id not in requesters:  # it has been erased
            continue
        for vote in _votes(of_run, requesters[run_id]):
            if period.since <= vote.time < period.until:
                by_user[vote.by].append(vote)
    approvers = (_summary(user, cast, haste) for user, cast in by_user.items())
    return sorted(approvers, key=lambda approver: (not approver.flagged, -approver.votes, approver.user))


def _votes(entries: Iterable[Entry], requester: str) -> Iterator[_Vote]:
    """Each is timed from when its revision was first put to one of the voter's roles, or put to the voter anew."""
    asked: dict[tuple[str, int], dict[str, datetime]] = defaultdict(dict)
    asked_anew: dict[tuple[str, int, str], datetime] = {}
    revisions: dict[str, int] = {}
    editing: set[str] = set()
    for entry in entries:
        event, time = entry.event(), entry.moment
        if isinstance(event, ApprovalRequested):
            revisions[event.approval] = event.revision
            asked_anew |= {(event.approval, event.revision, actor): time for actor in event.lapsed_votes}
        match event:
            case ApprovalRequested() | ApprovalEscalated():
                for role in (role for need in event.requirements for role in roles_asked(need)):
                    asked[event.approval, revisions[event.approval]].setdefault(role, time)
            case ApprovalEdited():
                editing.add(event.approval)
            case ApprovalVoted():
                # An edit makes a revision and votes on it in one commit. What its author read is the one before.
                edited = event.approval in editing
                editing.discard(event.approval)
                read = (event.approval, event.revision - edited)
                since = [when for role, when in asked[read].items() if role in event.roles]
                if since and entry.actor != requester:
                    seconds = max(0, (time - asked_anew.get((*read, entry.actor), min(since))).total_seconds())
                    yield _Vote(event.by, time, "edit" if edited else event.decision, seconds)


def _bursts(votes: list[_Vote], gap: float) -> list[list[_Vote]]:
    """In each, every vote came within so many seconds of the one before."""
    bursts: list[list[_Vote]] = []
    for vote in sorted(votes, key=lambda vote: vote.time):
        if not bursts or (vote.time - bursts[-1][-1].time).total_seconds() > gap:
            bursts.append([])
        bursts[-1].append(vote)
    return bursts


def _summary(user: str, votes: list[_Vote], haste: Haste) -> Approver:
    decisions = [vote.decision for vote in votes]
    quick = sum(
        vote.decision == "approve" and (vote.seconds <= haste.within or len(burst) >= _BURST)
        for burst in _bursts(votes, haste.within)
        for vote in burst
    )
    return Approver(
        user=user,
        votes=len(votes),
        approved=decisions.count("approve"),
        edited=decisions.count("edit"),
        rejected=decisions.count("reject"),
        quick=quick,
        median_seconds=statistics.median(vote.seconds for vote in votes),
        flagged=len(votes) >= haste.min_votes and quick / len(votes) >= haste.share,
    )
