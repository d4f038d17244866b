"""Emptying the outbox. Each receiver has a task of its own while it has work, so a slow one delays only itself.

A row is removed only after its receiver has taken it. A crash in between sends it again, under the same id.
"""

import asyncio
from functools import partial
from typing import Any

import sqlalchemy as sa
import structlog

from pawl.domain.errors import Unavailable
from pawl.domain.values import stamp
from pawl.gateway import outbox
from pawl.gateway.notices import Notice
from pawl.gateway.webhook_sender import Sender
from pawl.operations.correlation import ids_of
from pawl.operations.mailing import Postman
from pawl.storage import tables
from pawl.system import System

log = structlog.get_logger()

POLL_SECONDS = 1.0
_UNWANTED = "No webhook of this name asks for it any longer. Put that back in pawl.yaml, then retry."

_outbox = tables.outbox.c


class Courier:
    def __init__(self, system: System) -> None:
        self._system = system
        self._webhooks = system.workspace.settings.webhooks
        self._senders = {webhook.name: Sender(webhook, system.root) for webhook in self._webhooks}
        self._mail = system.workspace.settings.mail
        self._postman = Postman(system, self._mail) if self._mail else None
        self._busy: set[str] = set()

    async def serve(self) -> None:
        """Until cancelled. Without webhooks or mail, it only clears what earlier ones left."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                for name in await self._with_work() - self._busy:
                    self._busy.add(name)
                    tasks.create_task(self._deliver_all(name))
                if not (self._webhooks or self._mail):
                    return
                await asyncio.sleep(POLL_SECONDS)

    async def _with_work(self) -> set[str]:
        try:
            names = await asyncio.to_thread(self._due_names)
            if None in names:
                address = partial(
                    outbox.address, webhooks=self._webhooks, mailed=self._mail.events if self._mail else ()
                )
                while await self._system.database.write_async(address):
                    pass
                names = await asyncio.to_thread(self._due_names)
        except Unavailable as error:
            log.error("outbox unavailable", error=str(error))
            return set()
        return {name for name in names if name}

    async def _deliver_all(self, name: str) -> None:
        try:
            while row := await asyncio.to_thread(self._next_due, name):
                await self._deliver(row)
        except Unavailable as error:
            log.error("outbox unavailable", error=str(error))
        except Exception:  # announcing must never take the server down
            log.exception("delivery failed", webhook=name)
        finally:
            self._busy.discard(name)

    async def _deliver(self, row: sa.Row[*tuple[Any, ...]]) -> None:
        write, clock = self._system.database.write_async, self._system.journal.clock
        sender = self._senders.get(row.webhook)
        notice = Notice.model_validate_json(row.body).linked(self._system.settings.console.url)
        if row.webhook == outbox.MAIL and self._postman:
            await self._postman.deliver(row, notice)
        elif sender is None or not sender.webhook.wants(row.tenant, row.type):
            await write(lambda transaction: outbox.give_up(transaction, _outbox.id == row.id, _UNWANTED))
        elif error := await sender.send(row.id, notice, clock()):
            attempts, ids = row.attempts + 1, await asyncio.to_thread(ids_of, self._system, row.run_id)
            log.warning(
                "notice not delivered", webhook=row.webhook, notice=row.id, attempts=attempts, error=error, **ids
            )
            await write(
                lambda transaction: outbox.postpone(transaction, sender.webhook, row.id, attempts, error, clock())
            )
        else:
            await write(lambda transaction: outbox.remove(transaction, row.id))

    def _due_names(self) -> set[str | None]:
        with self._system.database.read() as connection:
            return set(connection.scalars(sa.select(_outbox.webhook).where(self._is_due()).distinct()))

    def _next_due(self, name: str) -> sa.Row[*tuple[Any, ...]] | None:
        due = sa.select(tables.outbox).where(_outbox.webhook == name, self._is_due())
        with self._system.database.read() as connection:
            return connection.execute(due.order_by(_outbox.due_at, _outbox.id).limit(1)).first()

    def _is_due(self) -> sa.ColumnElement[bool]:
        return _outbox.due_at <= stamp(self._system.journal.clock())
