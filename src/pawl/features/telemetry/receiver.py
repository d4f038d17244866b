"""One attempt to hand spans to an OTLP receiver."""

from functools import partial
from pathlib import Path

import httpx2

from pawl.domain.errors import NotDelivered, PawlError
from pawl.features.telemetry.config import Otlp
from pawl.net.sender import HttpSender, NoAnswer
from pawl.net.tls import Tls

_HEADERS = {"Content-Type": "application/x-protobuf", "User-Agent": "Pawl"}
_MAX_ANSWER_BYTES = 16_384
_WRONG_PLACE = "Point 'url' at its OTLP/HTTP traces, often :4318/v1/traces."
_IF_DOWN = "Check that it is up, and that 'url' is its HTTP port, not gRPC's."


class Rejected(PawlError):
    """The receiver objects to the spans themselves."""

    code = "receiver_rejected"

    def __init__(self, answer: int) -> None:
        super().__init__(f"The receiver answered {answer}. Its own log says why.")
        self.is_too_large = answer == 413


class Receiver:
    def __init__(self, otlp: Otlp, root: Path) -> None:
        self._otlp = otlp
        tls = Tls(root, otlp.ca_file, otlp.network.ca_file)
        self._http = HttpSender.configured(tls, otlp.network, otlp.timeout, _MAX_ANSWER_BYTES)

    async def send(self, body: bytes) -> bytes:
        """Send spans, and return the beginning of the answer. No error quotes the answer: it may repeat a secret."""
        headers = httpx2.Headers({name: value.get_secret_value() for name, value in self._otlp.headers.items()})
        headers.update(_HEADERS)
        try:
            answer = await self._http.send(
                partial(httpx2.Request, "POST", self._otlp.url, headers=headers, content=body)
            )
        except NoAnswer as failure:
            raise NotDelivered(failure.describe("The receiver", if_down=_IF_DOWN)) from None
        if answer.status in (400, 413, 422):
            raise Rejected(answer.status)
        answer.require_success(_WRONG_PLACE)
        if "html" in answer.headers.get("Content-Type", ""):
            raise NotDelivered(f"The receiver answered with a web page. {_WRONG_PLACE}")
        return answer.body
