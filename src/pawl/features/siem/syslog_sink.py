"""Syslog over TLS: RFC 5424's messages in RFC 5425's frames.

Syslog has no acknowledgement, and a write succeeds as soon as this machine has buffered it. So each batch has a
connection of its own, and the way that it ends is the receipt. A receiver that closes a socket with bytes unread resets
the connection. One that closes it in good order, and only after we have, has read everything.
"""

import asyncio
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import ByteStream, SocketStream
from anyio.streams.tls import TLSStream

from pawl.domain.errors import NotDelivered
from pawl.domain.values import JsonObject
from pawl.features.siem.config import Syslog
from pawl.features.siem.records import seconds_of, to_line
from pawl.net.sender import tls_for, why_unreachable

_WARNING, _NOTICE, _INFORMATIONAL = 4, 5, 6
_ALARMING = frozenset({"call.doubted", "switch.set", "alert.raised", "backup.restored", "siem.refused"})
_REPLY_SECONDS = 0.5
"""For the receiver's own close_notify. Some close only when TCP's stream has ended too."""
_HUNG_UP = "The receiver closed the connection early. Check that it is up, and that it accepts Pawl's 'cert_file'."


class SyslogOutlet:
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
                await _part(tls, tcp)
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


async def _part(tls: TLSStream, tcp: SocketStream) -> None:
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
