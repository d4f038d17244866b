"""Reading and writing the outbox, where notices wait until they are delivered."""

import random
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from pawl.domain.values import new_id, stamp
from pawl.features.notifications import tables
from pawl.features.notifications.config import Mail, Webhook
from pawl.storage import locks
from pawl.storage.database import Database, Transaction
from pawl.storage.sql import PageOfRows, PageRequest, Scan, newest_first

MAIL = "(mail)"
"""The value of the outbox's `webhook` column for a notification sent by email. No webhook can have this name."""

_BATCH = 200
_DELAYS = (5, 30, 120, 600, 1800, 3600)
"""The seconds to wait after each successive failure to deliver a notification. The last value repeats."""
_KEPT = timedelta(days=30)
"""How long a notice can still be retried by hand after automatic delivery has been given up."""
_NEEDS_NOBODY = "run.finished"

_outbox = tables.outbox.c


class DeliveryFailure(NamedTuple):
    """The reason why a receiver did not accept a notice."""

    error: str
    wait: float | None = None
    """How many seconds the webhook's receiver asked Pawl to wait before sending again, as with Retry-After."""


def add(transaction: Transaction, tenant: str, about: str, topic: str, body: str, now: datetime) -> None:
    """Queue a notification for immediate delivery. The webhooks and people that get it are chosen later."""
    row = {"id": new_id("msg"), "tenant": tenant, "run_id": about, "type": topic, "body": body}
    schedule = {"attempts": 0, "created_at": stamp(now), "due_at": stamp(now)}
    transaction.connection.execute(sa.insert(tables.outbox), row | schedule)


def due_receivers(connection: sa.Connection, now: datetime) -> set[str | None]:
    """Return the names of the webhooks (or mail) with a notification due. None means that some await a receiver."""
    return set(connection.scalars(sa.select(_outbox.webhook).where(_outbox.due_at <= stamp(now)).distinct()))


def next_due(connection: sa.Connection, receiver: str, now: datetime) -> sa.Row[*tuple[Any, ...]] | None:
    """Return the next notification to send to a receiver: the oldest that is due, but those of finished runs last."""
    due = sa.select(tables.outbox).where(_outbox.webhook == receiver, _outbox.due_at <= stamp(now))
    return connection.execute(due.order_by(_outbox.type == _NEEDS_NOBODY, _outbox.due_at, _outbox.id).limit(1)).first()


def page_of_notices(connection: sa.Connection, tenant: str, page: PageRequest) -> PageOfRows:
    """Read a page of a tenant's undelivered notices."""
    return newest_first(connection, sa.select(tables.outbox).filter_by(tenant=tenant), _outbox.id, page)


def count_notices(connection: sa.Connection, tenant: str) -> tuple[int, int]:
    """Count a tenant's undelivered notices: those that will be tried, and those that have been given up."""
    counts = sa.select(sa.func.count(), sa.func.count(_outbox.due_at)).where(_outbox.tenant == tenant)
    undelivered, due = connection.execute(counts).one()
    return due, undelivered - due


def scan_texts(database: Database, tenant: str) -> Scan:
    """Return a batched scan of the id, body and last delivery error of each of a tenant's queued notifications."""
    return Scan(database, sa.select(_outbox.id, _outbox.body, _outbox.error).filter_by(tenant=tenant), (_outbox.id,))


def address(transaction: Transaction, webhooks: Sequence[Webhook], mailed: Sequence[str] = ()) -> int:
    """Replace a batch of newly queued notifications with a copy for mail and for each webhook that subscribes.

    Returns how many were replaced.
    """
    transaction.lock(locks.OUTBOX)
    connection = transaction.connection
    new = sa.select(tables.outbox).where(_outbox.webhook.is_(None)).order_by(_outbox.id).limit(_BATCH)
    rows = connection.execute(new).mappings().all()
    copies = [
        {**row, "id": new_id("msg"), "webhook": webhook.name}
        for row in rows
        for webhook in webhooks
        if webhook.wants(row["tenant"], row["type"])
    ]
    copies += [{**row, "id": new_id("msg"), "webhook": MAIL} for row in rows if row["type"] in mailed]
    if copies:
        connection.execute(sa.insert(tables.outbox), copies)
    connection.execute(sa.delete(tables.outbox).where(_outbox.id.in_([row["id"] for row in rows])))
    return len(rows)


def fan_out(transaction: Transaction, message_id: str, recipients: Sequence[str]) -> None:
    """Replace a queued email notification with one copy per recipient, unless another process already did."""
    transaction.lock(locks.OUTBOX)
    row = transaction.connection.execute(sa.select(tables.outbox).where(_outbox.id == message_id)).mappings().first()
    if row and recipients:
        copies = [{**row, "id": new_id("msg"), "recipient": name} for name in recipients]
        transaction.connection.execute(sa.insert(tables.outbox), copies)
    remove(transaction, message_id)


def move(transaction: Transaction, message_id: str, due_at: str, to: str) -> bool:
    """Reschedule a queued notification from `due_at` to `to`. Return False if another process changed it first."""
    unmoved = sa.update(tables.outbox).where(_outbox.id == message_id, _outbox.due_at == due_at)
    return bool(transaction.connection.execute(unmoved.values(due_at=to)).rowcount)


def remove(transaction: Transaction, message_id: str) -> None:
    transaction.connection.execute(sa.delete(tables.outbox).where(_outbox.id == message_id))


def remove_all(transaction: Transaction) -> None:
    """Delete every queued notification, so that restoring a backup sends none a second time."""
    transaction.connection.execute(sa.delete(tables.outbox))


def postpone(
    transaction: Transaction,
    receiver: Webhook | Mail,
    message_id: str,
    attempts: int,
    failure: DeliveryFailure,
    now: datetime,
) -> None:
    """Record a failed delivery of a notification, and schedule a retry. Stop retrying the receiver's expired ones."""
    transaction.lock(locks.OUTBOX)
    delay = failure.wait or _DELAYS[min(attempts, len(_DELAYS)) - 1] * random.uniform(1, 1.2)
    due_at, update = stamp(now + timedelta(seconds=delay)), sa.update(tables.outbox)
    failed = {"attempts": attempts, "error": failure.error, "due_at": due_at}
    transaction.connection.execute(update.where(_outbox.id == message_id).values(failed))
    if failure.wait:  # stored, so that the wait outlasts a restart
        transaction.connection.execute(update.where(_to(receiver), _outbox.due_at < due_at).values(due_at=due_at))
    expire(transaction, receiver, failure.error, now)


def expire(transaction: Transaction, receiver: Webhook | Mail, error: str, now: datetime) -> None:
    """Give up a receiver's notices that are older than `give_up_after`, and delete much older ones."""
    transaction.lock(locks.OUTBOX)
    oldest = now - timedelta(seconds=receiver.give_up_after)
    _give_up(transaction, _to(receiver) & (_outbox.created_at <= stamp(oldest)), error)
    transaction.connection.execute(
        sa.delete(tables.outbox).where(_to(receiver), _outbox.created_at <= stamp(oldest - _KEPT))
    )


def renew(transaction: Transaction, tenant: str, message_id: str | None, now: datetime) -> int:
    """Queue one of a tenant's notices again, or all that have failed. Return how many were queued."""
    which = _outbox.error.is_not(None) if message_id is None else _outbox.id == message_id
    which &= _outbox.tenant == tenant
    transaction.lock(locks.OUTBOX)
    fresh = sa.update(tables.outbox).where(which).values(attempts=0, created_at=stamp(now), due_at=stamp(now))
    return transaction.connection.execute(fresh).rowcount


def give_up(transaction: Transaction, message_id: str, error: str) -> None:
    """Stop trying to deliver a notice, and record why."""
    _give_up(transaction, _outbox.id == message_id, error)


def _give_up(transaction: Transaction, which: sa.ColumnElement[bool], error: str) -> None:
    waiting = sa.update(tables.outbox).where(which, _outbox.due_at.is_not(None))
    transaction.connection.execute(waiting.values(due_at=None, error=error))


def _to(receiver: Webhook | Mail) -> sa.ColumnElement[bool]:
    return _outbox.webhook == (MAIL if isinstance(receiver, Mail) else receiver.name)
