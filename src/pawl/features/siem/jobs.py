"""The background job that streams the journal to each SIEM.

The journal is the queue: each SIEM's position in it advances only after a delivery. For each batch, a process reserves
the SIEM in the database. So one process sends at a time, and a batch that was read before a restore or a request to
resend cannot move the position afterwards.
"""

import asyncio
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import structlog

from pawl.audit.admin_events import admin_stream
from pawl.audit.event_store import newest_id
from pawl.audit.journal import Journal
from pawl.audit.tail import settled_through
from pawl.domain.errors import NotDelivered, PawlError
from pawl.domain.users import KERNEL
from pawl.domain.values import JsonObject, new_id, stamp
from pawl.features.siem import queries
from pawl.features.siem.config import Siem, SiemSettings
from pawl.features.siem.events import SiemRefused
from pawl.features.siem.records import read_records, reduced, test_record
from pawl.features.siem.sinks import sink_for
from pawl.net.sender import BatchRejected
from pawl.runtime.background_jobs import Retry, flush, repeat
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Transaction

POLL_SECONDS = 1.0
FLUSH_SECONDS = 3.0
"""How long a server that is shutting down keeps sending events to SIEMs. The rest follow after its next start."""
log = structlog.get_logger()
_MIN_BATCH = 16
_CLAIM_MARGIN = timedelta(seconds=5)


async def stream_journal(system: System) -> None:
    """Send new events to every SIEM. A slow destination does not delay the others."""
    async with asyncio.TaskGroup() as tasks:
        for destination in system.workspace.settings.of(SiemSettings).siem:
            tasks.create_task(_stream_to(system, destination))


async def _stream_to(system: System, destination: Siem) -> None:
    exporter = SiemExporter(system.journal, system.root, destination)
    retry = Retry(
        "the SIEM is held up", recovered="the SIEM has caught up", log_fields={"destination": destination.name}
    )
    try:
        await repeat(exporter.catch_up, POLL_SECONDS, retry)
    finally:
        await flush(exporter.catch_up, 0 if retry.failures else FLUSH_SECONDS)


class _Batch(NamedTuple):
    messages: list[bytes]
    first: JsonObject
    """The batch's first event before encoding, kept so that it can be resent with less content if it is refused."""
    position: int


class SiemExporter:
    """Sends the journal's events to one SIEM, in batches."""

    def __init__(self, journal: Journal, root: Path, destination: Siem) -> None:
        self._journal, self._destination = journal, destination
        self._sink = sink_for(destination, root)
        self._name = destination.name
        self._size = self._sink.batch_events
        self._log = log.bind(destination=destination.name)

    async def catch_up(self) -> None:
        """Send the SIEM all new events, unless another process is. After a `PawlError`, the next call resumes."""
        write = self._journal.database.write_async
        while await asyncio.to_thread(self._is_due):
            claim = new_id("claim")
            try:
                if (after := await write(partial(self._claim, claim))) is None:
                    return
                batch = await asyncio.to_thread(self._pack, after)
                refused = await self._deliver(batch)
                await write(partial(self._record_delivery, claim, batch, refused))
            except _TooMany:
                await write(partial(queries.release_claim, name=self._name, claim=claim))
                continue
            except BaseException as error:
                await write(partial(self._record_failure, claim, error))
                raise
            if batch.position == after:  # a slow transaction holds the next event back
                return

    def _is_due(self) -> bool:
        with self._journal.database.read() as connection:
            feed = queries.read_position(connection, self._name, self._journal.clock())
            return feed is None or bool(feed[1] and feed.position < newest_id(connection))

    def _pack(self, after: int) -> _Batch:
        database, destination = self._journal.database, self._destination
        through = settled_through(database, after, self._sink.batch_events)
        messages: list[bytes] = []
        first: JsonObject = {}
        room = self._sink.batch_bytes
        with database.read() as connection, closing(read_records(connection, destination, after, through)) as records:
            for event_id, whole in records:
                record, message = self._fitted(whole)
                room -= len(message)
                if messages and (room < 0 or len(messages) == self._size):
                    return _Batch(messages, first, event_id - 1)
                first = first or record
                messages.append(message)
        return _Batch(messages, first, through)

    def _fitted(self, record: JsonObject) -> tuple[JsonObject, bytes]:
        message = self._sink.encode(record)
        if len(message) > self._destination.peer.max_bytes and (less := reduced(record, "size")):
            return self._fitted(less)
        return record, message

    async def _deliver(self, batch: _Batch) -> bool:
        """Send a batch to the SIEM. Return True if it is a single event that is refused even as bare metadata."""
        try:
            if batch.messages:
                await self._sink.send(batch.messages)
        except BatchRejected:
            if len(batch.messages) == 1:
                return await self._send_reduced(batch.first)
            self._size = len(batch.messages) // 2
            raise _TooMany from None
        except NotDelivered:  # or a batch that a slow link cannot carry in time would be tried for ever
            self._size = max(self._size // 2, _MIN_BATCH)
            raise
        self._size = min(self._size * 2, self._sink.batch_events)
        return False

    async def _send_reduced(self, record: JsonObject) -> bool:
        """Resend a refused record with less content. Return True if even its bare metadata is refused."""
        while less := reduced(record, "refused"):
            record = less
            with suppress(BatchRejected):
                await self._sink.send([self._sink.encode(record)])
                return False
        # If it refuses this too, the fault is not the event's, and passing over one after another would lose them all.
        await self._sink.send([self._sink.encode(test_record(record["tenant"], self._journal.clock()))])
        self._log.error("the SIEM refused an event", stream=record["stream"], seq=record["seq"])
        return True

    def _claim(self, claim: str, transaction: Transaction) -> int | None:
        """Reserve the SIEM for this process, and return the id of the last event handled, or None if another has it."""
        queries.add_feed(transaction, self._destination)
        now = self._journal.clock()
        until = now + timedelta(seconds=self._sink.seconds) + _CLAIM_MARGIN
        return queries.take_claim(transaction, self._name, claim, now, until)

    def _record_delivery(self, claim: str, batch: _Batch, refused: bool, transaction: Transaction) -> None:
        journal, record = self._journal, batch.first
        delivery = {"delivered_at": stamp(journal.clock()), "error": None, "failing_since": None}
        noteworthy = refused and record["type"] != SiemRefused.type  # or each such note would cause another
        if noteworthy:
            # Before the feed's row, as in a restore or a rewind.
            transaction.lock(locks.STREAM, admin_stream(record["tenant"]))
        changes = delivery if batch.messages else {}
        kept = queries.release_claim(transaction, self._name, claim, position=batch.position, **changes)
        if kept and noteworthy:
            note = SiemRefused(destination=self._destination.name, stream=record["stream"], seq=record["seq"])
            journal.append_admin(transaction, record["tenant"], note, KERNEL)

    def _record_failure(self, claim: str, error: BaseException, transaction: Transaction) -> bool:
        if not isinstance(error, Exception):
            return queries.release_claim(transaction, self._name, claim)
        why = str(error) if isinstance(error, PawlError) else "Pawl met an error of its own. The server's log has it."
        return queries.record_failure(transaction, self._name, claim, why, self._journal.clock())


class _TooMany(Exception):
    """A batch was refused, and has to be sent again in smaller parts."""
