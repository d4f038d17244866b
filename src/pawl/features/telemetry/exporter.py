"""Sending spans over OTLP/HTTP. They are derived from journal events, so an outage delays them but loses none."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import httpx2
import structlog

from pawl.audit.run_store import RunQuery
from pawl.audit.tail import Batch, Tail
from pawl.domain.classification import up_to
from pawl.domain.errors import NotDelivered, PawlError
from pawl.features.telemetry.activities import BATCH, FOLLOWED, ActivityTracker
from pawl.features.telemetry.config import Otlp
from pawl.features.telemetry.spans import Span, span_of
from pawl.net.sender import BatchRejected, HttpSender
from pawl.net.tls import Tls
from pawl.runtime.system import System
from pawl.storage.database import Database

log = structlog.get_logger()

CURSOR = "spans"
_MAX_ANSWER_BYTES = 16_384
_HEADERS = {"Content-Type": "application/x-protobuf", "User-Agent": "Pawl"}
_WRONG_PLACE = "Point 'url' at its OTLP/HTTP traces, often :4318/v1/traces."
_IF_DOWN = "Check that it is up, and that 'url' is its HTTP port, not gRPC's."


class _EncodedBatch(NamedTuple):
    body: bytes
    spans: int
    batch: Batch


@dataclass
class ExportCounts:
    """The numbers of spans that this process has sent and lost, for the metrics."""

    sent: int = 0
    dropped: int = 0
    """The number of spans that the receiver rejected."""
    failures: int = 0
    """How many requests to export spans failed, and had to be repeated."""


class SpanExporter:
    """Turns new journal events into spans, and sends them to an OTLP receiver."""

    def __init__(self, system: System, otlp: Otlp, counts: ExportCounts) -> None:
        self._system, self._otlp, self._counts = system, otlp, counts
        self._tail = Tail(system.database, CURSOR, replace(FOLLOWED, tenant=tuple(otlp.tenants)), from_now=True)
        self._tracker = ActivityTracker(system.database, with_content=otlp.content is not None)
        tls = Tls(system.root, otlp.ca_file, otlp.network.ca_file)
        self._http = HttpSender.configured(tls, otlp.network, otlp.timeout, _MAX_ANSWER_BYTES)
        self._size = BATCH
        self._packing = threading.Lock()
        """Lets one thread at a time encode spans, as a cancelled task's thread may still run at shutdown."""

    async def catch_up(self) -> None:
        """Send the spans of all new events. After a `PawlError`, the next call resumes at the same place."""
        while encoded := await asyncio.to_thread(self._pack):
            if encoded.spans and not await self._deliver(encoded):
                continue
            await self._system.database.write_async(partial(self._tail.save_position, batch=encoded.batch))
            if not encoded.batch.more:
                break
        self._size = BATCH

    async def _deliver(self, encoded: _EncodedBatch) -> bool:
        """Send a batch of spans to the collector. Return False if it was too large, and has to be split."""
        from pawl.features.telemetry.otlp import count_rejected

        try:
            dropped = min(count_rejected(await self._send(encoded.body)), encoded.spans)
            why = "The receiver took only a part. Its own log says why."
        except BatchRejected as error:
            if error.is_too_large and self._size > 1:
                self._size //= 2
                return False
            dropped, why = encoded.spans, str(error)
        except PawlError:
            self._counts.failures += 1
            raise
        self._counts.sent += encoded.spans - dropped
        self._counts.dropped += dropped
        if dropped:
            log.error("spans dropped", spans=dropped, error=why)
        return True

    async def _send(self, body: bytes) -> bytes:
        headers = httpx2.Headers({name: value.get_secret_value() for name, value in self._otlp.headers.items()})
        headers.update(_HEADERS)
        answer = await self._http.post_batch(self._otlp.url, headers, body, if_wrong_url=_WRONG_PLACE, if_down=_IF_DOWN)
        if "html" in answer.headers.get("Content-Type", ""):
            raise NotDelivered(f"The receiver answered with a web page. {_WRONG_PLACE}")
        return answer.body

    def _pack(self) -> _EncodedBatch | None:
        """Encode the spans of the next batch of events, or return None if there are no new events."""
        with self._packing:
            batch = self._tail.read(self._size)
            try:
                from pawl.features.telemetry.otlp import encode
            except ImportError:
                message = "Exporting spans needs OTLP's messages. Install Pawl with the extra 'otel'."
                raise PawlError(message, code="extra_missing") from None
            with self._system.database.read() as connection:
                if batch.position == self._tail.position(connection):
                    return None
            settings, redact = self._system.workspace.settings, self._system.gateway.scanner.redact
            activities = self._tracker.follow(batch.entries)
            spans = [span for each in activities if (span := span_of(each, settings, redact))]
            body = encode(spans, self._otlp.service, self._runs_with_content(spans))
            return _EncodedBatch(body, len(spans), batch)

    def _runs_with_content(self, spans: list[Span]) -> set[str]:
        """Return the ids of the runs whose spans may include text, judged by each run's current data classification."""
        if not (self._otlp.content and spans):
            return set()
        ids = {span.activity.run.id for span in spans}
        runs = RunQuery(tuple(self._otlp.tenants), among=ids, classes=up_to(self._otlp.content))
        with self._system.database.read() as connection:
            return set(runs.ids(connection))


def forget_position(database: Database) -> None:
    """Forget which events were exported as spans, so that turning export on again skips what happened meanwhile."""
    with suppress(PawlError):
        with database.read() as connection:
            if Tail(database, CURSOR).position(connection) is None:
                return
        database.write(Tail(database, CURSOR).forget)
