"""Listing undelivered notices, retrying them, and testing a webhook."""

import asyncio
from datetime import datetime

from pawl.domain.errors import NotFound, suggest
from pawl.domain.users import User
from pawl.domain.values import Frozen, new_id
from pawl.domain.views import Page
from pawl.features.notifications import queries
from pawl.features.notifications.config import NotificationSettings
from pawl.features.notifications.enqueue import Notice
from pawl.features.notifications.webhooks import WebhookSender
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.runtime.system import System


class Undelivered(Frozen):
    """A notice that its receiver has not accepted yet."""

    id: str
    webhook: str | None
    """The webhook that the notification goes to, or `(mail)`. Null until a server has assigned it a receiver."""
    recipient: str | None
    """The user to whom a mail goes."""
    type: str
    run_id: str
    """The id of the run, alert or proposal that the notice is about."""
    attempts: int
    created_at: datetime
    due_at: datetime | None
    """When delivery is next attempted, or null once Pawl has stopped retrying the notification."""
    error: str | None


class Retried(Frozen):
    notices: int
    """How many notices were queued again."""


class Trial(Frozen):
    """The result of sending a test notice to a webhook."""

    webhook: str
    delivered: bool
    error: str | None


def list_undelivered(
    gateway: Gateway, caller: User, *, cursor: str | None = None, limit: int = inputs.DEFAULT_PAGE
) -> Page[Undelivered]:
    gateway.access.require(caller, "read every run")
    with gateway.database.read() as connection:
        rows, more = queries.page_of_notices(connection, caller.tenant, inputs.page(cursor, limit))
    return Page(items=[Undelivered(**row._mapping) for row in rows], next=more)


def retry(gateway: Gateway, caller: User, notice_id: str | None = None) -> Retried:
    """Queue an undelivered notification again, or without `notice_id` all that have failed. Each keeps its id."""
    gateway.access.require(caller, "control every run")
    if notice_id is not None:
        inputs.known_id("notice", notice_id)
    count = gateway.database.write(
        lambda transaction: queries.renew(transaction, caller.tenant, notice_id, gateway.journal.clock())
    )
    if notice_id and not count:
        message = f"There is no undelivered notice {notice_id}. `pawl webhooks` lists them."
        raise NotFound(message, code="notice_not_found")
    return Retried(notices=count)


def send_test(system: System, caller: User, name: str) -> Trial:
    """Send a webhook a test notice from this process, once and without queueing it."""
    system.access.require(caller, "control every run")
    configured = system.workspace.settings.of(NotificationSettings).webhooks
    webhooks = {hook.name: hook for hook in configured if caller.tenant in hook.tenants}
    if name not in webhooks:
        raise NotFound(f"This tenant has no webhook {name[:80]!r}. {suggest(name, webhooks)}", code="webhook_not_found")
    now = system.journal.clock()
    notice = Notice(type="webhook.test", timestamp=now, data={"tenant": caller.tenant, "webhook": name})
    failure = asyncio.run(WebhookSender(webhooks[name], system.root).send(new_id("msg"), notice, now))
    return Trial(webhook=name, delivered=failure is None, error=failure.error if failure else None)
