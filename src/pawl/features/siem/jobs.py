"""The background job that streams the journal to each SIEM."""

import asyncio
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import structlog

from pawl.audit.admin_events import admin_stream
from pawl.audit.event_store import newest_id
from pawl.audit.tail import settled_through
from pawl.domain.errors import NotDelivered, PawlError
from pawl.domain.users import KERNEL
from pawl.domain.values import JsonObject, new_id, stamp
from pawl.features.siem import queries
from pawl.features.siem.config import Siem, SiemSettings
from pawl.features.siem.events import SiemRefused
from pawl.features.siem.records import read_records, reduced, test_record
from pawl.features.siem.sinks import HttpSink, Refused, Sink, SyslogSink
from pawl.runtime.background_jobs import Retry, flush, repeat
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Transaction

POLL_SECONDS = 1.0
FLUSH_SECONDS = 3.0
"""For the last events, when the server stops. What is left then is sent after its next start."""
log = structlog.get_logger()
_FEW = 16
_CLAIM_MARGIN = timedelta(seconds=5)


async def stream_journal(system: System) -> None:
    """Send new events to every destination. None waits for another."""
    async with asyncio.TaskGroup() as tasks:
        for destination in system.workspace.settings.of(SiemSettings).siem:
            tasks.create_task(_stream_to(system, destination))


async def _stream_to(system: System, destination: Siem) -> None:
    feed = SiemExporter(system, destination)
    retry = Retry(
        "the SIEM is held up", recovered="the SIEM has caught up", log_fields={"destination": destination.name}
    )
    try:
        await repeat(feed.catch_up, POLL_SECONDS, retry)
    finally:
        await flush(feed.catch_up, 0 if retry.failures else FLUSH_SECONDS)


class _Batch(NamedTuple):
    messages: list[bytes]
    first: JsonObject
    """The record of the first message."""
    position: int


def sink_for(destination: Siem, root: Path) -> Sink:
    if destination.syslog:
        return SyslogSink(destination.syslog, destination.timeout, root)
    assert destination.http
    return HttpSink(destination.http, destination.timeout, root)


class SiemExporter:
    def __init__(self, system: System, destination: Siem) -> None:
        self._system, self._destination = system, destination
        self._outlet = sink_for(destination, system.root)
        self._name = destination.name
        self._size = self._outlet.batch_events
        self._log = log.bind(destination=destination.name)

    async def catch_up(self) -> None:
        """Or leave it to the process that is at it. Raises `PawlError`, and then goes on from the same place."""
        write = self._system.database.write_async
        while await asyncio.to_thread(self._is_due):
            claim = new_id("claim")
            try:
                if (after := await write(partial(self._claim, claim))) is None:
                    return
                batch = await asyncio.to_thread(self._pack, after)
                refused = await self._deliver(batch)
                await write(partial(self._keep, claim, batch, refused))
            except _TooMany:
                await write(partial(queries.release_claim, name=self._name, claim=claim))
                continue
            except BaseException as error:
                await write(partial(self._fail, claim, error))
                raise
            if batch.position == after:  # a slow transaction holds the next event back
                return

    def _is_due(self) -> bool:
        with self._system.database.read() as connection:
            feed = queries.read_position(connection, self._name, self._system.journal.clock())
            return feed is None or bool(feed[1] and feed.position < newest_id(connection))

    def _pack(self, after: int) -> _Batch:
        database, destination = self._system.database, self._destination
        through = settled_through(database, after, self._outlet.batch_events)
        messages: list[bytes] = []
        first: JsonObject = {}
        room = self._outlet.batch_bytes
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
        message = self._outlet.encode(record)
        if len(message) > self._destination.peer.max_bytes and (less := reduced(record, "size")):
            return self._fitted(less)
        return record, message

    async def _deliver(self, batch: _Batch) -> bool:
        """True if it is one event, which the receiver will not have."""
        try:
            if batch.messages:
                await self._outlet.send(batch.messages)
        except Refused:
            if len(batch.messages) == 1:
                return await self._insist(batch.first)
            self._size = len(batch.messages) // 2
            raise _TooMany from None
        except NotDelivered:  # or a batch that a slow link cannot carry in time would be tried for ever
            self._size = max(self._size // 2, _FEW)
            raise
        self._size = min(self._size * 2, self._outlet.batch_events)
        return False

    async def _insist(self, record: JsonObject) -> bool:
        while less := reduced(record, "refused"):
            record = less
            with suppress(Refused):
                await self._outlet.send([self._outlet.encode(record)])
                return False
        # If it refuses this too, the fault is not the event's, and passing over one after another would lose them all.
        await self._outlet.send([self._outlet.encode(test_record(record["tenant"], self._system.journal.clock()))])
        self._log.error("the SIEM refused an event", stream=record["stream"], seq=record["seq"])
        return True

    def _claim(self, claim: str, transaction: Transaction) -> int | None:
        """The position, unless another process is sending."""
        connection = transaction.connection
        start = 0 if self._destination.history else newest_id(connection)
        queries.add_feed(transaction, self._name, start)
        now = self._system.journal.clock()
        until = now + timedelta(seconds=self._outlet.seconds) + _CLAIM_MARGIN
        return queries.take_claim(transaction, self._name, claim, now, until)

    def _keep(self, claim: str, batch: _Batch, refused: bool, transaction: Transaction) -> None:
        journal, record = self._system.journal, batch.first
        delivery = {"delivered_at": stamp(journal.clock()), "error": None, "failing_since": None}
        noteworthy = refused and record["type"] != SiemRefused.type  # or each such note would beget the next
        if noteworthy:
            transaction.lock(
                locks.STREAM, admin_stream(record["tenant"])
            )  # before the feed's row, as in a restore or a rewind
        kept = queries.release_claim(
            transaction, self._name, claim, position=batch.position, **(delivery if batch.messages else {})
        )
        if kept and noteworthy:
            note = SiemRefused(destination=self._destination.name, stream=record["stream"], seq=record["seq"])
            journal.append_admin(transaction, record["tenant"], note, KERNEL)

    def _fail(self, claim: str, error: BaseException, transaction: Transaction) -> bool:
        if not isinstance(error, Exception):
            return queries.release_claim(transaction, self._name, claim)
        why = str(error) if isinstance(error, PawlError) else "Pawl met an error of its own. The server's log has it."
        return queries.record_failure(transaction, self._name, claim, why, self._system.journal.clock())


class _TooMany(Exception):
    """The batch was refused, and has to be packed again, smaller."""
