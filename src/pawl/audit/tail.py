"""Following the journal as it grows: every event once, in order, from a saved position."""

from dataclasses import replace
from typing import NamedTuple

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.chain import Entry
from pawl.audit.event_store import EventQuery, newest_id
from pawl.audit.events import Restored
from pawl.audit.filters import ALL_TENANTS
from pawl.domain.users import DEFAULT_TENANT
from pawl.storage import locks
from pawl.storage.database import Database, Transaction

_PATIENCE_SECONDS = 1.0

_cursors = tables.cursors.c
_EVERYTHING = EventQuery(ALL_TENANTS)
_POSITION = sa.select(_cursors.position).where(_cursors.name == sa.bindparam("name"))
_LAST_RESTORE = (
    EventQuery(DEFAULT_TENANT, [Restored.type])
    ._select(tables.events.c.id, tables.events.c.hash)
    .order_by(tables.events.c.seq.desc())
    .limit(1)
)


class RestorePoint(NamedTuple):
    """The id and hash of the event that records the restore of a backup.

    A restore makes the journal reuse the ids of lost events, so a reader's earlier position becomes invalid.
    """

    id: int
    hash: bytes


class Batch(NamedTuple):
    """The events of one read of the journal, and the position reached."""

    entries: list[Entry]
    position: int
    more: bool
    """Whether the journal has more events after this batch."""
    restore: RestorePoint | None
    """The event of the latest backup restore when this batch was read, to notice another before saving."""


class Tail:
    """A named reader that follows the journal, and rereads the same batch until it saves its position.

    Save the position in the same transaction as the batch's results, and nothing is done twice.
    """

    def __init__(
        self, database: Database, name: str, which: EventQuery = _EVERYTHING, *, from_now: bool = False
    ) -> None:
        """Follow the events that match `which`. With `from_now`, a new reader skips the events already stored."""
        self._database, self._name, self._which, self._from_now = database, name, which, from_now

    def read(self, span: int = 1000) -> Batch:
        """Read the matching events among the `span` ids after this reader's saved position. This blocks."""
        with self._database.read() as connection:
            after, newest, restore = self.position(connection), newest_id(connection), last_restore(connection)
        if after is None and self._from_now:
            self._database.write(lambda transaction: self.save_position(transaction, Batch([], newest, False, restore)))
            after = newest
        after = after or 0
        if newest <= after or (through := settled_through(self._database, after, span)) == after:
            return Batch([], after, more=False, restore=restore)
        events = replace(self._which, after_id=after, through_id=through)
        with self._database.read() as connection:
            return Batch(events.entries(connection), through, through < newest, restore)

    def position(self, connection: sa.Connection) -> int | None:
        position: int | None = connection.scalar(_POSITION, {"name": self._name})
        return position

    def save_position(self, transaction: Transaction, batch: Batch) -> bool:
        """Record that this reader has processed a batch of events. Return False if a backup was restored meanwhile.

        Call this before taking any lock that a restore takes.
        """
        transaction.lock(locks.TAILS, shared=True)
        if last_restore(transaction.connection) != batch.restore:
            return False
        transaction.upsert(tables.cursors, {"name": self._name, "position": batch.position})
        return True

    def forget(self, transaction: Transaction) -> None:
        """Delete this reader's saved position in the journal, so that its next read is like a new reader's."""
        transaction.connection.execute(sa.delete(tables.cursors).where(_cursors.name == self._name))


def oldest_unread(connection: sa.Connection, name: str) -> str | None:
    """Return the time of the oldest event that the named journal reader has not processed.

    Return None if there is no such event, or the reader has saved no position.
    """
    if (position := connection.scalar(_POSITION, {"name": name})) is None:
        return None
    return EventQuery(ALL_TENANTS, after_id=position).backlog(connection, 1)[1]


def last_restore(connection: sa.Connection) -> RestorePoint | None:
    row = connection.execute(_LAST_RESTORE).first()
    return RestorePoint(*row) if row else None


def settled_through(database: Database, after: int, span: int) -> int:
    """Return an event id up to which the journal can be read without missing a commit that is still under way.

    The id is at most `span` past `after`. This blocks.
    """
    with database.read() as connection:
        newest = newest_id(connection)
    if newest > after and database.wait_for_inserts(tables.events, _PATIENCE_SECONDS):
        return min(newest, after + span)
    return after
