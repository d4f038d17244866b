"""HTTP tools: one request, with a read's redirects, and an exact account of how far it got.

Requests go straight to a transport. A client would add what must not happen here: unchecked redirects, proxies from
the environment, cookies carried from one caller to the next, and the URL in a log.
"""

import asyncio
import contextlib
import ssl
from functools import cache
from pathlib import Path

import httpx2

from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import JsonObject
from pawl.egress.addresses import Reach, Refused
from pawl.egress.transport import GuardedTransport, Wire
from pawl.tools.attempt import Backend, CannotSend, doubtful, failed
from pawl.tools.excerpts import excerpt
from pawl.tools.http_redirects import MAX_REDIRECTS, redirected
from pawl.tools.http_request import build_request, secrets_of
from pawl.tools.http_response import accepted, rejected
from pawl.tools.results import MAX_BYTES, TOO_LARGE, unusable
from pawl.workspace.http import Http
from pawl.workspace.tools import Tool

_REUSED = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=2)
# A service may close an idle connection just as a request sets out on it. That looks the same as the service
# dying halfway through, so an effect pays for a new connection rather than risk needless doubt.
_FRESH = httpx2.Limits(max_connections=None, max_keepalive_connections=0)


class HttpBackend(Backend):
    """Connection pools are made on first use. Tools share one only if they may reach exactly the same places."""

    def __init__(self, root: Path, wire: Wire) -> None:
        self._root = root
        self._wire = wire
        self._pools: dict[tuple[bool, bool, str | None, Reach], GuardedTransport] = {}
        self._trust = cache(self._load_trust)

    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> "HttpAttempt":
        assert tool.http
        request = build_request(tool, tool.http, arguments, context.idempotency_key)
        if context.traceparent:
            request.headers.setdefault("traceparent", context.traceparent)
        return HttpAttempt(tool, tool.http, request, self._transport(tool, tool.http))

    def _transport(self, tool: Tool, http: Http) -> GuardedTransport:
        try:
            reach = Reach.of(http.url, http.hosts, http.networks)
        except httpx2.InvalidURL:
            raise CannotSend("One of the tool's hosts is malformed. Correct http.url or http.hosts.") from None
        is_read, may_use_tls = tool.effect == "read", http.url.lower().startswith("https") or bool(http.hosts)
        key = is_read, may_use_tls, http.ca_file, reach
        if key not in self._pools:
            # Loading the system's certificates is slow, so plain HTTP gets a context that trusts nobody.
            trust = self._trust(http.ca_file) if may_use_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._pools[key] = GuardedTransport(reach, trust, _REUSED if is_read else _FRESH, self._wire)
        return self._pools[key]

    async def close(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()

    def _load_trust(self, ca_file: str | None) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self._root / ca_file if ca_file else None)
        except OSError:
            raise CannotSend(f"The tool's ca_file, {ca_file}, is missing or is not a PEM file.") from None


class HttpAttempt:
    def __init__(self, tool: Tool, http: Http, request: httpx2.Request, transport: GuardedTransport) -> None:
        self._tool = tool
        self._http = http
        self._request = request
        self._transport = transport
        self._sent = False
        self._interrupted = False
        self._response: httpx2.Response | None = None

    def start(self) -> asyncio.Future[Outcome]:
        self._task = asyncio.create_task(self._exchange())
        return self._task

    def interrupt(self) -> None:
        self._interrupted = True
        self._task.cancel()

    def cut_short(self, why: str) -> Outcome:
        if self._response is not None and self._tool.effect != "read":
            return self._without_body(self._response, "it did not arrive in time")
        if not self._sent:
            return failed(f"{why} The request had not been sent.")
        return self._unanswered(why)

    async def _trace(self, event: str, _: object) -> None:
        if event.endswith(".send_request_headers.started"):
            if self._interrupted:  # even if the cancellation was lost on the way, "not sent" must stay true
                raise asyncio.CancelledError
            self._sent = True

    async def _exchange(self) -> Outcome:
        try:
            self._response = response = await self._follow(self._request)
        except Refused as error:
            opening = "The service's redirect was not followed." if self._sent else "The request was not sent."
            return failed(f"{opening} {excerpt(str(error), self._http.credentials)}")
        except Exception as error:
            return self._broke(error)
        try:
            body = await _read(response)
        except httpx2.DecodingError:
            return self._without_body(response, "its compression is corrupt")
        except Exception:
            return self._without_body(response, "the connection was lost while it arrived", retryable=True)
        if body is None:
            return self._without_body(response, TOO_LARGE)
        if response.is_success:
            return accepted(self._tool, response, body)
        return rejected(self._tool, self._http, response, body)

    async def _follow(self, request: httpx2.Request) -> httpx2.Response:
        """An effect is sent once, wherever the answer points, so only a read can be refused after sending."""
        for _ in range(MAX_REDIRECTS + 1):
            request.extensions["trace"] = self._trace
            response = await self._transport.handle_async_request(request)
            if self._tool.effect != "read" or not response.has_redirect_location:
                return response
            await response.aclose()
            request = redirected(self._http, request, response)
        raise Refused(f"There were more than {MAX_REDIRECTS} in a row. Set http.url to the final address.")

    def _without_body(self, response: httpx2.Response, reason: str, *, retryable: bool = False) -> Outcome:
        """The status alone says whether an effect happened."""
        if response.is_success:
            return unusable(self._tool, reason, retryable=retryable)
        return rejected(self._tool, self._http, response, b"")

    def _broke(self, error: Exception) -> Outcome:
        detail = excerpt(str(error), secrets_of(self._http)) or type(error).__name__
        if self._sent:
            return self._unanswered(f"The connection was lost before the service answered: {detail}")
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return failed(f"The service's certificate is not trusted. A private CA goes in ca_file. {detail}")
        return failed(f"The service could not be reached: {detail}", retryable=True)

    def _unanswered(self, error: str) -> Outcome:
        """Closing a connection does not stop a service from finishing an effect."""
        return doubtful(self._tool, error, retryable=True, stopped=self._tool.effect == "read")


async def _read(response: httpx2.Response) -> bytes | None:
    """None once it passes the limit. The decoder yields bounded pieces, so a compression bomb stops here too."""
    body = bytearray()
    async with contextlib.aclosing(response), contextlib.aclosing(response.aiter_bytes()) as pieces:
        async for piece in pieces:
            body += piece
            if len(body) > MAX_BYTES:
                return None
    return bytes(body)
