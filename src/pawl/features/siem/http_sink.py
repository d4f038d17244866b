"""Batches of records by HTTP, as JSON Lines or in the shape of Splunk's event collector. No redirect is followed."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import httpx2

from pawl.domain.errors import NotDelivered
from pawl.domain.values import JsonObject
from pawl.features.siem.records import seconds_of, to_line
from pawl.features.siem.sinks import Refused
from pawl.net.peers import tls_for, why_unreachable
from pawl.net.transport import transport_for
from pawl.workspace.sections.siem import Collector

_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "splunk": "application/json"}
_WRONG_PLACE = "Point 'url' at the address that takes events."
_REMEDIES = {
    **dict.fromkeys((401, 403), "Check the credential in 'headers'."),
    **dict.fromkeys((301, 302, 307, 308, 404, 405, 415), _WRONG_PLACE),
}


class CollectorOutlet:
    batch_events, batch_bytes = 500, 900_000

    def __init__(self, collector: Collector, timeout: float, root: Path) -> None:
        self._collector, self._tls = collector, tls_for(collector, root)
        self.seconds = timeout

    def encode(self, record: JsonObject) -> bytes:
        if self._collector.format == "jsonl":
            return to_line(record)
        time = {} if (seconds := seconds_of(record)) is None else {"time": seconds}
        return to_line({**time, "source": "pawl", "sourcetype": "pawl:journal", "event": record})

    async def send(self, messages: Sequence[bytes]) -> None:
        """The answer's body is not quoted: it may repeat a secret."""
        collector = self._collector
        headers = httpx2.Headers({"Content-Type": _MEDIA_TYPES[collector.format], "User-Agent": "Pawl"})
        headers.update({name: value.get_secret_value() for name, value in collector.headers.items()})
        try:
            request = httpx2.Request("POST", collector.address, headers=headers, content=b"\n".join((*messages, b"")))
            context = await asyncio.to_thread(self._tls.context, collector.address)
            async with asyncio.timeout(self.seconds), transport_for(context, collector.network) as transport:
                response = await transport.handle_async_request(request)
                await response.aclose()
        except TimeoutError:
            raise NotDelivered(f"The receiver did not answer within {self.seconds:g}s. Check it.") from None
        except (OSError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise NotDelivered(f"The receiver could not be reached. {why_unreachable(error)}") from None
        _require_taken(response)


def _require_taken(response: httpx2.Response) -> None:
    status, wait = response.status_code, response.headers.get("Retry-After", "")
    if status in (400, 413, 422):
        raise Refused(f"The receiver answered {status}. Its own log says why. Check 'format'.")
    if not response.is_success:
        retry_after = float(wait) if wait.isascii() and wait.isdigit() else None
        raise NotDelivered(f"The receiver answered {status}. {_REMEDIES.get(status, 'Check it.')}", retry_after)
    if "html" in response.headers.get("Content-Type", "") and response.headers.get("Content-Length") != "0":
        raise NotDelivered(f"The receiver answered with a web page. {_WRONG_PLACE}")
