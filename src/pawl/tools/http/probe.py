"""Finding out whether an HTTP tool's service can be reached, without sending it a request."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import httpcore2
import httpx2

from pawl.net.addresses import EgressPolicy, Refused, origin
from pawl.net.oauth import NoToken
from pawl.net.tls import TlsFault, handshake_failure
from pawl.net.transport import GuardedBackend
from pawl.tools.attempt import Probe
from pawl.tools.connections import Connections
from pawl.tools.excerpts import excerpt
from pawl.tools.http.config import Http
from pawl.workspace.sections.network import Network
from pawl.workspace.tools import Tool

_SECONDS_TO_CONNECT = 10.0
_SECONDS_TO_OBJECT = 0.25


async def probe_services(connections: Connections, tools: Sequence[Tool]) -> list[Probe]:
    """Probe the tools that need more than a plain connection. Of several reached alike, the first stands for all."""
    alike: dict[object, list[Tool]] = {}
    for tool in tools:
        if _is_worth_probing(http := tool.config_as(Http), connections.wire.network):
            alike.setdefault(_way_of(http), []).append(tool)
    results = await asyncio.gather(*(_probe(connections, group[0].config_as(Http)) for group in alike.values()))
    return [
        Probe(f"{first.name} and {len(others)} more" if others else first.name, *result)
        for (first, *others), result in zip(alike.values(), results, strict=True)
    ]


def _is_worth_probing(http: Http, network: Network) -> bool:
    has_files = http.url.lower().startswith("https") and (http.ca_file or http.cert_file or network.ca_file)
    return bool(http.oauth2 or has_files or network.proxy)


def _way_of(http: Http) -> object:
    """The same for tools that would be probed alike, as those from one OpenAPI document are."""
    with suppress(httpx2.InvalidURL):
        return origin(httpx2.URL(http.url)), http.networks, http.ca_file, http.cert_file, http.key_file, http.oauth2
    return http.url


async def _probe(connections: Connections, http: Http) -> tuple[bool, str]:
    """Get its token, and open a connection on which nothing is sent."""
    try:
        if tokens := connections.access_tokens(http):
            await tokens.get()
        async with asyncio.timeout(_SECONDS_TO_CONNECT):
            await _connect(connections, http)
    except (NoToken, TlsFault, Refused, httpcore2.ProxyError) as error:
        return False, excerpt(str(error), http.credentials)
    except (OSError, httpcore2.NetworkError, httpx2.InvalidURL) as error:
        cause = handshake_failure(error, sent=False) or excerpt(str(error), http.credentials) or "It did not answer."
        return False, f"Its service cannot be reached. {cause}"
    return True, f"Its service takes a connection{', and the authorization server gives a token' * bool(tokens)}."


async def _connect(connections: Connections, http: Http) -> None:
    scheme, host, port = origin(httpx2.URL(http.url))
    trust = connections.tls(http).context(http.url)
    backend = GuardedBackend(EgressPolicy.of(http.url, networks=http.networks), connections.wire)
    stream = await backend.connect_tcp(host, port or 0)
    try:
        if scheme == "https":
            stream = await stream.start_tls(trust, host)
            await _await_objection(stream)
    finally:
        await stream.aclose()


async def _await_objection(stream: httpcore2.AsyncNetworkStream) -> None:
    """Under TLS 1.3, a refusal of Pawl's certificate comes only after the handshake."""
    hung_up = OSError("It hung up after the handshake. If it needs a client certificate, check cert_file.")
    with suppress(httpcore2.ReadTimeout):
        try:
            if not await stream.read(1, _SECONDS_TO_OBJECT):
                raise hung_up
        except httpcore2.ReadError as error:
            raise hung_up from error
