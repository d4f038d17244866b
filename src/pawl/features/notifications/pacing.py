"""How fast each kind of receiver takes notices."""

from datetime import datetime, timedelta

from pawl.features.notifications.config import Format, Webhook

SPACING: dict[Format, float] = {"pawl": 0, "slack": 1.05, "feishu": 0.65, "dingtalk": 3.4, "wecom": 3.4}
"""Seconds between two notices. Slack takes one a second, Feishu 100 a minute, and DingTalk and WeCom 20 a minute."""


class Pace:
    """When each address may next be sent to. Webhooks with the same address share one bot, and so its limit."""

    def __init__(self) -> None:
        self._free_at: dict[str, datetime] = {}

    def seconds_left(self, webhook: Webhook, now: datetime) -> float:
        return (self._free_at.get(webhook.url.get_secret_value(), now) - now).total_seconds()

    def hold(self, webhook: Webhook, now: datetime, seconds: float | None = None) -> None:
        """Keep the address free for `seconds`, or else for its format's spacing."""
        seconds = max(seconds or 0, SPACING[webhook.format], self.seconds_left(webhook, now))
        self._free_at[webhook.url.get_secret_value()] = now + timedelta(seconds=seconds)
