"""One attempt to hand a notice to a webhook's receiver."""

from datetime import datetime
from functools import partial
from pathlib import Path

from pawl.features.notifications.config import Webhook
from pawl.features.notifications.enqueue import Notice
from pawl.features.notifications.queries import Failure
from pawl.features.notifications.webhook_formats import refusal, render, requested_wait
from pawl.net.sender import HttpSender, NoAnswer
from pawl.net.tls import Tls

_MAX_ANSWER_BYTES = 16_384


class Sender:
    def __init__(self, webhook: Webhook, root: Path) -> None:
        self.webhook = webhook
        tls = Tls(root, webhook.ca_file, webhook.network.ca_file)
        self._http = HttpSender.configured(tls, webhook.network, webhook.timeout, _MAX_ANSWER_BYTES)

    async def send(self, message_id: str, notice: Notice, now: datetime) -> Failure | None:
        """Send a notice. Return None if the receiver took it, or else why not."""
        try:
            answer = await self._http.send(partial(render, self.webhook, message_id, notice, now))
        except NoAnswer as failure:
            if_slow, if_down = "Check it, or raise 'timeout'.", "Check that it is up, and the 'url'."
            return Failure(failure.describe("The receiver", if_slow=if_slow, if_down=if_down))
        kind = self.webhook.format
        if (error := refusal(kind, answer.status, answer.body)) is None:
            return None
        return Failure(error, requested_wait(kind, answer))
