"""What each way of reaching a SIEM has to offer."""

import asyncio
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

import anyio
import httpx2
from anyio.abc import ByteStream, SocketStream
from anyio.streams.tls import TLSStream

from pawl.domain.errors import NotDelivered, PawlError
from pawl.domain.values import JsonObject
from pawl.features.siem.config import Collector, Syslog
from pawl.features.siem.records import seconds_of, to_line
from pawl.net.sender import HttpSender, NoAnswer, tls_for, why_unreachable

_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "splunk": "application/json"}
_WRONG_PLACE = "Point 'url' at the address that takes events."
_WARNING, _NOTICE, _INFORMATIONAL = 4, 5, 6
_ALARMING = frozenset({"call.doubted", "switch.set", "alert.raised", "backup.restored", "siem.refused"})
_REPLY_SECONDS = 0.5
"""For the receiver's own close_notify. Some close only when TCP's stream has ended too."""
_HUNG_UP = "The receiver closed the connection early. Check that it is up, and that it accepts Pawl's 'cert_file'."


class Refused(PawlError):
    """The receiver objects to what was sent. It may have taken a part."""

    code = "receiver_rejected"


class Sink(Protocol):
    batch_events: int
    batch_bytes: int
    seconds: float
    """The longest that `send` takes."""

    def encode(self, record: JsonObject) -> bytes:
        """One message, without what separates it from the next."""

    async def send(self, messages: Sequence[bytes]) -> None:
        """Returns only once all count as delivered. Raises `Refused` and `NotDelivered`."""


class HttpSink:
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


class SyslogSink:
    batch_events, batch_bytes = 5000, 4_000_000

    def __init__(self, syslog: Syslog, timeout: float, root: Path) -> None:
        self._syslog, self._tls = syslog, tls_for(syslog, root)
        self._hostname = _header_field(socket.gethostname(), 255)
        self.seconds = timeout + syslog.settle + _REPLY_SECONDS

    def encode(self, record: JsonObject) -> bytes:
        priority = self._syslog.facility * 8 + _severity(record)
        time = "-" if seconds_of(record) is None else _header_field(record["time"], 32)
        header = f"<{priority}>1 {time} {self._hostname} pawl - {_header_field(record['type'], 32)} - "
        return header.encode() + to_line(record)

    async def send(self, messages: Sequence[bytes]) -> None:
        host, port = self._syslog.host, self._syslog.port
        try:
            context = await asyncio.to_thread(self._tls.context)
            async with asyncio.timeout(self.seconds), await anyio.connect_tcp(host, port) as tcp:
                tls = await TLSStream.wrap(tcp, hostname=host, ssl_context=context, standard_compatible=False)
                await tls.send(b"".join(b"%d %b" % (len(message), message) for message in messages))
                await self._stay(tls)
                await _close_cleanly(tls, tcp)
        except TimeoutError:
            raise NotDelivered("The receiver did not read a batch in time. Check it, or raise 'timeout'.") from None
        except (anyio.EndOfStream, anyio.BrokenResourceError):
            raise NotDelivered(_HUNG_UP) from None
        except OSError as error:
            raise NotDelivered(f"The receiver could not be reached. {why_unreachable(error)}") from None

    async def _stay(self, tls: TLSStream) -> None:
        """A receiver that dies meanwhile may have read what it never stored. TLS 1.3 also refuses a client only now."""
        with anyio.move_on_after(self._syslog.settle):
            await _read_to_the_end(tls)
            raise NotDelivered(_HUNG_UP)


async def _close_cleanly(tls: TLSStream, tcp: SocketStream) -> None:
    """A close_notify alone proves nothing: a receiver that shuts down sends one too, whatever it has left unread."""
    with anyio.move_on_after(_REPLY_SECONDS), suppress(anyio.EndOfStream):
        await tls.unwrap()
    await tcp.send_eof()
    await _read_to_the_end(tcp)


async def _read_to_the_end(stream: ByteStream) -> None:
    """Raises `BrokenResourceError` at a reset."""
    async for _ in stream:
        pass


def _severity(record: JsonObject) -> int:
    if record["type"] in _ALARMING or record.get("facts", {}).get("decision") == "deny":
        return _WARNING
    return _NOTICE if str(record.get("stream")).startswith("admin:") else _INFORMATIONAL


def _header_field(text: object, length: int) -> str:
    return re.sub(r"[^!-~]", "_", str(text))[:length] or "-"
