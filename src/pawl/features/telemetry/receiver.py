"""One attempt to hand spans to the receiver. As for a webhook, no redirect is followed."""

import asyncio
import ssl
from contextlib import aclosing
from pathlib import Path

import httpx2

from pawl.domain.errors import NotDelivered, PawlError
from pawl.net.tls import Tls, TlsFault
from pawl.net.transport import lasting_failure, transport_for
from pawl.workspace.sections.telemetry import Otlp

_HEADERS = {"Content-Type": "application/x-protobuf", "User-Agent": "Pawl"}
_MAX_ANSWER_BYTES = 16_384
_REMEDIES = {
    **dict.fromkeys((401, 403), "Check the credential in 'headers'."),
    **dict.fromkeys((301, 302, 307, 308, 404, 405, 415), "Point 'url' at its OTLP/HTTP traces, often :4318/v1/traces."),
}


class Rejected(PawlError):
    """The receiver objects to the spans themselves."""

    code = "receiver_rejected"

    def __init__(self, answer: int) -> None:
        super().__init__(f"The receiver answered {answer}. Its own log says why.")
        self.is_too_large = answer == 413


class Receiver:
    def __init__(self, otlp: Otlp, root: Path) -> None:
        self._otlp, self._root = otlp, root

    async def send(self, body: bytes) -> bytes:
        """Returns the beginning of its answer. Neither that nor an exception is quoted: they may repeat a secret."""
        trust = await asyncio.to_thread(self._trust)
        headers = httpx2.Headers({name: value.get_secret_value() for name, value in self._otlp.headers.items()})
        headers.update(_HEADERS)
        try:
            async with asyncio.timeout(self._otlp.timeout), transport_for(trust, self._otlp.network) as transport:
                request = httpx2.Request("POST", self._otlp.url, headers=headers, content=body)
                response = await transport.handle_async_request(request)
                async with aclosing(response), aclosing(response.aiter_bytes(_MAX_ANSWER_BYTES)) as pieces:
                    answer = await anext(pieces, b"")
        except TimeoutError:
            raise NotDelivered(f"The receiver did not answer within {self._otlp.timeout:g}s. Check it.") from None
        except Exception as error:
            if lasting := lasting_failure(error, sent=False):
                raise NotDelivered(f"The receiver could not be reached. {lasting}") from None
            cause = f"The receiver could not be reached ({type(error).__name__})."
            raise NotDelivered(f"{cause} Check that it is up, and that 'url' is its HTTP port, not gRPC's.") from None
        _require_taken(response)
        return answer

    def _trust(self) -> ssl.SSLContext:
        try:
            return Tls(self._root, self._otlp.ca_file, self._otlp.network.ca_file).context(self._otlp.url)
        except TlsFault as fault:
            raise NotDelivered(str(fault)) from None


def _require_taken(response: httpx2.Response) -> None:
    status, wait = response.status_code, response.headers.get("Retry-After", "")
    if status in (400, 413, 422):
        raise Rejected(status)
    if not response.is_success:
        retry_after = float(wait) if wait.isascii() and wait.isdigit() else None
        raise NotDelivered(f"The receiver answered {status}. {_REMEDIES.get(status, 'Check it.')}", retry_after)
    if "html" in response.headers.get("Content-Type", ""):
        raise NotDelivered(f"The receiver answered with a web page. {_REMEDIES[404]}")
