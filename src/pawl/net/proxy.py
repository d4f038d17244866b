"""A loopback proxy that restricts another program's connections to those that an `EgressPolicy` allows.

It speaks the CONNECT command of SOCKS 5 (RFC 1928), so it is given names to resolve and never parses what it carries.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address

import httpcore2

from pawl.net.addresses import EgressDenied, EgressPolicy
from pawl.net.transport import GuardedBackend, NetworkBackend

_VERSION, _CONNECT, _NAME = 5, 1, 3
_ADDRESS_BYTES = {1: 4, 4: 16}
_GRANTED, _NOT_ALLOWED, _UNREACHABLE = 0, 2, 4
_SECONDS_TO_CONNECT = 15
_CHUNK = 64 * 1024
_BROKEN = (OSError, EOFError, httpcore2.NetworkError, httpcore2.TimeoutException, httpcore2.ProxyError)


class Proxy:
    """A SOCKS 5 server on loopback that connects only where an egress policy allows."""

    def __init__(
        self,
        egress: EgressPolicy,
        network_backend: NetworkBackend,
        on_refusal: Callable[[str, EgressDenied], None] | None = None,
    ) -> None:
        """Set the proxy up. `on_refusal` gets the host and the error of each denied connection."""
        self._egress = egress
        self._backend = GuardedBackend(egress, network_backend)
        self._on_refusal = on_refusal
        self._server: asyncio.Server | None = None
        self._tunnels: set[asyncio.Task[None]] = set()
        self._shut = False

    async def start(self) -> str:
        """Start listening, and return the proxy's URL."""
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def shut(self) -> None:
        """Close all connections and refuse new ones. The port is kept, so the client cannot reach a new proxy on it."""
        self._shut = True
        for tunnel in self._tunnels:
            tunnel.cancel()

    async def close(self) -> None:
        self.shut()
        if self._server:
            self._server.close()
        await asyncio.gather(*self._tunnels, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._shut:
            writer.close()
            return
        tunnel = asyncio.create_task(self._tunnel(reader, writer))
        self._tunnels.add(tunnel)
        tunnel.add_done_callback(self._tunnels.discard)
        tunnel.add_done_callback(lambda _: writer.close())

    async def _tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with asyncio.timeout(_SECONDS_TO_CONNECT):
                host, port = await _destination(reader, writer)
                self._egress.check_endpoint(host, port)
                far = await self._backend.connect_tcp(host, port)
        except EgressDenied as refusal:
            if self._on_refusal:
                self._on_refusal(host, refusal)
            writer.write(_reply(_NOT_ALLOWED))
            return
        except (*_BROKEN, ValueError):
            writer.write(_reply(_UNREACHABLE))
            return
        writer.write(_reply(_GRANTED))
        directions = [asyncio.create_task(_send(reader, far)), asyncio.create_task(_receive(far, writer))]
        try:
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for direction in directions:
                direction.cancel()
            await far.aclose()


async def _destination(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    """Read a SOCKS 5 CONNECT request, and return its host and port. Raises `ValueError` for any other."""
    version, methods = await reader.readexactly(2)
    if version != _VERSION:
        raise ValueError("not SOCKS 5")
    await reader.readexactly(methods)
    writer.write(bytes([_VERSION, 0]))
    _, command, _, form = await reader.readexactly(4)
    if command != _CONNECT or form not in (_NAME, *_ADDRESS_BYTES):
        raise ValueError("not a request to connect")
    raw = await reader.readexactly(_ADDRESS_BYTES.get(form) or ord(await reader.readexactly(1)))
    host = raw.decode("ascii") if form == _NAME else str(ip_address(raw))
    return host, int.from_bytes(await reader.readexactly(2))


def _reply(code: int) -> bytes:
    return bytes([_VERSION, code, 0, 1]) + bytes(6)


async def _send(reader: asyncio.StreamReader, far: httpcore2.AsyncNetworkStream) -> None:
    with suppress(*_BROKEN):
        while chunk := await reader.read(_CHUNK):
            await far.write(chunk)


async def _receive(far: httpcore2.AsyncNetworkStream, writer: asyncio.StreamWriter) -> None:
    with suppress(*_BROKEN):
        while chunk := await far.read(_CHUNK):
            writer.write(chunk)
            await writer.drain()
