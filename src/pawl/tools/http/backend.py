"""Sends the requests of HTTP tools, and probes their services for `pawl doctor`.

Requests go straight to a transport. A client would add what must not happen here: unchecked
redirects, proxies from the environment, cookies carried from one caller to the next, and the URL in
a log.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import httpcore2
import httpx2

from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.values import JsonObject
from pawl.net.addresses import EgressDenied, EgressPolicy, origin
from pawl.net.oauth import NoToken
from pawl.net.tls import TlsFileError, handshake_failure
from pawl.net.transport import GuardedBackend, permanent_failure
from pawl.tools.attempt import Backend, Resources, ToolProbe, failed, unanswered
from pawl.tools.connections import Connections, SentToken, call_claims
from pawl.tools.http.config import Http
from pawl.tools.http.request import MAX_REDIRECTS, build_request, redirected
from pawl.tools.http.response import accepted, accepted_without_body, rejected, size_limit
from pawl.tools.results import excerpt
from pawl.workspace.sections.network import Network
from pawl.workspace.tools import Tool

_SECONDS_TO_CONNECT = 10.0
_SECONDS_TO_OBJECT = 0.25


class HttpBackend(Backend):
    def __init__(self, resources: Resources) -> None:
        self._connections = resources.connections

    @classmethod
    async def probe(cls, resources: Resources, tools: Sequence[Tool]) -> list[ToolProbe]:
        return await probe_services(resources.connections, tools)

    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> "HttpAttempt":
        request = build_request(tool, tool.config_as(Http), arguments, context.idempotency_key)
        if context.traceparent:
            request.headers.setdefault("traceparent", context.traceparent)
        return HttpAttempt(tool, tool.config_as(Http), request, context, self._connections)

    async def close(self) -> None:
        await self._connections.close()


class HttpAttempt:
    """One try at an HTTP tool call. It tracks whether the request was sent, and so may have taken effect."""

    def __init__(
        self, tool: Tool, http: Http, request: httpx2.Request, context: ToolContext, connections: Connections
    ) -> None:
        self._tool = tool
        self._http = http
        self._request = request
        self._claims = partial(call_claims, tool.name, context)
        self._connections = connections
        self._sent_token = SentToken()
        self._awaits_token = False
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
            cause = ": the authorization server had not answered" if self._awaits_token else ""
            return failed(f"{why} The request had not been sent{cause}.", retryable=True)
        return unanswered(self._tool, why)

    async def _trace(self, event: str, _: object) -> None:
        if event.endswith(".send_request_headers.started"):
            if self._interrupted:  # even if the cancellation was lost on the way, "not sent" must stay true
                raise asyncio.CancelledError
            self._sent = True

    async def _exchange(self) -> Outcome:
        try:
            self._response = response = await self._follow(self._request)
        except EgressDenied as error:
            opening = "The service's redirect was not followed." if self._sent else "The request was not sent."
            return failed(f"{opening} {excerpt(str(error), self._http.credentials)}")
        except (NoToken, TlsFileError) as error:
            cause = excerpt(str(error), self._http.credentials)
            return failed(f"The request was not sent. {cause}", retryable=error.is_transient)
        except httpx2.InvalidURL:
            return failed("One of the tool's hosts is malformed. Correct http.url or http.hosts.")
        except Exception as error:
            return self._failure_outcome(error)
        outcome = await self._outcome(response)
        is_stale = self._sent_token.may_recover_from(response.status_code) and self._tool.repeatable
        return outcome.model_copy(update={"retryable": True}) if is_stale else outcome

    async def _outcome(self, response: httpx2.Response) -> Outcome:
        try:
            body = await _read(response)
        except httpx2.DecodingError:
            return self._without_body(response, "its compression is corrupt")
        except Exception:
            return self._without_body(response, "the connection was lost while it arrived", retryable=True)
        if body is None:
            return self._without_body(response, f"it is larger than {size_limit(response) // 2**20} MiB")
        if response.is_success:
            return accepted(self._tool, self._http, response, body)
        return rejected(self._tool, self._http, response, body)

    async def _follow(self, request: httpx2.Request) -> httpx2.Response:
        """Send a request, following redirects only for a read. Any other call is sent exactly once."""
        is_read, has_left = self._tool.effect == "read", False
        for _ in range(MAX_REDIRECTS + 1):
            has_left |= origin(request.url) != origin(self._request.url)  # tokens and the certificate stay behind
            transport = self._connections.transport(self._http, reusing=is_read, anonymous=has_left)
            self._sent_token = SentToken() if has_left else await self._authenticate(request)
            request.extensions["trace"] = self._trace
            response = await transport.handle_async_request(request)
            if not is_read or not response.has_redirect_location:
                return response
            await response.aclose()
            request = redirected(self._http, request, response)
        raise EgressDenied(f"There were more than {MAX_REDIRECTS} in a row. Set http.url to the final address.")

    async def _authenticate(self, request: httpx2.Request) -> SentToken:
        self._awaits_token = self._http.oauth2 is not None
        sent_token = await self._connections.authenticate(self._http, request, self._claims)
        self._awaits_token = False
        if tokens := self._connections.recent_tokens(self._http):
            self._http = self._http.holding(tokens)
            self._tool = self._tool.model_copy(update={"http": self._http})
        return sent_token

    def _without_body(self, response: httpx2.Response, reason: str, *, retryable: bool = False) -> Outcome:
        """Make a call's outcome from the HTTP status alone, for a response whose body could not be read."""
        if response.is_success:
            return accepted_without_body(self._tool, self._http, response, reason, retryable=retryable)
        return rejected(self._tool, self._http, response, b"")

    def _failure_outcome(self, error: Exception) -> Outcome:
        detail = excerpt(str(error), self._http.hidden_in_errors) or type(error).__name__
        if cause := permanent_failure(error, sent=self._sent):
            return failed(f"The request did not reach the service. {cause}")
        if self._sent:
            if self._http.cert_file:
                detail = f"{detail.rstrip('.')}. It may distrust Pawl's certificate, which `pawl doctor` would show."
            return unanswered(self._tool, f"The connection was lost before the service answered: {detail}")
        return failed(f"The service could not be reached: {detail}", retryable=True)


async def _read(response: httpx2.Response) -> bytes | None:
    """Read a body, or return None once it passes the size limit. This stops a compression bomb too."""
    body, limit = bytearray(), size_limit(response)
    async with contextlib.aclosing(response), contextlib.aclosing(response.aiter_bytes()) as pieces:
        async for piece in pieces:
            body += piece
            if len(body) > limit:
                return None
    return bytes(body)


async def probe_services(connections: Connections, tools: Sequence[Tool]) -> list[ToolProbe]:
    """Test the connections of HTTP tools that use OAuth, certificate files or a proxy, once per distinct setup."""
    alike: dict[object, list[Tool]] = {}
    for tool in tools:
        if _is_worth_probing(http := tool.config_as(Http), connections.network_backend.network):
            alike.setdefault(_connection_key(http), []).append(tool)
    results = await asyncio.gather(*(_probe(connections, group[0].config_as(Http)) for group in alike.values()))
    return [
        ToolProbe(f"{first.name} and {len(others)} more" if others else first.name, *result)
        for (first, *others), result in zip(alike.values(), results, strict=True)
    ]


def _is_worth_probing(http: Http, network: Network) -> bool:
    has_files = http.url.lower().startswith("https") and (http.ca_file or http.cert_file or network.ca_file)
    return bool(http.oauth2 or has_files or network.proxy)


def _connection_key(http: Http) -> object:
    """Return a key that is equal for HTTP tools with the same server, certificates and OAuth client."""
    with suppress(httpx2.InvalidURL):
        return origin(httpx2.URL(http.url)), http.networks, http.ca_file, http.cert_file, http.key_file, http.oauth2
    return http.url


async def _probe(connections: Connections, http: Http) -> tuple[bool, str]:
    """Fetch a tool's access token, and open a connection to its service without sending a request."""
    try:
        if tokens := connections.access_tokens(http):
            await tokens.get()
        async with asyncio.timeout(_SECONDS_TO_CONNECT):
            await _connect(connections, http)
    except (NoToken, TlsFileError, EgressDenied, httpcore2.ProxyError) as error:
        return False, excerpt(str(error), http.credentials)
    except (OSError, httpcore2.NetworkError, httpx2.InvalidURL) as error:
        cause = handshake_failure(error, sent=False) or excerpt(str(error), http.credentials) or "It did not answer."
        return False, f"Its service cannot be reached. {cause}"
    if tokens:
        return True, "Its service takes a connection, and the authorization server gives a token."
    return True, "Its service takes a connection."


async def _connect(connections: Connections, http: Http) -> None:
    scheme, host, port = origin(httpx2.URL(http.url))
    trust = connections.tls(http).context(http.url)
    backend = GuardedBackend(EgressPolicy.of(http.url, networks=http.networks), connections.network_backend)
    stream = await backend.connect_tcp(host, port or 0)
    try:
        if scheme == "https":
            stream = await stream.start_tls(trust, host)
            await _await_tls_alert(stream)
    finally:
        await stream.aclose()


async def _await_tls_alert(stream: httpcore2.AsyncNetworkStream) -> None:
    """Wait briefly for a refusal of Pawl's certificate, which under TLS 1.3 follows the handshake."""
    hung_up = OSError("It hung up after the handshake. If it needs a client certificate, check cert_file.")
    with suppress(httpcore2.ReadTimeout):
        try:
            if not await stream.read(1, _SECONDS_TO_OBJECT):
                raise hung_up
        except httpcore2.ReadError as error:
            raise hung_up from error
