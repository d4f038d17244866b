"""Opening connections only to checked addresses.

A name is resolved once, and the socket is opened to the address that was checked, so a name server cannot give one
answer to the check and another to the connection. TLS and the Host header still use the name.
"""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any, TypeAlias

import httpcore2
import httpx2

from pawl.egress.addresses import Address, Reach, literal_addresses

Resolver: TypeAlias = Callable[[str], Awaitable[Sequence[str]]]

_SECONDS_PER_ADDRESS = 1.5
"""While others are left to try. A dead IPv6 route must not use up the whole call."""


async def resolve(name: str) -> list[str]:
    """The system's resolver. Raises `OSError`."""
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


@dataclass(frozen=True)
class Wire:
    """How names are looked up and sockets opened."""

    resolver: Resolver = resolve
    connector: httpcore2.AsyncNetworkBackend = field(default_factory=httpcore2.AnyIOBackend)


async def checked_addresses(reach: Reach, host: str, resolver: Resolver = resolve) -> list[Address]:
    """The addresses to connect to. One forbidden answer refuses them all. Raises `Refused` and `OSError`."""
    if literal := literal_addresses(host):
        return literal
    addresses = [ip_address(answer) for answer in dict.fromkeys(await resolver(host))]
    if not addresses:
        raise OSError("the name has no address")
    for address in addresses:
        reach.check_address(host, address)
    return addresses


class GuardedTransport(httpx2.AsyncHTTPTransport):
    """A pool whose every connection was admitted by one `Reach`. A request outside it raises `Refused`."""

    def __init__(self, reach: Reach, trust: ssl.SSLContext, limits: httpx2.Limits, wire: Wire) -> None:
        # The base class takes no backend. Its own pool is never made, so there is no unguarded one to fall back on.
        self._reach = reach
        self._pool = httpcore2.AsyncConnectionPool(
            ssl_context=trust,
            max_connections=limits.max_connections,
            max_keepalive_connections=limits.max_keepalive_connections,
            keepalive_expiry=limits.keepalive_expiry,
            network_backend=GuardedBackend(reach, wire),
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        self._reach.check_url(request.url)
        return await super().handle_async_request(request)


class GuardedBackend(httpcore2.AsyncNetworkBackend):
    def __init__(self, reach: Reach, wire: Wire) -> None:
        self._reach = reach
        self._wire = wire

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,  # noqa: ASYNC109 (the library's signature)
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        try:
            *others, last = await checked_addresses(self._reach, host, self._wire.resolver)
        except OSError as error:
            raise httpcore2.ConnectError(str(error)) from None
        for address in others:
            with suppress(httpcore2.ConnectError, httpcore2.ConnectTimeout):
                return await self._wire.connector.connect_tcp(str(address), port, _SECONDS_PER_ADDRESS)
        return await self._wire.connector.connect_tcp(str(last), port, timeout)
