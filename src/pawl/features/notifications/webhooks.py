"""Sending notices to webhooks, in the format and at the rate that each kind of receiver needs."""

import base64
import hmac
import json
import re
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import httpx2

from pawl.domain.values import Json, JsonObject
from pawl.features.notifications.config import Format, Webhook, signing_key
from pawl.features.notifications.enqueue import Notice
from pawl.features.notifications.queries import DeliveryFailure
from pawl.net.sender import HttpAnswer, HttpSender, NoAnswer
from pawl.net.tls import Tls

_MAX_ANSWER_BYTES = 16_384
SPACING: dict[Format, float] = {"pawl": 0, "slack": 1.05, "feishu": 0.65, "dingtalk": 3.4, "wecom": 3.4}
"""The least seconds between notices. Slack allows one a second, Feishu 100 a minute, the others 20 a minute."""
HEADLINES = {
    "approval.waiting": "A call is waiting for approval",
    "approval.revised": "A call was revised and needs approval again",
    "approval.escalated": "An approval was escalated",
    "approval.reminder": "A call is still waiting for approval",
    "question.asked": "An agent has a question",
    "call.in_doubt": "A call is in doubt and needs an operator",
    "run.finished": "A run has finished",
    "alert.raised": "An agent is not behaving as it did",
    "alert.updated": "An alert has become more serious",
    "proposal.waiting": "A change to the workspace is waiting for a second person",
    "webhook.test": "This is a test",
}
_VERDICT_FIELDS: dict[Format, str] = {"feishu": "code", "dingtalk": "errcode", "wecom": "errcode"}
_TOO_FAST: dict[tuple[Format, int | None], float] = {
    ("dingtalk", 130101): 600,
    ("dingtalk", 410100): 600,
    ("wecom", 45009): 60,
    ("feishu", 9499): 60,
    ("feishu", 11232): 60,
}
"""Each chat service's error codes for an exceeded rate limit, with the seconds to wait before sending again."""
_WAIT_AFTER_429, _SHORTEST_WAIT, _LONGEST_WAIT = 30.0, 1.0, 86400.0
_NOT_INERT = re.compile(r"[^A-Za-z0-9_.:,;% -]")


class WebhookSender:
    """Sends notices to one webhook."""

    def __init__(self, webhook: Webhook, root: Path) -> None:
        self.webhook = webhook
        tls = Tls(root, webhook.ca_file, webhook.network.ca_file)
        self._http = HttpSender.configured(tls, webhook.network, webhook.timeout, _MAX_ANSWER_BYTES)

    async def send(self, message_id: str, notice: Notice, now: datetime) -> DeliveryFailure | None:
        """Send a notice. Return None if the receiver accepted it, or else why not."""
        try:
            answer = await self._http.send(partial(render, self.webhook, message_id, notice, now))
        except NoAnswer as failure:
            if_slow, if_down = "Check it, or raise 'timeout'.", "Check that it is up, and the 'url'."
            return DeliveryFailure(failure.describe("The receiver", if_slow=if_slow, if_down=if_down))
        kind = self.webhook.format
        if (error := refusal(kind, answer.status, answer.body)) is None:
            return None
        return DeliveryFailure(error, requested_wait(kind, answer))


class WebhookPacer:
    """Tracks when each webhook URL may next be posted to. Webhooks with the same URL share one rate limit."""

    def __init__(self) -> None:
        self._free_at: dict[str, datetime] = {}

    def seconds_left(self, webhook: Webhook, now: datetime) -> float:
        return (self._free_at.get(webhook.url.get_secret_value(), now) - now).total_seconds()

    def hold(self, webhook: Webhook, now: datetime, seconds: float | None = None) -> None:
        """Delay the next post to a webhook's URL by `seconds`, or by its chat service's minimum interval if longer."""
        seconds = max(seconds or 0, SPACING[webhook.format], self.seconds_left(webhook, now))
        self._free_at[webhook.url.get_secret_value()] = now + timedelta(seconds=seconds)


def render(webhook: Webhook, message_id: str, notice: Notice, now: datetime) -> httpx2.Request:
    """Build the HTTP request for a notice. It is signed for `now`, because receivers refuse old signatures."""
    url = httpx2.URL(webhook.url.get_secret_value())
    secret = webhook.secret.get_secret_value() if webhook.secret else ""
    seconds, text = int(now.timestamp()), plain_text(notice)
    body: JsonObject
    match webhook.format:
        case "pawl":
            content = notice.model_dump_json()
            headers = {
                "content-type": "application/json",
                "webhook-id": message_id,
                "webhook-timestamp": str(seconds),
                "webhook-signature": "v1," + _sign(signing_key(secret), f"{message_id}.{seconds}.{content}"),
            }
            return httpx2.Request("POST", url, headers=headers, content=content)
        case "slack":
            block = {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
            body = {"text": text, "mrkdwn": False, "unfurl_links": False, "blocks": [block]}
        case "feishu":
            body = {"msg_type": "text", "content": {"text": text}}
            if secret:  # Feishu signs an empty message, with the time as part of the key
                body |= {"timestamp": str(seconds), "sign": _sign(f"{seconds}\n{secret}".encode(), "")}
        case "dingtalk" | "wecom":
            body = {"msgtype": "text", "text": {"content": text}}
            if secret:  # only DingTalk has one
                millis = seconds * 1000
                signature = _sign(secret.encode(), f"{millis}\n{secret}")
                url = url.copy_merge_params({"timestamp": millis, "sign": signature})
    return httpx2.Request("POST", url, json=body)


def plain_text(notice: Notice) -> str:
    """Format a notice for a chat service, without characters that start mentions or markup."""
    shown = {name: value for name, value in notice.data.items() if value and name != "moves"}  # the summary has those
    link = [shown.pop("link")] if "link" in shown else []  # made of the console's address and an id
    lines = [*(f"{name.replace('_', ' ')}: {_inert(value)}" for name, value in shown.items()), *link]
    return "\n".join([f"Pawl: {HEADLINES[notice.type]}", *lines])


def refusal(kind: Format, status: int, body: bytes) -> str | None:
    """Return why a receiver refused a notice, or None. The reply's text is omitted, as it may quote the secret URL."""
    if 300 <= status < 400:
        return f"The receiver answered {status}, and redirects are not followed. Set 'url' to the final address."
    if not 200 <= status < 300:
        return f"The receiver answered {status}. Check its log, and the webhook's 'url' and 'secret'."
    if kind not in _VERDICT_FIELDS:
        return None
    if (code := _code(kind, body)) is None:
        return f"The answer is not one that {kind} gives. Check the webhook's 'url' and 'format'."
    return f"The receiver refused it with code {code}. Look that up in the manual of {kind}." if code else None


def requested_wait(kind: Format, answer: HttpAnswer) -> float | None:
    """Return how many seconds a receiver that refused a notice wants to be left alone, if it says so."""
    seconds = answer.retry_after
    if seconds is None:
        seconds = _TOO_FAST.get((kind, _code(kind, answer.body)), _WAIT_AFTER_429 if answer.status == 429 else None)
    return None if seconds is None else min(max(seconds, _SHORTEST_WAIT), _LONGEST_WAIT)


def _code(kind: Format, body: bytes) -> int | None:
    try:
        return int(json.loads(body)[_VERDICT_FIELDS[kind]])
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        return None


def _inert(value: Json) -> str:
    return _NOT_INERT.sub("?", ", ".join(value) if isinstance(value, list) else str(value))


def _sign(key: bytes, message: str) -> str:
    return base64.b64encode(hmac.digest(key, message.encode(), "sha256")).decode()
