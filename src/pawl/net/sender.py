"""Sending one HTTP request, with a deadline and a limit on the size of the answer.

The request goes straight to a transport, because a client would follow redirects, take proxies from the environment
and log the URL. No error quotes the request or a library's message, since either may hold a credential.
"""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import httpx2

from pawl.domain.errors import NotDelivered, PawlError
from pawl.domain.values import JsonObject
from pawl.net.retry_after import parse_retry_after
from pawl.net.tls import Tls, TlsFileError
from pawl.net.transport import permanent_failure, transport_for
from pawl.workspace.sections.network import Network, Peer


@dataclass(frozen=True)
class HttpAnswer:
    """An HTTP response, with as much of its body as the sender's limit allows."""

    status: int
    headers: httpx2.Headers
    body: bytes
    is_truncated: bool

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def retry_after(self) -> float | None:
        return parse_retry_after(self.headers.get("Retry-After"))

    def json_object(self) -> JsonObject | None:
        """Parse the body. None unless it is one whole JSON object."""
        with suppress(ValueError, RecursionError):
            if not self.is_truncated and isinstance(document := json.loads(self.body), dict):
                return document
        return None


class NoAnswer(Exception):
    """A request could not be sent, or its answer did not arrive in time."""

    def __init__(self, error: Exception, timeout: float) -> None:
        super().__init__(type(error).__name__)
        self.error = error
        """The underlying exception. Its text may hold a credential, so report only its type."""
        self._timeout = timeout

    def describe(self, server: str, *, if_slow: str = "Check it.", if_down: str | None = None) -> str:
        """Return an error message about `server`, advising `if_slow` after a timeout, or else `if_down`."""
        if isinstance(self.error, TimeoutError):
            return f"{server} did not answer within {self._timeout:g}s. {if_slow}"
        if if_down is None or permanent_failure(self.error, sent=False):
            return f"{server} could not be reached. {why_unreachable(self.error)}"
        if isinstance(self.error, TlsFileError):
            return str(self.error)
        return f"{server} could not be reached ({type(self.error).__name__}). {if_down}"


class BatchRejected(PawlError):
    """A collector rejected the content of a batch of log events or spans, so sending it again would not help."""

    code = "receiver_rejected"

    def __init__(self, status: int, advice: str = "") -> None:
        super().__init__(f"The receiver answered {status}. Its own log says why. {advice}".strip())
        self.is_too_large = status == 413


@dataclass(frozen=True)
class HttpSender:
    """Sends requests to one server, each on a connection of its own."""

    connect: Callable[[str], httpx2.AsyncBaseTransport]
    """The function that makes the transport for a URL. It runs in a thread, as it may read certificates."""
    timeout: float
    """Seconds from connecting until the answer has been read."""
    max_bytes: int = 0
    """How much of the answer's body to read. With 0, the body is not waited for."""

    @classmethod
    def configured(cls, tls: Tls, network: Network, timeout: float, max_bytes: int = 0) -> Self:
        """Make a sender for a server named in pawl.yaml. The operator chose its address, so no egress check applies."""
        return cls(lambda url: transport_for(tls.context(url), network), timeout, max_bytes)

    async def send(self, build_request: Callable[[], httpx2.Request]) -> HttpAnswer:
        """Build and send a request, or raise `NoAnswer`. Building it here keeps a malformed URL out of errors."""
        try:
            request = build_request()
            request.headers.setdefault("User-Agent", "Pawl")  # firewalls often refuse a request without one
            request.headers["Accept-Encoding"] = "identity"  # a compressed answer could expand without limit
            transport = await asyncio.to_thread(self.connect, str(request.url))
            async with asyncio.timeout(self.timeout), transport:
                return await self._read(await transport.handle_async_request(request))
        except Exception as error:
            raise NoAnswer(error, self.timeout) from None

    async def post_batch(
        self,
        url: str,
        headers: httpx2.Headers,
        body: bytes,
        *,
        if_wrong_url: str,
        if_rejected: str = "",
        if_down: str | None = None,
    ) -> HttpAnswer:
        """Post a batch to a collector of logs or spans, or raise `BatchRejected` or `NotDelivered`.

        The keyword arguments are remedies for the messages, which never quote the answer: it may repeat a secret.
        """
        try:
            answer = await self.send(partial(httpx2.Request, "POST", url, headers=headers, content=body))
        except NoAnswer as failure:
            raise NotDelivered(failure.describe("The receiver", if_down=if_down)) from None
        if answer.is_success:
            return answer
        if answer.status in (400, 413, 422):
            raise BatchRejected(answer.status, if_rejected)
        if answer.status in (401, 403):
            advice = "Check the credential in 'headers'."
        elif answer.status in (301, 302, 307, 308, 404, 405, 415):
            advice = if_wrong_url
        else:
            advice = "Check it."
        raise NotDelivered(f"The receiver answered {answer.status}. {advice}", answer.retry_after)

    def send_blocking(self, build_request: Callable[[], httpx2.Request]) -> HttpAnswer:
        """Send a request from synchronous code, on a new thread since this one may run an event loop."""
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, self.send(build_request)).result()

    async def _read(self, response: httpx2.Response) -> HttpAnswer:
        body = b""
        async with aclosing(response), aclosing(response.aiter_raw()) as pieces:
            while self.max_bytes and len(body) <= self.max_bytes and (piece := await anext(pieces, None)) is not None:
                body += piece
        return HttpAnswer(response.status_code, response.headers, body[: self.max_bytes], len(body) > self.max_bytes)


def tls_for(peer: Peer, root: Path) -> Tls:
    """Return the TLS settings for a server that pawl.yaml names, such as a SIEM or a key store."""
    return Tls(root, peer.ca_file, peer.network.ca_file, peer.cert_file, peer.key_file)


def why_unreachable(error: Exception) -> str:
    """Explain a failed connection, with a remedy. A library's message is left out: it may hold a secret."""
    if isinstance(error, TlsFileError):
        return str(error)
    return (
        permanent_failure(error, sent=False) or f"The connection failed ({type(error).__name__}). Check that it is up."
    )
