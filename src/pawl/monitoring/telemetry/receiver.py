"""One attempt to hand spans to the receiver. As for a webhook, no redirect is followed and no proxy is used."""

import asyncio
import ssl
from contextlib import aclosing
from pathlib import Path

import httpx2

from pawl.domain.errors import PawlError
from pawl.workspace.telemetry import Otlp

_HEADERS = {"Content-Type": "application/x-protobuf", "User-Agent": "Pawl"}
_MAX_ANSWER_BYTES = 16_384
_REMEDIES = {
    **dict.fromkeys((401, 403), "Check the credential in 'headers'."),
    **dict.fromkeys((301, 302, 307, 308, 404, 405, 415), "Point 'url' at its OTLP/HTTP traces, often :4318/v1/traces."),
}


class NotDelivered(PawlError):
    """The same spans may be taken later, once the receiver is back or the settings are right."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Rejected(PawlError):
    """The receiver objects to the spans themselves."""

    def __init__(self, answer: int) -> None:
        super().__init__(f"The receiver answered {answer}. Its own log says why.")
        self.is_too_large = answer == 413


class Receiver:
    def __init__(self, otlp: Otlp, root: Path) -> None:
        self._otlp, self._root = otlp, root
        self._trust: ssl.SSLContext | None = None

    async def send(self, body: bytes) -> bytes:
        """Returns the beginning of its answer. Neither that nor an exception is quoted: they may repeat a secret."""
        self._trust = self._trust or await asyncio.to_thread(self._load_trust)
        headers = httpx2.Headers({name: value.get_secret_value() for name, value in self._otlp.headers.items()})
        headers.update(_HEADERS)
        try:
            async with asyncio.timeout(self._otlp.timeout), httpx2.AsyncHTTPTransport(verify=self._trust) as transport:
                request = httpx2.Request("POST", self._otlp.url, headers=headers, content=body)
                response = await transport.handle_async_request(request)
                async with aclosing(response), aclosing(response.aiter_bytes(_MAX_ANSWER_BYTES)) as pieces:
                    answer = await anext(pieces, b"")
        except TimeoutError:
            raise NotDelivered(f"The receiver did not answer within {self._otlp.timeout:g}s. Check it.") from None
        except Exception as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise NotDelivered("The receiver's certificate is not trusted. Put its CA in 'ca_file'.") from None
            cause = f"The receiver could not be reached ({type(error).__name__})."
            raise NotDelivered(f"{cause} Check that it is up, and that 'url' is its HTTP port, not gRPC's.") from None
        _require_taken(response)
        return answer

    def _load_trust(self) -> ssl.SSLContext:
        if not self._otlp.url.lower().startswith("https"):
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            return ssl.create_default_context(cafile=self._root / self._otlp.ca_file if self._otlp.ca_file else None)
        except OSError:
            raise NotDelivered(f"{self._otlp.ca_file} cannot be read. Point 'ca_file' at a PEM file.") from None


def _require_taken(response: httpx2.Response) -> None:
    status, wait = response.status_code, response.headers.get("Retry-After", "")
    if status in (400, 413, 422):
        raise Rejected(status)
    if not response.is_success:
        retry_after = float(wait) if wait.isascii() and wait.isdigit() else None
        raise NotDelivered(f"The receiver answered {status}. {_REMEDIES.get(status, 'Check it.')}", retry_after)
    if "html" in response.headers.get("Content-Type", ""):
        raise NotDelivered(f"The receiver answered with a web page. {_REMEDIES[404]}")
