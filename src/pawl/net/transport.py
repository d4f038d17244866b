"""Opening connections only to checked addresses.

A name is resolved once, and the socket is opened to the address that was checked, so a name server cannot give one
answer to the check and another to the connection. TLS and the Host header still use the name. A proxy
is given that address too.
"""

import asyncio
import base64
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from ipaddress import ip_address
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import httpcore2
import httpx2

from pawl.net.addresses import Address, EgressPolicy, literal_addresses
from pawl.net.tls import handshake_failure
from pawl.workspace.sections.network import ForwardProxy, Network

Resolver: TypeAlias = Callable[[str], Awaitable[Sequence[str]]]

NO_REUSE = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
"""Pool limits under which each request opens its own connection, so the pool needs no closing.

A service may close an idle connection just as a request sets out on it. That looks like the service
dying halfway through, and would leave a write's outcome unknown.
"""

_SECONDS_PER_ADDRESS = 1.5
"""The connect timeout for each of a host's IP addresses but the last, so a dead IPv6 route cannot use all the time."""


async def resolve(name: str) -> list[str]:
    """Look a host name up with the system's resolver. Raises `OSError`."""
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


@dataclass(frozen=True)
class NetworkBackend:
    """The DNS resolver, socket opener and proxy settings that outbound connections use."""

    resolver: Resolver = resolve
    connector: httpcore2.AsyncNetworkBackend = field(default_factory=httpcore2.AnyIOBackend)
    network: Network = field(default_factory=Network)


async def checked_addresses(egress: EgressPolicy, host: str, resolver: Resolver = resolve) -> list[Address]:
    """Resolve a host, and raise `EgressDenied` if any of its addresses is forbidden. Raises `OSError`."""
    if literal := literal_addresses(host):
        return literal
    addresses = [ip_address(answer) for answer in dict.fromkeys(await resolver(host))]
    if not addresses:
        raise OSError("the name has no address")
    for address in addresses:
        egress.check_address(host, address)
    return addresses


def permanent_failure(error: Exception, *, sent: bool) -> str | None:
    """Explain a proxy or TLS failure that kept a request from its server and would recur, or return None."""
    return str(error) if isinstance(error, httpx2.ProxyError) else handshake_failure(error, sent=sent)


def transport_for(trust: ssl.SSLContext, network: Network) -> httpx2.AsyncHTTPTransport:
    """Make a transport without egress checks, for a server that pawl.yaml names and no model can choose."""
    return _Transport(trust, NO_REUSE, _Backend(NetworkBackend(network=network)))


class _Transport(httpx2.AsyncHTTPTransport):
    def __init__(self, trust: ssl.SSLContext, limits: httpx2.Limits, backend: httpcore2.AsyncNetworkBackend) -> None:
        # The base class takes no backend. Its own pool is never made, so there is no unguarded one to fall back on.
        self._new_pool = partial(
            httpcore2.AsyncConnectionPool,
            ssl_context=trust,
            max_connections=limits.max_connections,
            max_keepalive_connections=limits.max_keepalive_connections,
            keepalive_expiry=limits.keepalive_expiry,
            network_backend=backend,
        )
        self._shared = None if limits is NO_REUSE else self._new_pool()

    @property
    def _pool(self) -> httpcore2.AsyncConnectionPool:  # type: ignore[override]
        """Return the shared connection pool or, if reuse is off, a new one, since a large pool slows each request."""
        return self._shared or self._new_pool()


class GuardedTransport(_Transport):
    """An HTTP transport that raises `EgressDenied` for any request outside its egress policy."""

    def __init__(
        self, egress: EgressPolicy, trust: ssl.SSLContext, limits: httpx2.Limits, network_backend: NetworkBackend
    ) -> None:
        super().__init__(trust, limits, GuardedBackend(egress, network_backend))
        self._egress = egress

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        self._egress.check_url(request.url)
        return await super().handle_async_request(request)


class _Backend(httpcore2.AsyncNetworkBackend):
    def __init__(self, network_backend: NetworkBackend) -> None:
        self._network_backend = network_backend

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,  # noqa: ASYNC109 (the library's signature)
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        proxy = self._network_backend.network.proxy_for(host)
        connector = self._network_backend.connector
        connect = partial(open_tunnel, proxy, connector) if proxy else connector.connect_tcp
        *others, last = await self._targets(host, proxy)
        for target in others:
            with suppress(httpcore2.ConnectError, httpcore2.ConnectTimeout):
                return await connect(target, port, _SECONDS_PER_ADDRESS)
        return await connect(last, port, timeout)

    async def _targets(self, host: str, proxy: ForwardProxy | None) -> list[str]:
        return [host]


class GuardedBackend(_Backend):
    """Opens TCP connections only to addresses that an egress policy allows."""

    def __init__(self, egress: EgressPolicy, network_backend: NetworkBackend) -> None:
        super().__init__(network_backend)
        self._egress = egress

    async def _targets(self, host: str, proxy: ForwardProxy | None) -> list[str]:
        """Return a host's IP addresses after the egress check, or its name if the company's proxy is to resolve it.

        A tool with `networks` must connect to a checked address, so it never leaves resolving to the proxy.
        """
        proxy = None if self._egress.networks else proxy
        by_name = proxy is not None and proxy.resolves(host)
        try:
            addresses = await checked_addresses(self._egress, host, self._network_backend.resolver)
        except OSError as error:
            if not by_name:
                advice = ". If only the proxy can resolve it, list it under network.proxy.by_name." if proxy else ""
                raise httpcore2.ConnectError(f"{error}{advice}") from None
        return [host] if by_name else [str(address) for address in addresses]


async def open_tunnel(
    proxy: ForwardProxy, connector: httpcore2.AsyncNetworkBackend, host: str, port: int, seconds: float | None
) -> httpcore2.AsyncNetworkStream:
    """Connect through the company's proxy with CONNECT, so that TLS ends at the server.

    Raises `ProxyError` if the proxy refuses, and `ConnectError` if a retry may help. Neither quotes
    the proxy.
    """
    address, target = urlsplit(proxy.url), f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    url = httpcore2.URL(scheme="http", host=address.hostname or "", port=address.port, target=target)
    headers = {"Host": target, "User-Agent": "pawl"}
    if proxy.password:
        login = f"{proxy.user}:{proxy.password.get_secret_value()}"
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    limits = {"timeout": dict.fromkeys(("connect", "write", "read"), seconds)}
    connection = httpcore2.AsyncHTTPConnection(url.origin, network_backend=connector)
    try:
        answer = await connection.handle_async_request(
            httpcore2.Request("CONNECT", url, headers=[*headers.items()], extensions=limits)
        )
    except (httpcore2.NetworkError, httpcore2.TimeoutException, httpcore2.ProtocolError):
        raise httpcore2.ConnectError("the proxy does not answer. Check it, and network.proxy.url.") from None
    if 200 <= answer.status < 300:
        stream: httpcore2.AsyncNetworkStream = answer.extensions["network_stream"]
        return stream
    await connection.aclose()
    if answer.status >= 500:
        raise httpcore2.ConnectError(f"the proxy could not connect to {target}, and answered {answer.status}.")
    if answer.status in (401, 407):
        raise httpcore2.ProxyError("The proxy did not let Pawl in. Check 'user' and 'password' under network.proxy.")
    raise httpcore2.ProxyError(
        f"The proxy answered {answer.status} to CONNECT {target}. Have it allow that, "
        "or list the host under 'except' or 'by_name' in network.proxy."
    )
