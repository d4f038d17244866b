"""Finding events, newest first.

Text is matched here rather than in SQL, because the two databases fold case differently and both see only the
escaped JSON.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from pawl.audit.chain import Entry
from pawl.audit.journal import ENTRY_COLUMNS
from pawl.domain.admin_events import AuditRead
from pawl.domain.classification import Classification, up_to
from pawl.domain.errors import PawlError
from pawl.domain.values import Json, stamp, to_json
from pawl.domain.views import EventView
from pawl.storage import tables
from pawl.storage.database import Database

BATCH = 200

_events, _runs, _users = tables.events.c, tables.runs.c, tables.users.c
_ORDER = (_events.time, _events.stream, _events.seq)
_HITS = (
    sa.select(*ENTRY_COLUMNS, _users.user_id, _runs.agent, _events.tool, _events.decision)
    .outerjoin_from(tables.events, tables.users, _users.actor == _events.actor)
    .outerjoin(tables.runs, _runs.id == _events.stream)
    .order_by(*(column.desc() for column in _ORDER))
)


class Position(NamedTuple):
    time: str
    stream: str
    seq: int


class Hit(EventView):
    user: str | None
    """The actor's name. Null if no person caused the event."""
    agent: str | None
    tool: str | None
    decision: str | None

    @property
    def position(self) -> Position:
        return Position(stamp(self.time), self.stream, self.seq)


@dataclass(frozen=True)
class Criteria:
    """An event must meet all that are given."""

    tenant: str
    clearance: Classification
    since: datetime | None = None
    until: datetime | None = None
    user: str | None = None
    agent: str | None = None
    tool: str | None = None
    decision: str | None = None
    run: str | None = None
    types: tuple[str, ...] = ()
    text: str | None = None


def find(database: Database, criteria: Criteria, before: Position | None = None) -> Iterator[Hit]:
    """Each batch is a read of its own, so that a slow consumer holds neither a connection nor a snapshot."""
    query = _HITS.where(*_conditions(criteria)).limit(BATCH)
    while True:
        earlier = [_events.time <= before.time, sa.tuple_(*_ORDER) < tuple(before)] if before else []
        with database.read() as connection:
            rows = connection.execute(query.where(*earlier)).all()
        yield from (hit for row in rows if (hit := _hit(row, criteria.text)))
        if len(rows) < BATCH:
            return
        before = Position(rows[-1].time, rows[-1].stream, rows[-1].seq)


def _conditions(criteria: Criteria) -> Iterator[sa.ColumnElement[bool]]:
    yield _events.tenant == criteria.tenant
    yield _runs.classification.is_(None) | _runs.classification.in_(up_to(criteria.clearance))
    if criteria.since:
        yield _events.time >= stamp(criteria.since)
    if criteria.until:
        yield _events.time < stamp(criteria.until)
    if criteria.user:
        spellings = (criteria.user, criteria.user.lower())
        yield _users.user_id.in_(spellings) | _runs.user_id.in_(spellings)
    exact = (
        (_runs.agent, criteria.agent),
        (_events.tool, criteria.tool),
        (_events.decision, criteria.decision),
        (_events.stream, criteria.run),
    )
    yield from (column == value for column, value in exact if value)
    if criteria.types:
        yield _events.type.in_(criteria.types)
    elif criteria.text:
        yield _events.type != AuditRead.type  # or every search would find the record of itself


def _hit(row: sa.Row[*tuple[Any, ...]], text: str | None) -> Hit | None:
    *stored, user, agent, tool, decision = row
    entry = Entry(*stored)
    try:
        if text and not _mentions(entry.payload, text.casefold()):
            return None
        return Hit(**dict(entry.view()), user=user, agent=agent, tool=tool, decision=decision)
    except ValueError:
        raise PawlError(f"Event {entry.seq} of {entry.stream} cannot be read. Run `pawl audit verify`.") from None


def _mentions(payload: str | None, folded: str) -> bool:
    """The escaped form rules most payloads out cheaply, but it can also match JSON's own punctuation."""
    if payload is None or to_json(folded)[1:-1] not in payload.casefold():
        return False
    fields = json.loads(payload, parse_int=str, parse_float=str)
    return any(folded in text.casefold() for text in _texts(list(fields.values())))


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
