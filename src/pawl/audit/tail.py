"""Reading the whole journal as it grows: every event once, each stream's in order, from a place that is kept."""

import time
from typing import NamedTuple

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.chain import Entry
from pawl.audit.events import Restored
from pawl.audit.journal import ENTRY_COLUMNS
from pawl.domain.users import DEFAULT_TENANT
from pawl.storage.database import Database, Postgres, Transaction

_PATIENCE_SECONDS = 1.0

_events, _id, _cursors = tables.events.c, tables.events.c.id, tables.cursors.c
_POSITION = sa.select(_cursors.position).where(_cursors.name == sa.bindparam("name"))
_NEWEST = sa.select(sa.func.max(_id))
_LAST_RESTORE = (
    sa.select(_id, _events.hash)
    .where(tables.UNCOMMON_TYPE, _events.tenant == DEFAULT_TENANT, _events.type == Restored.type)
    .order_by(_events.seq.desc())
    .limit(1)
)
_WRITERS = sa.text(
    "SELECT virtualtransaction FROM pg_locks WHERE relation = 'events'::regclass AND mode = 'RowExclusiveLock' "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


class Restore(NamedTuple):
    """The event that records one. The ids that it lost are used again, so no place from before it holds."""

    id: int
    hash: bytes


class Batch(NamedTuple):
    entries: list[Entry]
    position: int
    more: bool
    """Read again at once."""
    restore: Restore | None
    """The last before it was read."""


class Tail:
    """A batch comes again until its position is kept. Keep it with what came of it, and nothing is done twice."""

    def __init__(self, database: Database, name: str, *which: sa.ColumnElement[bool], from_now: bool = False) -> None:
        """`which` picks events. With `from_now`, a name that is new passes over what the journal already holds."""
        self._database, self._name, self._which, self._from_now = database, name, which, from_now

    def read(self, span: int = 1000) -> Batch:
        """From among the next `span` events. It blocks."""
        with self._database.read() as connection:
            after, newest, restore = self.position(connection), newest_id(connection), last_restore(connection)
        if after is None and self._from_now:
            self._database.write(lambda transaction: self.keep(transaction, Batch([], newest, False, restore)))
            after = newest
        after = after or 0
        if newest <= after or (through := settled_through(self._database, after, span)) == after:
            return Batch([], after, more=False, restore=restore)
        query = sa.select(*ENTRY_COLUMNS).where(_id > after, _id <= through, *self._which).order_by(_id)
        with self._database.read() as connection:
            return Batch([Entry(*row) for row in connection.execute(query)], through, through < newest, restore)

    def position(self, connection: sa.Connection) -> int | None:
        position: int | None = connection.scalar(_POSITION, {"name": self._name})
        return position

    def keep(self, transaction: Transaction, batch: Batch) -> bool:
        """Before any lock that a restore takes. False, with nothing kept, if there was one since the batch was read."""
        lock_tails(transaction, shared=True)
        if last_restore(transaction.connection) != batch.restore:
            return False
        transaction.upsert(tables.cursors, {"name": self._name, "position": batch.position})
        return True


def lock_tails(transaction: Transaction, *, shared: bool = False) -> None:
    transaction.lock("tails", shared=shared)


def last_restore(connection: sa.Connection) -> Restore | None:
    row = connection.execute(_LAST_RESTORE).first()
    return Restore(*row) if row else None


def newest_id(connection: sa.Connection) -> int:
    return connection.scalar(_NEWEST) or 0


def settled_through(database: Database, after: int, span: int) -> int:
    """An id at most `span` beyond `after`, up to which no event is still to be committed. It blocks."""
    with database.read() as connection:
        newest = newest_id(connection)
    return min(newest, after + span) if newest > after and _outwait_writers(database) else after


def _outwait_writers(database: Database) -> bool:
    """On PostgreSQL a lower id may commit later. Whoever has drawn one holds a lock on the table until then."""
    if not isinstance(database, Postgres):
        return True
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with database.read() as connection:
        writers = set(connection.scalars(_WRITERS))
        while writers and time.monotonic() < deadline:
            time.sleep(0.005)
            writers &= set(connection.scalars(_WRITERS))
    return not writers
