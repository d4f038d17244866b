"""Batches of records by HTTP, as JSON Lines or in the shape of Splunk's event collector."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import httpx2

from pawl.domain.errors import NotDelivered
from pawl.domain.values import JsonObject
from pawl.features.siem.config import Collector
from pawl.features.siem.records import seconds_of, to_line
from pawl.features.siem.sinks import Refused
from pawl.net.sender import HttpSender, NoAnswer, tls_for

_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "splunk": "application/json"}
_WRONG_PLACE = "Point 'url' at the address that takes events."


class CollectorOutlet:
    batch_events, batch_bytes = 500, 900_000

    def __init__(self, collector: Collector, timeout: float, root: Path) -> None:
        self._collector = collector
        self._http = HttpSender.configured(tls_for(collector, root), collector.network, timeout)
        self.seconds = timeout

    def encode(self, record: JsonObject) -> bytes:
        if self._collector.format == "jsonl":
            return to_line(record)
        time = {} if (seconds := seconds_of(record)) is None else {"time": seconds}
        return to_line({**time, "source": "pawl", "sourcetype": "pawl:journal", "event": record})

    async def send(self, messages: Sequence[bytes]) -> None:
        """Send one batch. Raises `Refused` or `NotDelivered`, which never quote the answer: it may repeat a secret."""
        collector = self._collector
        headers = httpx2.Headers({"Content-Type": _MEDIA_TYPES[collector.format]})
        headers.update({name: value.get_secret_value() for name, value in collector.headers.items()})
        body = b"\n".join((*messages, b""))
        try:
            answer = await self._http.send(
                partial(httpx2.Request, "POST", collector.address, headers=headers, content=body)
            )
        except NoAnswer as failure:
            raise NotDelivered(failure.describe("The receiver")) from None
        if answer.status in (400, 413, 422):
            raise Refused(f"The receiver answered {answer.status}. Its own log says why. Check 'format'.")
        answer.require_success(_WRONG_PLACE)
        if "html" in answer.headers.get("Content-Type", "") and answer.headers.get("Content-Length") != "0":
            raise NotDelivered(f"The receiver answered with a web page. {_WRONG_PLACE}")
