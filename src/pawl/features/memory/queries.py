"""Reading and writing remembered items. The database, not the vector index, decides what exists and whose it is."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from datetime import datetime, timedelta
from typing import Any, TypeAlias

import sqlalchemy as sa

from pawl.audit import erasure
from pawl.audit.erasure import held_targets
from pawl.audit.event_store import EventQuery
from pawl.audit.filters import Subquery
from pawl.audit.run_store import RunQuery
from pawl.domain.classification import Classification, up_to
from pawl.domain.knowledge import Signature
from pawl.domain.values import new_id, stamp
from pawl.features.memory.config import Kind, Sharing
from pawl.features.memory.tables import memories, spaces
from pawl.storage import locks
from pawl.storage.database import Database, Transaction
from pawl.storage.sql import PageRequest, in_batches, newest_first

Condition: TypeAlias = sa.ColumnElement[bool]
"""A SQL condition that selects remembered items. Callers combine them with `&`, `|` and `~`."""

_items = memories.c

SHARED = _items.sharing == "approved"
RETIRED = _items.retired


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryItem:
    """A fact, preference, task or lesson that an agent remembered, without its vector."""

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
    def keyed_text(self) -> str:
        return f"{self.key}: {self.text}" if self.key else self.text

    @property
    def is_shared(self) -> bool:
        return self.sharing == "approved"

    @property
    def is_decided(self) -> bool:
        return self.sharing in ("approved", "rejected")


_SELECT = sa.select(*(_items[field.name] for field in fields(MemoryItem)))


def _of_rows(rows: Iterable[sa.Row[*tuple[Any, ...]]]) -> list[MemoryItem]:
    return [MemoryItem(**row._asdict()) for row in rows]


def find(connection: sa.Connection, *conditions: Condition, limit: int | None = None) -> list[MemoryItem]:
    """Return the remembered items that meet the conditions, newest first."""
    return _of_rows(connection.execute(_SELECT.where(*conditions).order_by(_items.id.desc()).limit(limit)))


def alive(now: datetime, expire_after: float) -> Condition:
    """Build the SQL condition for the memory items that are neither expired nor deleted. Runs see only these."""
    return ~_items.retired & (_items.used_at > stamp(now - timedelta(seconds=expire_after)))


def owned(tenant: str, owner: str) -> Condition:
    return (_items.tenant == tenant) & (_items.owner == owner)


def readable(tenant: str, owner: str, ceiling: Classification) -> Condition:
    """Build the SQL condition for a user's own items and the tenant's shared ones, up to a data classification."""
    return (owned(tenant, owner) | ((_items.tenant == tenant) & SHARED)) & _items.classification.in_(up_to(ceiling))


def lessons(tenant: str, ceiling: Classification) -> Condition:
    """Build the SQL condition for a tenant's lessons (saved advice), shared or not, up to a data classification."""
    return (_items.tenant == tenant) & _items.sharing.is_not(None) & _items.classification.in_(up_to(ceiling))


def matching(**columns: str) -> Condition:
    """Build the SQL condition for the memory items that have these column values."""
    return sa.and_(*(_items[name] == value for name, value in columns.items()))


def among(ids: Collection[str]) -> Condition:
    """Build the SQL condition for the memory items with these ids."""
    return _items.id.in_(ids)


def under_another_key(key_id: str) -> Condition:
    """Build the SQL condition for the items whose values are encrypted under any key but this one."""
    return _items.vault_key != key_id


def replaceable_by(item: MemoryItem) -> Condition:
    """Build the SQL condition for the remembered items that a new one might replace.

    They are the same user's, and of a like kind. A task summary replaces only those of the last 24 hours.
    """
    same = owned(item.tenant, item.owner) & _items.classification.in_(up_to(item.classification))
    if item.kind == "task":
        since = stamp(datetime.fromisoformat(item.created_at) - timedelta(days=1))
        return same & (_items.kind == "task") & (_items.created_at > since)
    return same & _items.kind.in_(("fact", "preference") if item.kind in ("fact", "preference") else (item.kind,))


def count(connection: sa.Connection, which: Condition) -> int:
    """Count the memory items that match a condition."""
    return connection.scalar(sa.select(sa.func.count()).where(which)) or 0


def page_of_items(
    connection: sa.Connection, which: Condition, page: PageRequest
) -> tuple[list[MemoryItem], str | None]:
    """Read a page of the memory items that match a condition."""
    rows, cursor = newest_first(connection, _SELECT.where(which), _items.id, page)
    return _of_rows(rows), cursor


def scan_items(database: Database, tenant: str, *, only_with_values: bool = False) -> Iterator[list[MemoryItem]]:
    """Yield a tenant's remembered items in batches. With `only_with_values`, skip those that have no masked values."""
    query = _SELECT.where(_items.tenant == tenant)
    if only_with_values:
        query = query.where(_items.vault_key.is_not(None))
    return map(_of_rows, in_batches(database, query, _items.id))


def scan_ids(database: Database, which: Condition) -> Iterator[tuple[str, list[str]]]:
    """Yield the ids of the remembered items that match a condition, in batches of (tenant, ids)."""
    for rows in in_batches(database, sa.select(_items.tenant, _items.id).where(which), _items.id):
        for tenant in sorted({row.tenant for row in rows}):
            yield tenant, [row.id for row in rows if row.tenant == tenant]


def encrypted_values(connection: sa.Connection) -> dict[str, bytes | None]:
    """Return the encrypted values behind the placeholders of every tenant's remembered items, by item id."""
    return dict(connection.execute(sa.select(_items.id, _items.sealed)).all())


def writers_of(which: Condition) -> Subquery:
    """Build a subquery of the ids of the runs that saved the remembered items matching a condition."""
    return sa.select(_items.run_id).where(which)


def vectors_in(connection: sa.Connection, space: str, ids: Collection[str]) -> dict[str, bytes]:
    """Return the vectors that one embedding model (`space`) has made for these items, by id."""
    return dict(connection.execute(sa.select(_items.id, _items.vector).filter_by(space=space).where(among(ids))).all())


def spaces_by_item(connection: sa.Connection, tenant: str) -> Sequence[sa.Row[str, str]]:
    """List the id of each of a tenant's items, with the id of the embedding model that made its vector."""
    return connection.execute(sa.select(_items.id, _items.space).filter_by(tenant=tenant)).all()


def vector_lengths(connection: sa.Connection) -> Sequence[sa.Row[str, int]]:
    """List the distinct pairs of tenant and vector size in bytes, for the models that embedded memory items."""
    return connection.execute(sa.select(spaces.c.tenant, sa.func.length(spaces.c.probe)).distinct()).all()


def find_space(connection: sa.Connection, tenant: str, signature: Signature) -> str | None:
    """Return the id under which the tenant has recorded this embedding model, or None if it has not."""
    rows = connection.execute(sa.select(spaces).filter_by(tenant=tenant).order_by(spaces.c.id)).all()
    return next((row.id for row in rows if signature.is_like(Signature(row.model, row.probe))), None)


def runs_that_recalled(connection: sa.Connection, tenant: str, writers: Collection[str]) -> set[str]:
    """Return the ids of the runs that recalled from long-term memory an item saved by one of the `writers` runs."""
    found: set[str] = set()
    for item in find(connection, _items.run_id.in_(writers)):
        recalls = EventQuery(tenant, tool_suffix="recall", since=item.created_at, containing=item.id)
        found |= recalls.streams(connection)
    return found


def held_items(connection: sa.Connection, tenant: str, items: Sequence[MemoryItem]) -> set[str]:
    """Return the ids of the items that a legal hold covers: one on their run, their user or the tenant."""
    holds = held_targets(connection, tenant)
    if not holds:
        return set()
    sources = RunQuery(tenant, among={item.run_id for item in items})
    runs = {run_id for run_id, _, hold in erasure.holds_on(connection, sources) if hold}
    return {i.id for i in items if i.run_id in runs or holds & {("tenant", tenant), ("user", i.user_id)}}


class MemoryWriter:
    """Changes one tenant's remembered items in a transaction, during which no legal hold can be placed or released."""

    def __init__(self, transaction: Transaction, tenant: str) -> None:
        transaction.lock(locks.HOLDS, tenant, shared=True)
        transaction.lock(locks.MEMORY, tenant)
        self.connection, self._tenant = transaction.connection, tenant

    def find(self, *conditions: Condition, limit: int | None = None) -> list[MemoryItem]:
        return find(self.connection, _items.tenant == self._tenant, *conditions, limit=limit)

    def add(self, item: MemoryItem) -> None:
        self.connection.execute(sa.insert(memories), asdict(item))

    def space_for(self, signature: Signature) -> str:
        """Return the id under which the tenant has recorded this embedding model, recording it if it is new."""
        if space := find_space(self.connection, self._tenant, signature):
            return space
        space = new_id("spc")
        row = {"id": space, "tenant": self._tenant, "model": signature.name, "probe": signature.probe}
        self.connection.execute(sa.insert(spaces), row)
        return space

    def update(self, ids: Collection[str], **columns: object) -> None:
        self.connection.execute(sa.update(memories).where(_items.id.in_(ids)).values(**columns))

    def drop(self, items: Sequence[MemoryItem]) -> set[str]:
        """Delete remembered items, and return the ids of those under a legal hold, which stay stored but unusable."""
        if not items:
            return set()
        held = self.held(items)
        self.update(held, retired=True, space=None, vector=None)
        self.connection.execute(sa.delete(memories).where(_items.id.in_({item.id for item in items} - held)))
        return held

    def held(self, items: Sequence[MemoryItem]) -> set[str]:
        return held_items(self.connection, self._tenant, items)
