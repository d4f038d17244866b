"""The background job that delivers the notices in the outbox.

A row is claimed by postponing it for as long as an attempt can take, so that no other process sends it too. It is
removed only after its receiver has accepted it. After a crash in between it is sent again, under the same id.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa
import structlog

from pawl.domain.errors import Unavailable
from pawl.domain.values import stamp
from pawl.features.notifications import queries
from pawl.features.notifications.config import Mail, NotificationSettings, Webhook
from pawl.features.notifications.enqueue import Notice
from pawl.features.notifications.mail import MailSender, mail_notice, recipients
from pawl.features.notifications.queries import DeliveryFailure
from pawl.features.notifications.webhooks import SPACING, WebhookPacer, WebhookSender
from pawl.gateway.gateway import Gateway
from pawl.runtime.background_jobs import repeat
from pawl.runtime.log_context import ids_of
from pawl.runtime.system import System

log = structlog.get_logger()
POLL_SECONDS = 1.0
_MAIL_EXCHANGES = 12
"""An upper bound on the SMTP replies that one mail waits for, each with its own timeout."""
_SLACK = 5.0
"""Seconds added to a send's timeout, during which no other process retries it, so its result can be recorded."""
_UNWANTED = "No webhook of this name asks for it any longer. Put that back in pawl.yaml, then retry."
_CROWDED_OUT = "Notices came faster than the receiver takes them. Narrow the webhook's 'events'."


async def deliver_notices(system: System) -> None:
    """Send the queued notices by webhook and mail."""
    await OutboxWorker(system).serve()


class OutboxWorker:
    """Delivers queued notices, with a task for each receiver so that none delays another."""

    def __init__(self, system: System) -> None:
        self._gateway, self._database, self._clock = system.gateway, system.database, system.journal.clock
        settings = system.workspace.settings.of(NotificationSettings)
        self._webhooks, self._mail = settings.webhooks, settings.mail
        self._senders = {webhook.name: WebhookSender(webhook, system.root) for webhook in self._webhooks}
        self._mailer = MailSender(self._mail, system.root) if self._mail else None
        self._system = system  # for the console's address, which a reload may change
        self._busy: set[str] = set()
        self._pacer = WebhookPacer()

    async def serve(self) -> None:
        """Deliver queued notifications until cancelled. Without webhooks or mail, only clear leftover ones."""
        async with asyncio.TaskGroup() as tasks:
            if self._webhooks or self._mail:
                await repeat(partial(self._start_deliveries, tasks), POLL_SECONDS)
            else:
                await self._start_deliveries(tasks)

    async def _start_deliveries(self, tasks: asyncio.TaskGroup) -> None:
        for name in await self._with_work() - self._busy:
            self._busy.add(name)
            tasks.create_task(self._deliver_all(name))

    async def _with_work(self) -> set[str]:
        try:
            names = await asyncio.to_thread(self._due_names)
            if None in names:
                mailed = self._mail.events if self._mail else ()
                address = partial(queries.address, webhooks=self._webhooks, mailed=mailed)
                while await self._database.write_async(address):
                    pass
                names = await asyncio.to_thread(self._due_names)
        except Unavailable as error:
            log.error("outbox unavailable", error=str(error))
            return set()
        return {name for name in names if name}

    async def _deliver_all(self, name: str) -> None:
        try:
            while row := await asyncio.to_thread(self._next_due, name):
                if (wait := self._seconds_until_free(name)) > 0:  # and choose again, as one may come that is urgent
                    await asyncio.sleep(min(wait, POLL_SECONDS))
                else:
                    await self._deliver(row)
        except Unavailable as error:
            log.error("outbox unavailable", error=str(error))
        except Exception:  # announcing must never take the server down
            log.exception("delivery failed", webhook=name)
        finally:
            self._busy.discard(name)

    async def _deliver(self, row: sa.Row[*tuple[Any, ...]]) -> None:
        write = self._database.write_async
        sender = self._senders.get(row.webhook)
        mailer = self._mailer if row.webhook == queries.MAIL else None
        notice = Notice.model_validate_json(row.body).linked(self._system.settings.console.url)
        if mailer and row.recipient is None:
            names = await asyncio.to_thread(recipients, self._gateway, notice)
            await write(lambda transaction: queries.fan_out(transaction, row.id, names))
        elif mailer:
            await self._attempt(row, mailer.mail, partial(_mail, self._gateway, mailer, row, notice))
        elif sender and sender.webhook.wants(row.tenant, row.type):
            await self._post_in_turn(row, sender, notice)
        else:
            await write(lambda transaction: queries.give_up(transaction, row.id, _UNWANTED))

    async def _post_in_turn(self, row: sa.Row[*tuple[Any, ...]], sender: WebhookSender, notice: Notice) -> None:
        webhook, clock = sender.webhook, self._clock

        async def post() -> DeliveryFailure | None:
            failure = await sender.send(row.id, notice, clock())
            self._pacer.hold(webhook, clock(), failure.wait if failure else None)
            return failure

        self._pacer.hold(webhook, clock())
        await self._attempt(row, webhook, post)
        is_stale = row.created_at <= stamp(clock() - timedelta(seconds=webhook.give_up_after))
        if is_stale and SPACING[webhook.format]:  # or a backlog could grow without end, though no attempt fails
            expire = partial(queries.expire, receiver=webhook, error=_CROWDED_OUT, now=clock())
            await self._database.write_async(expire)

    async def _attempt(
        self,
        row: sa.Row[*tuple[Any, ...]],
        receiver: Webhook | Mail,
        send: Callable[[], Awaitable[DeliveryFailure | None]],
    ) -> None:
        database, clock, is_mail = self._database, self._clock, isinstance(receiver, Mail)
        until = stamp(clock() + timedelta(seconds=receiver.timeout * (_MAIL_EXCHANGES if is_mail else 1) + _SLACK))
        try:
            if not await database.write_async(lambda transaction: queries.move(transaction, row.id, row.due_at, until)):
                return
            if (failure := await send()) is None:
                await database.write_async(lambda transaction: queries.remove(transaction, row.id))
                return
            attempts, ids = row.attempts + 1, await asyncio.to_thread(ids_of, self._database, row.run_id)
            why = None if is_mail else failure.error  # a mail's may name the person
            log.warning("notice not delivered", webhook=row.webhook, notice=row.id, attempts=attempts, error=why, **ids)
            await database.write_async(
                lambda transaction: queries.postpone(transaction, receiver, row.id, attempts, failure, clock())
            )
        except BaseException:  # give the claim back, without keeping a server from stopping
            with suppress(Unavailable):
                database.submit(lambda transaction: queries.move(transaction, row.id, until, row.due_at))
            raise

    def _seconds_until_free(self, name: str) -> float:
        sender = self._senders.get(name)
        return self._pacer.seconds_left(sender.webhook, self._clock()) if sender else 0

    def _due_names(self) -> set[str | None]:
        with self._database.read() as connection:
            return queries.due_receivers(connection, self._clock())

    def _next_due(self, name: str) -> sa.Row[*tuple[Any, ...]] | None:
        with self._database.read() as connection:
            return queries.next_due(connection, name, self._clock())


async def _mail(
    gateway: Gateway, mailer: MailSender, row: sa.Row[*tuple[Any, ...]], notice: Notice
) -> DeliveryFailure | None:
    error = await asyncio.to_thread(mail_notice, gateway, mailer, row, notice)
    return None if error is None else DeliveryFailure(error)
