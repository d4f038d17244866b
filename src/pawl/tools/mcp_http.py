"""An MCP server at an address. The SDK speaks the protocol, over connections that Pawl opens and watches."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpcore2
import httpx2
from mcp.client.streamable_http import streamable_http_client

from pawl.egress.addresses import Reach, Refused
from pawl.egress.transport import GuardedTransport, Wire
from pawl.tools.mcp_exchange import (
    MAX_MESSAGE_BYTES,
    MAX_MESSAGE_VALUES,
    OVERSIZED,
    Exchange,
    ServerError,
    count_values,
    current,
)
from pawl.workspace.http import Http

# As for an HTTP tool's effect: a reused connection that closes just then would leave a call in needless doubt.
_FRESH = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
_REFUSALS = {401, 403, 404, 405, 413, 429}
"""Not 400, which the protocol also gives for an error that a tool raised."""
_MAY_PASS = {404, 408, 425, 429, 500, 502, 503, 504}
_GATEWAY_GAVE_UP = {502, 504}


@asynccontextmanager
async def streamable_http(http: Http, root: Path, wire: Wire) -> AsyncIterator[Any]:
    """The SDK follows a redirect only within the same origin, and the transport would refuse any other."""
    trust = await asyncio.to_thread(_trust, http, root)
    transport = _Watched(Reach.of(http.url, networks=http.networks), trust, _FRESH, wire)
    headers = httpx2.Headers({"User-Agent": "pawl"})
    headers.update(http.headers)
    headers["Accept-Encoding"] = "identity"
    async with (
        httpx2.AsyncClient(transport=transport, headers=headers, timeout=None, trust_env=False, max_redirects=2) as web,
        streamable_http_client(
            http.url, http_client=web, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


def _trust(http: Http, root: Path) -> ssl.SSLContext:
    if not http.url.lower().startswith("https"):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=root / http.ca_file if http.ca_file else None)
    except OSError:
        raise ServerError(f"its ca_file, {http.ca_file}, is missing or is not a PEM file") from None


class _Watched(GuardedTransport):
    """Whatever goes wrong is a `RequestError`, which costs one request. Anything else would end the session."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = current.get(Exchange())

        async def trace(event: str, _: object) -> None:
            if event.endswith(".send_request_headers.started") and not exchange.depart():
                raise httpcore2.WriteError("it was withdrawn")

        request.extensions["trace"] = trace
        try:
            response = await super().handle_async_request(request)
        except (Refused, httpx2.RequestError) as error:
            exchange.error = _broken(error, exchange)
            raise httpx2.ConnectError("no answer") from None
        if request.extensions.get("mcp.message_kind") == "request":  # and not a reply to the server, made on its way
            exchange.error = _rejected(response.status_code)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        if response.headers.get("Content-Encoding", "identity").lower() != "identity":
            await response.aclose()
            exchange.error = ServerError("it compressed its answer unasked")
            raise httpx2.ReadError("compressed")
        response.stream = _Bounded(response.stream, exchange)
        return response


def _broken(error: Exception, exchange: Exchange) -> ServerError:
    detail = str(error) or type(error).__name__
    if isinstance(error, Refused):
        return ServerError(detail.replace("http.networks", "mcp.networks"))
    if "CERTIFICATE_VERIFY_FAILED" in detail:
        return ServerError(f"its certificate is not trusted. A private CA goes in ca_file. {detail}")
    return ServerError(
        f"{'the connection was lost' if exchange.sent else 'it could not be reached'}: {detail}", retryable=True
    )


def _rejected(status: int) -> ServerError | None:
    if status < 300:
        return None
    advice = ". A redirect to another address is not followed" if status < 400 else ""
    return ServerError(
        f"it answered {status} {httpx2.codes.get_reason_phrase(status)}{advice}",
        retryable=status in _MAY_PASS,
        answered=status not in _GATEWAY_GAVE_UP,
        refused=status in _REFUSALS,
    )


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, exchange: Exchange) -> None:
        self._stream, self._exchange = stream, exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = values = 0
        async for piece in self._stream:
            size, values = size + len(piece), values + count_values(piece)
            if size > MAX_MESSAGE_BYTES or values > MAX_MESSAGE_VALUES:
                self._exchange.error = ServerError(OVERSIZED)
                raise httpx2.ReadError(OVERSIZED)
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()
