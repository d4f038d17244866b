"""Searching the audit log, newest event first.

Text is matched here rather than in SQL, because the two databases fold case differently and both see only the escaped
JSON. An administrative event's separately stored free text is matched and shown as part of that event.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.admin_events import NOTE_PREFIX, admin_stream
from pawl.audit.chain import Entry
from pawl.audit.events import AuditRead, NoteWritten
from pawl.audit.filters import Condition
from pawl.audit.notes import with_texts_all
from pawl.domain.classification import Classification, up_to
from pawl.domain.errors import unreadable_event
from pawl.domain.events import Event
from pawl.domain.values import Json, stamp, to_json
from pawl.domain.views import EventView
from pawl.storage.catalog import unindexed
from pawl.storage.database import Database
from pawl.storage.sql import AnyRow

BATCH = 200
STRIDE = 2_000
"""How many events a search of the audit log examines in one read, as it scans from newest to oldest."""
FEW = 8_000
"""The number of events below which a search sorts an index's matches, instead of scanning the log by time."""


_events, _runs, _users = tables.events.c, tables.runs.c, tables.users.c
_NOTE_REFERENCE = re.compile(f'"({NOTE_PREFIX}_[0-9a-f]+)"')
_ORDER = (_events.time, _events.stream, _events.seq)
_NEWEST_FIRST = [column.desc() for column in _ORDER]
_JOINED = (
    sa.select(*tables.ENTRY_COLUMNS, _users.user_id, _runs.agent, _events.tool, _events.decision)
    .outerjoin_from(tables.events, tables.users, _users.actor == _events.actor)
    .outerjoin(tables.runs, _runs.id == _events.stream)
    .order_by(*_NEWEST_FIRST)
)


class Position(NamedTuple):
    """An event's place in the order of search results."""

    time: str
    stream: str
    seq: int


class Hit(EventView):
    user: str | None
    """The name of the user who caused the event. Null if no person did."""
    agent: str | None
    tool: str | None
    decision: str | None

    @property
    def position(self) -> Position:
        return Position(stamp(self.time), self.stream, self.seq)


@dataclass(frozen=True)
class Criteria:
    """The filters of a search of the audit log. An event must meet all that are given."""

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
    searcher: str | None = None
    """The opaque id of the user who is searching, so that the record of this very search can be left out."""


def find(database: Database, criteria: Criteria, before: Position | None = None) -> Iterator[Hit]:
    """Yield the events that meet the criteria, newest first."""
    return (found for found in scan(database, criteria, before) if isinstance(found, Hit))


def scan(database: Database, criteria: Criteria, before: Position | None = None) -> Iterator[Hit | Position]:
    """Yield the matching events, newest first, and after each batch the position that the search has reached.

    Each batch is a separate read, so that a slow consumer holds neither a connection nor a snapshot.
    """
    conditions = [*_conditions(criteria), *_within(criteria, before, unindexed(_events.time))]
    candidates = _JOINED.with_only_columns(_events.id, _events.payload if criteria.text else sa.null()).where(
        *conditions
    )
    folded = (criteria.text or "").casefold()
    for piece, reached in _pieces(database, criteria, before):
        with database.read() as connection:
            rows = connection.execute(candidates.where(piece)).all()
            ids = _may_mention(connection, rows, folded) if folded else [event for event, _ in rows]
        for start in range(0, len(ids), BATCH):
            with database.read() as connection:
                whole = connection.execute(_JOINED.where(_events.id.in_(ids[start : start + BATCH]), *conditions)).all()
                acts = _acts_with_texts(connection, criteria.tenant, whole)
            hits = (_hit(row, acts.get((row.stream, row.seq)), folded) for row in whole)
            yield from (hit for hit in hits if hit and not _is_own_record(hit, criteria))
        if reached:
            yield reached


def _may_mention(connection: sa.Connection, rows: Sequence[AnyRow], folded: str) -> list[int]:
    """Keep only the events whose raw JSON or separately stored free text contains the search text.

    This is a quick first filter, without parsing. It can keep an event that matches only in JSON's punctuation.
    """
    escaped = to_json(folded)[1:-1]
    note_ids = {event: found[1] for event, payload in rows if (found := _NOTE_REFERENCE.search(payload or ""))}
    query = sa.select(_events.stream, _events.payload).where(_events.stream.in_(note_ids.values()), _events.seq == 1)
    notes = connection.execute(query).all() if note_ids else ()
    matching = {note_id for note_id, payload in notes if payload and escaped in payload.casefold()}
    return [
        event
        for event, payload in rows
        if payload and (escaped in payload.casefold() or note_ids.get(event) in matching)
    ]


def _pieces(
    database: Database, criteria: Criteria, before: Position | None
) -> Iterator[tuple[Condition, Position | None]]:
    """Yield a condition for each batch of events to search, newest first, with the position where the batch ends.

    If an index narrows the search to few events, the batches are of those events. Otherwise they are spans of time.
    """
    with database.read() as connection:
        few = _narrowest_lookup(connection, criteria, before)
    if few is not None:
        for start in range(0, len(few), BATCH):
            piece = few[start : start + BATCH]
            reached = Position(*piece[-1][1:]) if start + BATCH < len(few) else None
            yield _events.id.in_([row.id for row in piece]), reached
        return
    while True:
        rest = sa.and_(_events.tenant == criteria.tenant, *_within(criteria, before, _events.time))
        edge = sa.select(_events.time).where(rest).order_by(_events.time.desc()).offset(STRIDE).limit(1)
        with database.read() as connection:
            floor = connection.scalar(edge)
        if floor is None:
            yield rest, None
            return
        # Only one bound on each side may be open to the index, or the planner might take the looser.
        piece_of_time = _within(replace(criteria, since=None), before, _events.time)
        before = Position(floor, "", 0)
        yield sa.and_(_events.tenant == criteria.tenant, _events.time >= floor, *piece_of_time), before


def _narrowest_lookup(
    connection: sa.Connection, criteria: Criteria, before: Position | None
) -> Sequence[AnyRow] | None:
    """Return a search's candidate events, newest first, from the database index that has the fewest matches.

    Return None if every index has too many, so that scanning by time is faster.
    """
    counted = [
        (connection.scalar(sa.select(sa.func.count()).select_from(lookup.limit(FEW).subquery())) or 0, lookup)
        for lookup in _index_lookups(criteria, before)
    ]
    count, lookup = min(counted, key=itemgetter(0), default=(FEW, None))
    if lookup is None or count >= FEW:
        return None
    remaining = sa.select(_events.id, *_ORDER).where(
        _events.id.in_(lookup), *_within(criteria, before, unindexed(_events.time))
    )
    return connection.execute(remaining.order_by(*_NEWEST_FIRST)).all()


def _index_lookups(criteria: Criteria, before: Position | None) -> Iterator[sa.Select[Any] | sa.CompoundSelect[Any]]:
    """Yield a query of event ids for each search filter that has an index. Each is a superset of the results."""
    ids = sa.select(_events.id)
    timely = ids.where(*_within(criteria, before, _events.time))
    ours = timely.where(_events.tenant == criteria.tenant)
    if criteria.run:
        yield ids.where(_events.stream == criteria.run)
    if criteria.tool:
        yield ours.where(_events.tool == criteria.tool)
    if criteria.decision and criteria.decision != "allow":
        yield ours.where(_events.decision == criteria.decision, tables.NOT_ALLOWED)
    if criteria.types and set(tables.COMMON_TYPES).isdisjoint(criteria.types):
        yield sa.union_all(*(ours.where(_events.type == kind, tables.UNCOMMON_TYPE) for kind in criteria.types))
    of_runs = ids.join_from(tables.runs, tables.events, _events.stream == _runs.id)
    if criteria.agent:
        yield of_runs.where(_runs.tenant == criteria.tenant, _runs.agent == criteria.agent)
    if criteria.user:
        named = _users.user_id.in_(_spellings(criteria.user))
        actors = sa.select(_users.actor).where(_users.tenant == criteria.tenant, named)
        acts = timely.where(_events.actor.in_(actors), tables.BY_PERSON)
        yield sa.union_all(acts, of_runs.where(_runs.actor.in_(actors)))


def _within(criteria: Criteria, before: Position | None, time: sa.ColumnElement[str]) -> Iterator[Condition]:
    if criteria.since:
        yield time >= stamp(criteria.since)
    until = Position(stamp(criteria.until), "", 0) if criteria.until else None
    if end := min(filter(None, (before, until)), default=None):
        yield time <= end.time
        yield sa.tuple_(unindexed(_events.time), _events.stream, _events.seq) < tuple(end)


def _conditions(criteria: Criteria) -> Iterator[Condition]:
    """Yield the SQL conditions for an audit search's filters. They use no index: `_pieces` picks the rows to read."""
    yield unindexed(_events.tenant) == criteria.tenant
    yield _runs.classification.is_(None) | _runs.classification.in_(up_to(criteria.clearance))
    if criteria.user:
        names = _spellings(criteria.user)
        yield unindexed(_users.user_id).in_(names) | unindexed(_runs.user_id).in_(names)
    exact = (
        (_runs.agent, criteria.agent),
        (_events.tool, criteria.tool),
        (_events.decision, criteria.decision),
        (_events.stream, criteria.run),
    )
    yield from (unindexed(column) == value for column, value in exact if value)
    if criteria.types:
        yield unindexed(_events.type).in_(criteria.types)
    elif not criteria.run:
        yield _events.type != NoteWritten.type


def _spellings(user: str) -> list[str]:
    return sorted({user, user.lower()})


def _acts_with_texts(connection: sa.Connection, tenant: str, rows: Sequence[AnyRow]) -> dict[tuple[str, int], Event]:
    """Read the administrative events that have separately stored free text, with that text, by stream and position."""
    acts = {}
    for row in rows:
        if row.stream == admin_stream(tenant) and _NOTE_REFERENCE.search(row.payload or ""):
            with suppress(ValueError):  # `_hit` reports it
                acts[row.stream, row.seq] = Entry(*row[: len(Entry._fields)]).event()
    return dict(zip(acts, with_texts_all(connection, tenant, list(acts.values())), strict=True))


def _hit(row: AnyRow, act: Event | None, folded: str) -> Hit | None:
    *stored, user, agent, tool, decision = row
    entry = Entry(*stored)
    if act:
        entry = entry._replace(payload=act.model_dump_json(exclude_defaults=True))
    try:
        if folded and not _mentions(entry.payload, folded):
            return None
        return Hit(**dict(entry.view()), user=user, agent=agent, tool=tool, decision=decision)
    except ValueError:
        raise unreadable_event(entry.stream, entry.seq) from None


def _is_own_record(hit: Hit, criteria: Criteria) -> bool:
    """Tell whether a search result is only the audit record of the same user searching for the same text.

    Such a result is hidden unless `types` asks for it. Otherwise every search would find itself, and its export would
    differ from its pages.
    """
    if criteria.types or not criteria.text or (hit.type, hit.actor) != (AuditRead.type, criteria.searcher):
        return False
    recorded: str = (hit.payload or {}).get("query", {}).get("text", "")
    return recorded.casefold() == criteria.text.casefold()


def _mentions(payload: str | None, folded: str) -> bool:
    fields = json.loads(payload or "{}", parse_int=str, parse_float=str)
    return any(folded in text.casefold() for text in _texts(list(fields.values())))


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
