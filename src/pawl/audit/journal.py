"""Appending events to streams, and reading them back."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.admin_events import NOTE_PREFIX, AdminEvent, admin_stream, extract_texts
from pawl.audit.chain import GENESIS, Entry, link
from pawl.audit.events import NoteWritten
from pawl.audit.projections import Row, approval_row, run_row, search_terms, write_audience
from pawl.domain.errors import NotFound
from pawl.domain.events import Event, RunCreated, event_types
from pawl.domain.fold import begin, fold
from pawl.domain.run import Run
from pawl.domain.run_ids import root_of
from pawl.domain.users import KERNEL
from pawl.domain.values import new_id, stamp, utc_now
from pawl.storage import locks
from pawl.storage.database import Database, Transaction
from pawl.storage.sql import Prepared

_events, _runs = tables.events.c, tables.runs.c
_EVENT_COLUMNS = (*Entry._fields, "tool", "decision")

_AFTER = (
    sa.select(*tables.ENTRY_COLUMNS)
    .where(_events.stream == sa.bindparam("stream"), _events.seq > sa.bindparam("after"))
    .order_by(_events.seq)
)
_POSITION = Prepared(sa.select(_runs.seq, _runs.epoch).where(_runs.id == sa.bindparam("run")))
_INSERT_RUN = sa.insert(tables.runs)
_INSERT_EVENTS = Prepared(sa.insert(tables.events), _EVENT_COLUMNS)


@dataclass(frozen=True, slots=True)
class Commit:
    """A notice, within this process, that events have been committed to a stream."""

    stream: str
    seq: int
    wake_at: datetime | None = None
    tenant: str = ""
    is_driven: bool = False
    """Whether the task that advances the run made this commit and the one before, and so knows its events."""


@dataclass(slots=True)
class RunLog:
    """A run's event stream, open for appending. The state `run` already reflects the events not yet saved."""

    run: Run
    head: bytes
    epoch: int
    now: datetime
    row: Row
    """The run's row in the table `runs`, as of the last save."""
    is_driven: bool = False
    pending: list[Row] = field(default_factory=list)
    time: str = field(init=False)

    def __post_init__(self) -> None:
        self.time = stamp(self.now)

    def append(self, event: Event, actor: str) -> None:
        entry = link(self.run.tenant, self.run.id, self.run.seq + 1, self.head, self.time, actor, event)
        fold(self.run, event, self.now, actor)
        self.head = entry.hash
        self.pending.append(_event_row(entry, *search_terms(self.run, event)))


def _event_row(entry: Entry, tool: str | None = None, decision: str | None = None) -> Row:
    return dict(zip(_EVENT_COLUMNS, (*entry, tool, decision), strict=True))


@cache
def _update_of(columns: tuple[str, ...]) -> Prepared:
    return Prepared(sa.update(tables.runs).where(_runs.id == sa.bindparam("run")), columns)


def read_entries(connection: sa.Connection, stream: str, after: int = 0, limit: int | None = None) -> list[Entry]:
    """Read a stream's entries in order, from after the position `after`."""
    query = _AFTER if limit is None else _AFTER.limit(limit)
    return [Entry(*row) for row in connection.execute(query, {"stream": stream, "after": after})]


def replay(entries: Iterable[Entry], run: Run | None = None) -> Run:
    """Compute a run's state from its entries, starting afresh or from the state `run`."""
    for entry in entries:
        event = entry.event()
        if run is not None:
            fold(run, event, entry.moment, entry.actor)
        elif isinstance(event, RunCreated):
            run = begin(entry.stream, event, entry.moment)
    if run is None:
        raise NotFound("The journal has no events for this run. Run `pawl audit verify`.", code="journal_damaged")
    return run


class Journal:
    """The append-only store of events, which also keeps the tables derived from them."""

    def __init__(self, database: Database, clock: Callable[[], datetime] = utc_now) -> None:
        event_types()  # imports the events here, and not while a transaction holds locks
        self.database = database
        self.clock = clock
        self._listeners: list[Callable[[Commit], None]] = []

    def create_run(self, transaction: Transaction, run_id: str, event: RunCreated) -> RunLog:
        now = self.clock()
        actor = KERNEL if event.parent else event.user.actor
        entry = link(event.user.tenant, run_id, 1, GENESIS, stamp(now), actor, event)
        run = begin(run_id, event, now)
        row = run_row(run) | {"epoch": 0}
        transaction.connection.execute(_INSERT_RUN, row)
        return RunLog(run, entry.hash, 0, now, row, pending=[_event_row(entry)])

    def open_run(self, transaction: Transaction, run_id: str, known: RunLog | None = None) -> RunLog:
        """Lock a run and load its state. Given an earlier result as `known`, read only the events added since.

        A top-level run and its descendants share one lock, so that one transaction can change any of them.
        """
        transaction.lock(locks.RUN_TREE, root_of(run_id))
        position = _POSITION.rows(transaction.connection, {"run": run_id})
        if not position:
            raise NotFound(f"There is no run {run_id}.", code="run_not_found")
        [(seq, epoch)] = position
        if known and known.epoch != epoch:
            known = None  # after a restore, what it knows may no longer be in the journal
        if known and known.run.seq == seq:
            return RunLog(known.run, known.head, epoch, self.clock(), known.row, is_driven=True)
        entries = read_entries(transaction.connection, run_id, known.run.seq if known else 0)
        run = replay(entries, known.run if known else None)
        return RunLog(run, entries[-1].hash, epoch, self.clock(), run_row(run))

    def save_run(self, transaction: Transaction, log: RunLog) -> None:
        """Write a run's appended events, and update the rows derived from them."""
        run, wake_at = log.run, log.run.wake_at
        # Setting a column, even to the value that it has, makes SQLite rewrite its indexes.
        row = run_row(run) if log.pending else log.row
        changes = dict(sorted(row.items() - log.row.items()))
        changes |= {"epoch": log.epoch, "wake_at": wake_at and stamp(wake_at)}
        _update_of(tuple(changes)).run(transaction.connection, [changes | {"run": run.id}])
        log.row = row
        if not log.pending:
            return
        _INSERT_EVENTS.run(transaction.connection, log.pending)
        for approval in run.approvals.values():
            if (index := approval.changed_seq - log.pending[0]["seq"]) >= 0:
                changed_at = datetime.fromisoformat(log.pending[index]["time"])
                transaction.upsert(tables.approvals, approval_row(run, approval, changed_at))
                write_audience(transaction.connection, approval)
        self._announce(transaction, Commit(run.id, run.seq, wake_at, run.tenant, log.is_driven))

    def append_admin(self, transaction: Transaction, tenant: str, event: AdminEvent, actor: str) -> Entry:
        """Append an event to a tenant's administrative stream. Its free text is stored apart, to be erasable."""
        note_id = new_id(NOTE_PREFIX)
        stored, texts = extract_texts(event, note_id)
        entry = self.append_unfolded(transaction, tenant, admin_stream(tenant), stored, actor)
        if texts:
            note = NoteWritten(act=event.type, seq=entry.seq, texts=texts)
            first = link(tenant, note_id, 1, GENESIS, entry.time, actor, note)
            _INSERT_EVENTS.run(transaction.connection, [_event_row(first)])
        if (table := event.table) is not None:
            change = event.project(entry)
            statement = sa.insert(table) if change.new else sa.update(table).where(table.c.id == change.row["id"])
            transaction.connection.execute(statement.values(change.row))
        return entry

    def append_unfolded(self, transaction: Transaction, tenant: str, stream: str, event: Event, actor: str) -> Entry:
        """Append an event to a stream without applying it to a run's state or updating the run's row."""
        transaction.lock(locks.STREAM, stream)
        last = sa.select(_events.seq, _events.hash).filter_by(stream=stream).order_by(_events.seq.desc()).limit(1)
        seq, head = transaction.connection.execute(last).first() or (0, GENESIS)
        entry = link(tenant, stream, seq + 1, head, stamp(self.clock()), actor, event)
        _INSERT_EVENTS.run(transaction.connection, [_event_row(entry)])
        self._announce(transaction, Commit(stream, entry.seq))
        return entry

    @contextmanager
    def listening(self, listener: Callable[[Commit], None]) -> Iterator[None]:
        """Call `listener` after each commit of events by this process, on the thread that wrote them.

        Commits by other processes are not reported.
        """
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def _announce(self, transaction: Transaction, commit: Commit) -> None:
        def notify() -> None:
            for listener in tuple(self._listeners):
                with suppress(RuntimeError):  # its event loop has just closed
                    listener(commit)

        transaction.after_commit.append(notify)
