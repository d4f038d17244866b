"""One attempt to hand a notice to a receiver.

Requests go straight to a transport. A client would add redirects, proxies from the environment, and the URL in a log.
"""

import asyncio
from contextlib import aclosing
from datetime import datetime
from pathlib import Path

import httpx2

from pawl.features.notifications.enqueue import Notice
from pawl.features.notifications.queries import Failure
from pawl.features.notifications.webhook_formats import refusal, render, requested_wait
from pawl.net.tls import Tls, TlsFault
from pawl.net.transport import lasting_failure, transport_for
from pawl.workspace.sections.webhooks import Webhook

_MAX_ANSWER_BYTES = 16_384


class Sender:
    def __init__(self, webhook: Webhook, root: Path) -> None:
        self.webhook = webhook
        self._root = root

    async def send(self, message_id: str, notice: Notice, now: datetime) -> Failure | None:
        """None if the receiver took it, or else why not. An exception's text may quote the URL, so none is used."""
        network = self.webhook.network
        tls = Tls(self._root, self.webhook.ca_file, network.ca_file)
        try:
            trust = await asyncio.to_thread(tls.context, self.webhook.url.get_secret_value())
        except TlsFault as fault:
            return Failure(str(fault))
        try:
            async with asyncio.timeout(self.webhook.timeout), transport_for(trust, network) as transport:
                request = render(self.webhook, message_id, notice, now)
                request.headers["user-agent"] = "Pawl"  # firewalls often refuse a request without one
                response = await transport.handle_async_request(request)
                kind, status, body = self.webhook.format, response.status_code, await _beginning(response)
                if (error := refusal(kind, status, body)) is None:
                    return None
                return Failure(error, requested_wait(kind, status, response.headers.get("retry-after", ""), body))
        except TimeoutError:
            return Failure(
                f"The receiver did not answer within {self.webhook.timeout:g}s. Check it, or raise 'timeout'."
            )
        except Exception as error:
            if cause := lasting_failure(error, sent=False):
                return Failure(f"The receiver could not be reached. {cause}")
            problem = f"The receiver could not be reached ({type(error).__name__})."
            return Failure(f"{problem} Check that it is up, and the 'url'.")


async def _beginning(response: httpx2.Response) -> bytes:
    body = b""
    async with aclosing(response), aclosing(response.aiter_bytes()) as pieces:
        async for piece in pieces:
            body += piece
            if len(body) > _MAX_ANSWER_BYTES:
                break
    return body
