"""An MCP server at an address. The SDK speaks the protocol, over connections that Pawl opens and watches."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import httpcore2
import httpx2
from mcp.client.streamable_http import streamable_http_client

from pawl.domain.numbers import protect_numbers
from pawl.domain.values import JsonObject
from pawl.net.addresses import Refused
from pawl.net.oauth import NoToken
from pawl.net.tls import TlsFault
from pawl.net.transport import lasting_failure
from pawl.tools.connections import Connections
from pawl.tools.http.config import Http
from pawl.tools.mcp.exchange import (
    KEY_FIELD,
    MAX_MESSAGE_BYTES,
    MAX_MESSAGE_VALUES,
    OVERSIZED,
    Exchange,
    ServerError,
    count_values,
    current,
)

_REFUSALS = {401, 403, 404, 405, 413, 429}
"""Not 400, which the protocol also gives for an error that a tool raised."""
_MAY_PASS = {404, 408, 425, 429, 500, 502, 503, 504}
_GATEWAY_GAVE_UP = {502, 504}


@asynccontextmanager
async def streamable_http(http: Http, connections: Connections) -> AsyncIterator[Any]:
    """The SDK follows a redirect only within the same origin, and the transport would refuse any other."""
    with suppress(TlsFault):  # the first request reports it. This only keeps the slow loading off the loop.
        await asyncio.to_thread(connections.tls(http).context, http.url)
    transport = _Watched(http, connections)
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


class _Watched(httpx2.AsyncBaseTransport):
    """Whatever goes wrong is a `RequestError`, which costs one request. Anything else would end the session."""

    def __init__(self, http: Http, connections: Connections) -> None:
        self._http, self._connections = http, connections

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = current.get(Exchange())
        # Not a reply to the server, made on its way, nor the resumption of an answer: by then a call has been heard.
        is_request = request.extensions.get("mcp.message_kind") == "request"

        async def trace(event: str, _: object) -> None:
            if event.endswith(".send_request_headers.started") and not exchange.depart():
                raise httpcore2.WriteError("it was withdrawn")

        request.extensions["trace"] = trace
        try:
            await request.aread()
            transport = self._connections.transport(self._http)
            proof = await self._connections.prove(self._http, request, partial(_claims, request, exchange))
            response = await transport.handle_async_request(request)
        except (Refused, NoToken, TlsFault, httpx2.RequestError) as error:
            exchange.error = _broken(error, exchange, is_request)
            raise httpx2.ConnectError("no answer") from None
        is_stale = proof.may_recover_from(response.status_code)
        if is_request:
            exchange.error = _rejected(response.status_code, is_stale)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        if response.headers.get("Content-Encoding", "identity").lower() != "identity":
            await response.aclose()
            exchange.error = ServerError("it compressed its answer unasked")
            raise httpx2.ReadError("compressed")
        response.stream = _ExactNumbers(_Bounded(response.stream, exchange))
        return response


def _claims(request: httpx2.Request, exchange: Exchange) -> JsonObject:
    """All users share the session, so only the message that is their very call names one. The rest are Pawl's own."""
    message = json.loads(request.content or "{}")
    caller, is_call = exchange.caller, message.get("method") == "tools/call"
    return caller.claims() if caller and is_call and message["params"]["_meta"].get(KEY_FIELD) == caller.key else {}


def _broken(error: Exception, exchange: Exchange, is_request: bool) -> ServerError:
    detail = str(error) or type(error).__name__
    if isinstance(error, Refused):
        return ServerError(detail.replace("http.networks", "mcp.networks"))
    if isinstance(error, NoToken | TlsFault):
        return ServerError(f"it was not asked. {error}", retryable=error.may_pass)
    if cause := lasting_failure(error, sent=exchange.sent):
        return ServerError(f"it was not reached. {cause}", answered=is_request, refused=is_request)
    return ServerError(
        f"{'the connection was lost' if exchange.sent else 'it could not be reached'}: {detail}", retryable=True
    )


def _rejected(status: int, is_stale: bool) -> ServerError | None:
    if status < 300:
        return None
    advice = ". A redirect to another address is not followed" if status < 400 else ""
    return ServerError(
        f"it answered {status} {httpx2.codes.get_reason_phrase(status)}{advice}",
        retryable=status in _MAY_PASS,
        stale_token=is_stale,
        answered=status not in _GATEWAY_GAVE_UP,
        refused=status in _REFUSALS,
    )


class _ExactNumbers(httpx2.AsyncByteStream):
    """Keeps the MCP library from rounding numbers. It works line by line, since no JSON string spans two."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pending: list[bytes] = []
        async for piece in self._stream:
            if end := max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1:
                yield self._protected(b"".join([*pending, piece[:end]]))
                pending.clear()
            pending.append(piece[end:])
        yield self._protected(b"".join(pending))

    @staticmethod
    def _protected(text: bytes) -> bytes:
        lines = text.splitlines(keepends=True)
        return b"".join(line if line.startswith(b"id:") else protect_numbers(line) for line in lines)  # an event's id

    async def aclose(self) -> None:
        await self._stream.aclose()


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
