"""Reading events across streams. `journal.read_entries` reads one stream, and `search` serves auditors' searches."""

from bisect import bisect_left
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.chain import Entry
from pawl.audit.filters import Condition, Subquery, Tenants, of_tenants, within
from pawl.audit.run_store import RunQuery
from pawl.domain.classification import Classification
from pawl.domain.events import Event
from pawl.storage.catalog import unindexed
from pawl.storage.database import Database
from pawl.storage.sql import BATCH, AnyRow, AnySelect, streamed

E = TypeVar("E", bound=Event)

_NEXT_EVENT, _NEXT_FIELD = "\x1e", "\x1f"

_events, _runs, _users = tables.events.c, tables.runs.c, tables.users.c
_NEWEST = sa.select(sa.func.max(_events.id))


class AnnotatedEntry(NamedTuple):
    """An event with its id, tool, user name, and its run's agent and data classification, where it has them."""

    entry: Entry
    id: int
    tool: str | None
    agent: str | None
    classification: Classification | None
    user_id: str | None


@dataclass(frozen=True)
class EventQuery:
    """A query for the events that match all given filters. Narrow one with `dataclasses.replace`.

    Times are text, as `stamp` formats them. Results are ordered by id if a range of ids is given, and otherwise by
    their position in each stream.
    """

    tenant: Tenants
    types: Collection[str] | None = None
    _: KW_ONLY
    stream: str | None = None
    among: Subquery | None = None
    """Selects the events whose stream name, such as a run's id, is returned by this SQL subquery."""
    tree: str | None = None
    """Selects the events of this run and its descendants."""
    of_runs: RunQuery | None = None
    """Selects the events of these runs. The run query is evaluated once per event, so add other filters too."""
    after_seq: int | None = None
    before_seq: int | None = None
    after_id: int | None = None
    through_id: int | None = None
    since: str | None = None
    until: str | None = None
    """Selects the events strictly before this time."""
    actor: str | None = None
    """Selects the events that this user caused. The actor must be a person, not Pawl itself."""
    decision: str | None = None
    """Selects the events with this policy decision or vote. It must not be `allow`, which the index leaves out."""
    tool_suffix: str | None = None
    containing: str | None = None
    """Selects the events whose JSON payload has this text. SQLite ignores letter case."""
    erased: bool | None = None
    unsealed: bool = False

    def entries(self, connection: sa.Connection, limit: int | None = None) -> list[Entry]:
        query = self._select(*tables.ENTRY_COLUMNS).order_by(*self._order).limit(limit)
        return [Entry._make(row) for row in connection.execute(query)]

    def iterate(self, connection: sa.Connection) -> Generator[Entry, None, None]:
        """Yield the matching events without holding them all in memory."""
        query = self._select(*tables.ENTRY_COLUMNS).order_by(*self._order)
        for row in streamed(connection, query):
            yield Entry._make(row)

    def annotated(self, connection: sa.Connection) -> Generator[AnnotatedEntry, None, None]:
        """Yield the matching events, each with its run's agent and data classification and its user's name."""
        query = (
            self._select(
                *tables.ENTRY_COLUMNS, _events.id, _events.tool, _runs.agent, _runs.classification, _users.user_id
            )
            .outerjoin(tables.runs, _runs.id == _events.stream)
            .outerjoin(tables.users, _users.actor == _events.actor)
            .order_by(*self._order)
        )
        width = len(tables.ENTRY_COLUMNS)
        for row in streamed(connection, query):
            yield AnnotatedEntry(Entry._make(row[:width]), *row[width:])

    def without_hashes(self, connection: sa.Connection, limit: int) -> Sequence[Sequence[Any]]:
        """List each event's id, stream, seq, time, actor, type and payload, leaving out the hashes for speed."""
        fields = _events.id, _events.stream, _events.seq, _events.time, _events.actor, _events.type, _events.payload
        return connection.execute(self._select(*fields).order_by(*self._order).limit(limit)).all()

    def last(self, connection: sa.Connection) -> Entry | None:
        row = connection.execute(self._last()).first()
        return Entry._make(row) if row else None

    def exists(self, connection: sa.Connection) -> bool:
        return connection.scalar(self._select(_events.id).limit(1)) is not None

    def count(self, connection: sa.Connection) -> int:
        return connection.scalar(self._select(sa.func.count())) or 0

    def backlog(self, connection: sa.Connection, limit: int | None = None) -> tuple[int, str | None]:
        """Count the matching events up to `limit`, and also return the time of the earliest one counted."""
        counted = self._select(_events.time).order_by(*self._order).limit(limit).subquery()
        count, earliest = connection.execute(sa.select(sa.func.count(), sa.func.min(counted.c.time))).one()
        return count, earliest

    def first_id(self, connection: sa.Connection) -> int | None:
        # With the bare column, the planner would walk the whole journal by id until an event matches.
        return connection.scalar(self._select(sa.func.min(_events.id + 0)))

    def last_id(self, connection: sa.Connection) -> int | None:
        return connection.scalar(self._select(sa.func.max(_events.id + 0)))

    def earliest_time(self, connection: sa.Connection) -> str | None:
        return connection.scalar(self._select(sa.func.min(_events.time)))

    def latest_time(self, connection: sa.Connection) -> str | None:
        return connection.scalar(self._select(sa.func.max(_events.time)))

    def latest_acts(self, connection: sa.Connection) -> Sequence[sa.Row[str, str, str]]:
        """List the time, actor and type of each actor's latest event of each type."""
        query = self._select(sa.func.max(_events.time), _events.actor, _events.type)
        return connection.execute(query.group_by(_events.actor, _events.type)).all()

    def streams(self, connection: sa.Connection) -> set[str]:
        return set(connection.scalars(self.stream_ids()))

    def stream_ids(self) -> Subquery:
        """Build a subquery of these events' streams, for the `among` of another query."""
        return self._select(_events.stream).correlate(None)

    def lengths(self, connection: sa.Connection) -> dict[str, int]:
        """Map each stream to the position (`seq`) of its last event that matches this query."""
        return dict(sorted(map(tuple, connection.execute(self._select(_events.stream, _events.seq)))))

    def tools(self, connection: sa.Connection) -> Sequence[sa.Row[str, Any]]:
        """List the distinct (stream, tool) pairs of these events. The tool is None if an event concerns no tool."""
        return connection.execute(self._select(_events.stream, _events.tool).distinct()).all()

    def occurs_in(self, stream: sa.ColumnElement[str]) -> Condition:
        """Build the condition that a column of another table names a stream with one of these events."""
        found = sa.exists().where(_events.stream == stream, *self._conditions(by_key=True))
        return found.correlate_except(tables.events)

    def _select(self, *columns: Any) -> AnySelect:
        """Build a statement over these events. Only the `audit` package may call this."""
        by_stream = self.stream is not None or self.among is not None or self.tree is not None
        conditions = self._conditions(by_key=by_stream or self.after_id is not None)
        return sa.select(*columns).select_from(tables.events).where(*conditions)

    @property
    def _order(self) -> list[sa.ColumnElement[Any]]:
        if self.after_id is not None or self.unsealed:
            return [_events.id]
        return [_events.seq] if self.among is None else [_events.stream, _events.seq]

    def _last(self) -> AnySelect:
        return self._select(*tables.ENTRY_COLUMNS).order_by(*(column.desc() for column in self._order)).limit(1)

    def _conditions(self, *, by_key: bool) -> Iterator[Condition]:
        """Yield the query's SQL conditions, written so that the planner can use only the one best index.

        SQLite has no statistics to choose by. A stream or a range of ids is preferred (`by_key`), and then the actor.
        Otherwise the index begins with the tenant, and a partial index is used if one covers the events.
        """
        by_tenant = not by_key and self.actor is None
        yield from of_tenants(_events.tenant if by_tenant else unindexed(_events.tenant), self.tenant)
        time = unindexed(_events.time) if by_key or self.unsealed else _events.time
        if self.since is not None:
            yield time >= self.since
        if self.until is not None:
            yield time < self.until
        if self.types is not None:
            yield (_events.type if by_tenant else unindexed(_events.type)).in_(self.types)
            if by_tenant and not self.unsealed and set(tables.COMMON_TYPES).isdisjoint(self.types):
                yield sa.and_(tables.UNCOMMON_TYPE)
        if self.actor is not None and by_key:
            yield unindexed(_events.actor) == self.actor
        elif self.actor is not None:
            yield sa.and_(_events.actor == self.actor, tables.BY_PERSON)
        if self.decision is not None:
            yield sa.and_(_events.decision == self.decision, tables.NOT_ALLOWED)
        yield from self._places()
        if self.tool_suffix is not None:
            yield _events.tool.endswith(self.tool_suffix, autoescape=True)
        if self.containing is not None:
            yield _events.payload.contains(self.containing, autoescape=True)
        if self.erased is not None:
            yield _events.payload.is_(None) if self.erased else _events.payload.is_not(None)
        if self.unsealed:
            yield _events.leaf.is_(None)

    def _places(self) -> Iterator[Condition]:
        """Yield the SQL conditions on an event's stream, its position in the stream, and its id."""
        if self.stream is not None:
            yield _events.stream == self.stream
        if self.among is not None:
            yield _events.stream.in_(self.among)
        if self.tree is not None:
            yield within(_events.stream, self.tree)
        if self.of_runs is not None:
            yield self.of_runs.includes(_events.stream)
        if self.after_seq is not None:
            yield _events.seq > self.after_seq
        if self.before_seq is not None:
            yield _events.seq < self.before_seq
        if self.after_id is not None:
            yield _events.id > self.after_id
        if self.through_id is not None:
            yield _events.id <= self.through_id


def events_of(connection: sa.Connection, tenant: str, kind: type[E]) -> list[E]:
    """Read a tenant's administrative events of one type, oldest first."""
    return [entry.read(kind) for entry in EventQuery(tenant, [kind.type]).entries(connection)]


def last_event(connection: sa.Connection, tenant: str, kind: type[E]) -> E | None:
    """Read a tenant's latest administrative event of one type."""
    row = connection.execute(_last_of(tenant, kind.type)).first()
    return Entry._make(row).read(kind) if row else None


@lru_cache
def _last_of(tenant: str, event_type: str) -> AnySelect:
    return EventQuery(tenant, [event_type])._last()


def hash_and_leaf(connection: sa.Connection, tenant: str, stream: str, seq: int) -> AnyRow | None:
    """Return an event's stored hash and Merkle leaf index, unverified. None if the tenant has no such event."""
    query = EventQuery(tenant, stream=stream)._select(_events.hash, _events.leaf)
    return connection.execute(query.where(_events.seq == seq)).first()


def newest_id(connection: sa.Connection) -> int:
    """Return the id of the journal's newest event, or 0 if it is empty."""
    return connection.scalar(_NEWEST) or 0


def last_id_before(connection: sa.Connection, time: str) -> int:
    """Return the id of the newest event before a time, or 0. It is quick only for a recent time."""
    before = sa.select(_events.id).where(unindexed(_events.time) < time)
    return connection.scalar(before.order_by(_events.id.desc()).limit(1)) or 0


def scan_payloads(database: Database, tenant: str) -> Iterator[tuple[int, list[list[str]]]]:
    """Yield a tenant's events in batches, each event as its stream, seq and payload, with the batch's highest id.

    The database joins a batch into one text. Python's SQLite driver gives up the interpreter's lock for every row, and
    waiting for it in a busy server makes the scan several times slower. JSON holds no control characters.
    """
    payload = sa.func.replace(_events.payload, _NEXT_EVENT, " ")  # a damaged one may
    line = _events.stream + _NEXT_FIELD + sa.cast(_events.seq, sa.Text) + _NEXT_FIELD + payload
    query = sa.select(_events.id, line.label("line")).where(_events.id > sa.bindparam("after"))
    query = query.where(unindexed(_events.tenant) == tenant, _events.payload.is_not(None))
    batch = query.order_by(_events.id).limit(BATCH).subquery()
    joined = sa.select(sa.func.max(batch.c.id), sa.func.aggregate_strings(batch.c.line, _NEXT_EVENT))
    reached = 0
    while True:
        with database.read() as connection:
            reached, text = connection.execute(joined, {"after": reached}).one()
        if reached is None:
            return
        yield reached, [line.split(_NEXT_FIELD, 2) for line in text.split(_NEXT_EVENT)]


def diverged_after(journal: sa.Connection, other: sa.Connection) -> str | None:
    """Find where the database `other` stops having `journal`'s events. Return the last shared event's time.

    Return "" if `other` lacks even the first event, and None if it has them all.
    """

    def is_missing(position: int) -> bool:
        query = sa.select(_events.stream, _events.seq, _events.hash).where(_events.id >= position)
        event = journal.execute(query.order_by(_events.id).limit(1)).one()
        return other.scalar(sa.select(_events.id).filter_by(**event._asdict())) is None

    last = newest_id(journal)
    if not last or not is_missing(last):
        return None
    first_missing = bisect_left(range(last), True, key=is_missing)
    shared = sa.select(_events.time).where(_events.id < first_missing).order_by(_events.id.desc()).limit(1)
    return journal.scalar(shared) or ""
