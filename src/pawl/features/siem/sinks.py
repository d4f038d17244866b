"""The two ways of delivering records to a SIEM: HTTP, and syslog over TLS."""

import asyncio
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import anyio
import httpx2
from anyio.abc import ByteStream, SocketStream
from anyio.streams.tls import TLSStream

from pawl.domain.errors import NotDelivered
from pawl.domain.values import JsonObject
from pawl.features.siem.config import Collector, Siem, Syslog
from pawl.features.siem.records import seconds_of, to_line
from pawl.net.sender import HttpSender, tls_for, why_unreachable

_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "splunk": "application/json"}
_WRONG_PLACE = "Point 'url' at the address that takes events."
_WARNING, _NOTICE, _INFORMATIONAL = 4, 5, 6
_ALARMING = frozenset({"call.doubted", "switch.set", "alert.raised", "backup.restored", "siem.refused"})
_REPLY_SECONDS = 0.5
"""How long to wait for a syslog receiver's TLS close_notify. Some send none until TCP is closed."""
_HUNG_UP = "The receiver closed the connection early. Check that it is up, and that it accepts Pawl's 'cert_file'."


class Sink(Protocol):
    """A transport that encodes records and delivers them to a SIEM in batches."""

    batch_events: int
    batch_bytes: int
    seconds: float
    """The most seconds that sending one batch of records to the SIEM can take."""

    def encode(self, record: JsonObject) -> bytes:
        """Encode a record as one message, without the framing that separates messages."""

    async def send(self, messages: Sequence[bytes]) -> None:
        """Deliver all the messages, or raise `BatchRejected` or `NotDelivered`. Some may have arrived even so."""


def sink_for(destination: Siem, root: Path) -> Sink:
    if destination.syslog:
        return SyslogSink(destination.syslog, destination.timeout, root)
    assert destination.http
    return HttpSink(destination.http, destination.timeout, root)


class HttpSink:
    """Posts batches of records as JSON Lines, or in the format of Splunk's HTTP Event Collector."""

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
        collector = self._collector
        headers = httpx2.Headers({"Content-Type": _MEDIA_TYPES[collector.format]})
        headers.update({name: value.get_secret_value() for name, value in collector.headers.items()})
        body = b"\n".join((*messages, b""))
        answer = await self._http.post_batch(
            collector.address, headers, body, if_wrong_url=_WRONG_PLACE, if_rejected="Check 'format'."
        )
        if "html" in answer.headers.get("Content-Type", "") and answer.headers.get("Content-Length") != "0":
            raise NotDelivered(f"The receiver answered with a web page. {_WRONG_PLACE}")


class SyslogSink:
    """Sends records as syslog messages (RFC 5424) over TLS (RFC 5425).

    Syslog has no acknowledgement, and a write succeeds once this machine has buffered it. So each batch has its own
    connection, whose closing confirms delivery: a receiver that closes with bytes unread resets the connection, while
    one that closes cleanly, and only after Pawl has, has read everything.
    """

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
                await self._settle(tls)
                await _close_cleanly(tls, tcp)
        except TimeoutError:
            raise NotDelivered("The receiver did not read a batch in time. Check it, or raise 'timeout'.") from None
        except (anyio.EndOfStream, anyio.BrokenResourceError):
            raise NotDelivered(_HUNG_UP) from None
        except OSError as error:
            raise NotDelivered(f"The receiver could not be reached. {why_unreachable(error)}") from None

    async def _settle(self, tls: TLSStream) -> None:
        """Keep the connection open for a moment, and raise if the receiver closes it first.

        A receiver that crashes may have read records without storing them. TLS 1.3 also reports a refused client
        certificate only at this point.
        """
        with anyio.move_on_after(self._syslog.settle):
            await _read_to_the_end(tls)
            raise NotDelivered(_HUNG_UP)


async def _close_cleanly(tls: TLSStream, tcp: SocketStream) -> None:
    """Close TLS and then TCP, and wait for the syslog receiver to close too, which shows that it read everything."""
    with anyio.move_on_after(_REPLY_SECONDS), suppress(anyio.EndOfStream):
        await tls.unwrap()
    await tcp.send_eof()
    await _read_to_the_end(tcp)


async def _read_to_the_end(stream: ByteStream) -> None:
    """Discard what the peer sends until it closes. A reset raises `BrokenResourceError`."""
    async for _ in stream:
        pass


def _severity(record: JsonObject) -> int:
    if record["type"] in _ALARMING or record.get("facts", {}).get("decision") == "deny":
        return _WARNING
    return _NOTICE if str(record.get("stream")).startswith("admin:") else _INFORMATIONAL


def _header_field(text: object, length: int) -> str:
    return re.sub(r"[^!-~]", "_", str(text))[:length] or "-"
