"""Sending spans. The journal is the queue: the position moves on only when the receiver has answered for a batch."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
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
from pawl.net.sender import HttpSender, NoAnswer
from pawl.net.tls import Tls
from pawl.runtime.system import System
from pawl.storage.database import Database

log = structlog.get_logger()

CURSOR = "spans"
_HEADERS = {"Content-Type": "application/x-protobuf", "User-Agent": "Pawl"}
_MAX_ANSWER_BYTES = 16_384
_WRONG_PLACE = "Point 'url' at its OTLP/HTTP traces, often :4318/v1/traces."
_IF_DOWN = "Check that it is up, and that 'url' is its HTTP port, not gRPC's."


class _EncodedBatch(NamedTuple):
    body: bytes
    spans: int
    batch: Batch


@dataclass
class ExportCounts:
    sent: int = 0
    dropped: int = 0
    """Spans that the receiver rejected."""
    failures: int = 0
    """Requests that have to be made again."""


class SpanExporter:
    def __init__(self, system: System, otlp: Otlp, tally: ExportCounts) -> None:
        self._system, self._otlp, self._tally = system, otlp, tally
        self._tail = Tail(system.database, CURSOR, replace(FOLLOWED, tenant=tuple(otlp.tenants)), from_now=True)
        self._follower = ActivityTracker(system.database, with_content=otlp.content is not None)
        self._receiver = Receiver(otlp, system.root)
        self._size = BATCH
        self._packing = threading.Lock()
        """A thread goes on when its task is cancelled, and the last flush must not run beside it."""

    async def catch_up(self) -> None:
        """Raises `PawlError`, and then goes on from the same place when it is called again."""
        while parcel := await asyncio.to_thread(self._pack):
            if parcel.spans and not await self._deliver(parcel):
                continue
            await self._system.database.write_async(partial(self._tail.save_position, batch=parcel.batch))
            if not parcel.batch.more:
                break
        self._size = BATCH

    async def _deliver(self, parcel: _EncodedBatch) -> bool:
        """False if it has to be packed again, smaller."""
        from pawl.features.telemetry.otlp import count_rejected

        try:
            dropped = min(count_rejected(await self._receiver.send(parcel.body)), parcel.spans)
            why = "The receiver took only a part. Its own log says why."
        except Rejected as error:
            if error.is_too_large and self._size > 1:
                self._size //= 2
                return False
            dropped, why = parcel.spans, str(error)
        except PawlError:
            self._tally.failures += 1
            raise
        self._tally.sent += parcel.spans - dropped
        self._tally.dropped += dropped
        if dropped:
            log.error("spans dropped", spans=dropped, error=why)
        return True

    def _pack(self) -> _EncodedBatch | None:
        """None if nothing is new."""
        with self._packing:
            batch = self._tail.read(self._size)
            try:
                from pawl.features.telemetry.otlp import encode
            except ImportError:
                raise PawlError(
                    "Exporting spans needs OTLP's messages. Install Pawl with the extra 'otel'.", code="extra_missing"
                ) from None
            with self._system.database.read() as connection:
                if batch.position == self._tail.position(connection):
                    return None
            settings, redact = self._system.workspace.settings, self._system.gateway.scanner.redact
            activities = self._follower.follow(batch.entries)
            spans = [span for each in activities if (span := span_of(each, settings, redact))]
            body = encode(spans, self._otlp.service, self._open_runs(spans))
            return _EncodedBatch(body, len(spans), batch)

    def _open_runs(self, spans: list[Span]) -> set[str]:
        """Those whose content may be sent, by their class as it is now. It only ever rises."""
        if not (self._otlp.content and spans):
            return set()
        ids = {span.activity.run.id for span in spans}
        runs = RunQuery(tuple(self._otlp.tenants), among=ids, classes=up_to(self._otlp.content))
        with self._system.database.read() as connection:
            return set(runs.ids(connection))


def forget_position(database: Database) -> None:
    """Or turning export on again would send all that happened while it was off."""
    with suppress(PawlError):
        with database.read() as connection:
            if Tail(database, CURSOR).position(connection) is None:
                return
        database.write(Tail(database, CURSOR).forget)


class Rejected(PawlError):
    """The receiver objects to the spans themselves."""

    code = "receiver_rejected"

    def __init__(self, answer: int) -> None:
        super().__init__(f"The receiver answered {answer}. Its own log says why.")
        self.is_too_large = answer == 413


class Receiver:
    def __init__(self, otlp: Otlp, root: Path) -> None:
        self._otlp = otlp
        tls = Tls(root, otlp.ca_file, otlp.network.ca_file)
        self._http = HttpSender.configured(tls, otlp.network, otlp.timeout, _MAX_ANSWER_BYTES)

    async def send(self, body: bytes) -> bytes:
        """Send spans, and return the beginning of the answer. No error quotes the answer: it may repeat a secret."""
        headers = httpx2.Headers({name: value.get_secret_value() for name, value in self._otlp.headers.items()})
        headers.update(_HEADERS)
        try:
            answer = await self._http.send(
                partial(httpx2.Request, "POST", self._otlp.url, headers=headers, content=body)
            )
        except NoAnswer as failure:
            raise NotDelivered(failure.describe("The receiver", if_down=_IF_DOWN)) from None
        if answer.status in (400, 413, 422):
            raise Rejected(answer.status)
        answer.require_success(_WRONG_PLACE)
        if "html" in answer.headers.get("Content-Type", ""):
            raise NotDelivered(f"The receiver answered with a web page. {_WRONG_PLACE}")
        return answer.body
