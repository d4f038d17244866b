"""Remembered items in SQL, which alone says what exists and whose it is."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from pawl.audit import erasure
from pawl.audit.event_store import EventQuery
from pawl.audit.hold_store import held_targets
from pawl.audit.run_store import RunQuery
from pawl.domain.classification import Classification, up_to
from pawl.domain.memory import Kind, Sharing
from pawl.domain.values import stamp
from pawl.features.memory.tables import memories
from pawl.storage import locks
from pawl.storage.database import Transaction

_items = memories.c

SHARED = _items.sharing == "approved"


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """A row of `memories`, less its vector."""

    id: str
    tenant: str
    owner: str
    user_id: str
    kind: Kind
    key: str
    text: str
    vault_key: str | None = None
    sealed: bytes | None = None
    classification: Classification
    tainted: bool
    sharing: Sharing | None
    retired: bool = False
    agent: str
    run_id: str
    call: str
    created_at: str
    used_at: str
    space: str | None = None

    @property
    def is_shared(self) -> bool:
        return self.sharing == "approved"

    @property
    def is_decided(self) -> bool:
        return self.sharing in ("approved", "rejected")


SELECT = sa.select(*(_items[field.name] for field in fields(Item)))


def of_rows(rows: Iterable[sa.Row[*tuple[Any, ...]]]) -> list[Item]:
    return [Item(**row._asdict()) for row in rows]


def find(connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Item]:
    """Newest first."""
    return of_rows(connection.execute(SELECT.where(*conditions).order_by(_items.id.desc()).limit(limit)))


def alive(now: datetime, expire_after: float) -> sa.ColumnElement[bool]:
    """What is not, no run is given, whether or not it has been swept away yet."""
    return ~_items.retired & (_items.used_at > stamp(now - timedelta(seconds=expire_after)))


def owned(tenant: str, owner: str) -> sa.ColumnElement[bool]:
    return (_items.tenant == tenant) & (_items.owner == owner)


def readable(tenant: str, owner: str, ceiling: Classification) -> sa.ColumnElement[bool]:
    return (owned(tenant, owner) | ((_items.tenant == tenant) & SHARED)) & _items.classification.in_(up_to(ceiling))


def runs_that_recalled(connection: sa.Connection, tenant: str, writers: Collection[str]) -> set[str]:
    """Return the runs that have recalled an item which one of these runs wrote."""
    found: set[str] = set()
    for item in find(connection, _items.run_id.in_(writers)):
        recalls = EventQuery(tenant, tool_suffix="recall", since=item.created_at, containing=item.id)
        found |= recalls.streams(connection)
    return found


def held_items(connection: sa.Connection, tenant: str, items: Sequence[Item]) -> set[str]:
    """Return the ids of the items that a legal hold covers: one on their run, their user or the tenant."""
    holds = held_targets(connection, tenant)
    if not holds:
        return set()
    sources = RunQuery(tenant, among={item.run_id for item in items})
    runs = {run_id for run_id, _, hold in erasure.holds_on(connection, sources) if hold}
    return {i.id for i in items if i.run_id in runs or holds & {("tenant", tenant), ("user", i.user_id)}}


class Changes:
    """To one tenant's memory, within a transaction. No legal hold is placed meanwhile."""

    def __init__(self, transaction: Transaction, tenant: str) -> None:
        transaction.lock(locks.HOLDS, tenant, shared=True)
        transaction.lock(locks.MEMORY, tenant)
        self.connection, self._tenant = transaction.connection, tenant

    def find(self, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Item]:
        return find(self.connection, _items.tenant == self._tenant, *conditions, limit=limit)

    def add(self, item: Item) -> None:
        self.connection.execute(sa.insert(memories), asdict(item))

    def update(self, ids: Collection[str], **columns: object) -> None:
        self.connection.execute(sa.update(memories).where(_items.id.in_(ids)).values(**columns))

    def drop(self, items: Sequence[Item]) -> set[str]:
        """Delete them. Returns the ids of those that a legal hold covers, which are retired instead."""
        if not items:
            return set()
        held = self.held(items)
        self.update(held, retired=True, space=None, vector=None)
        self.connection.execute(sa.delete(memories).where(_items.id.in_({item.id for item in items} - held)))
        return held

    def held(self, items: Sequence[Item]) -> set[str]:
        return held_items(self.connection, self._tenant, items)
