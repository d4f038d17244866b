"""When people last did something that takes a role, as far as the journal shows."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

import sqlalchemy as sa

from pawl.audit.audience import roles_in
from pawl.domain.edition_events import EditionAccepted, EditionDeclined
from pawl.domain.events import ApprovalVoted
from pawl.gateway.editions import newest_of
from pawl.storage import tables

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
_ROLE_FOR = {kind: role for role, kinds in _ACTS.items() for kind in kinds}

_events, _runs, _approvals = tables.events.c, tables.runs.c, tables.approvals.c
_LAST = sa.func.max(_events.time)


def last_exercised(connection: sa.Connection, tenant: str, actors: Iterable[str]) -> dict[str, dict[str, datetime]]:
    """By actor, then by role. An actor who has done nothing maps to an empty dict."""
    last: defaultdict[str, dict[str, datetime]] = defaultdict(dict)
    acts = (*_offices(connection, tenant), *_votes(connection, tenant), *_starts(connection, actors))
    for time, actor, role in sorted([*acts, *_second_looks(connection)]):
        last[actor][role] = datetime.fromisoformat(time)
    return last


def _offices(connection: sa.Connection, tenant: str) -> Iterator[tuple[str, str, str]]:
    query = sa.select(_LAST, _events.actor, _events.type).where(_of_type(tenant, *_ROLE_FOR))
    for time, actor, kind in connection.execute(query.group_by(_events.actor, _events.type)):
        yield time, actor, _ROLE_FOR[kind]


def _votes(connection: sa.Connection, tenant: str) -> Iterator[tuple[str, str, str]]:
    """A vote counts for each role that its run asked for."""
    query = sa.select(_LAST, _events.actor, _approvals.audience).where(_of_type(tenant, ApprovalVoted.type))
    query = query.join(tables.approvals, _approvals.run_id == _events.stream)
    for time, actor, audience in connection.execute(query.group_by(_events.actor, _approvals.audience)):
        yield from ((time, actor, role) for role in roles_in(audience))


def _second_looks(connection: sa.Connection) -> Iterator[tuple[str, str, str]]:
    """Deciding on someone else's proposal counts for the role that four-eyes named then."""
    role = None
    for row in reversed(connection.execute(newest_of(EditionAccepted, EditionDeclined)).all()):
        decision = json.loads(row.payload)
        if role and decision.get("outcome") != "withdrawn":
            yield row.time, row.actor, role
        role = decision.get("role") if row.type == EditionAccepted.type else role


def _starts(connection: sa.Connection, actors: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    newest = sa.select(_runs.created_at).where(_runs.actor == sa.bindparam("actor")).order_by(_runs.id.desc()).limit(1)
    for actor in actors:
        if time := connection.scalar(newest, {"actor": actor}):
            yield time, actor, "user"


def _of_type(tenant: str, *kinds: str) -> sa.ColumnElement[bool]:
    return sa.and_(_events.tenant == tenant, _events.type.in_(kinds), tables.UNCOMMON_TYPE)
