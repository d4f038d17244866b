"""What befalls remembered items: they expire, and their values are erased and sealed anew along with the vault's."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa
import structlog

from pawl.domain.admin_events import MemoryExpired
from pawl.domain.errors import PawlError
from pawl.domain.users import KERNEL
from pawl.gateway.keys.vault_keys import Keys
from pawl.gateway.memory_values import Contents
from pawl.memory import items
from pawl.memory.items import Changes, Item
from pawl.operations.audit.retention import PASS_SECONDS, is_suspended
from pawl.storage.database import Transaction
from pawl.storage.tables.memory import memories, spaces
from pawl.system import System

log = structlog.get_logger()

_BATCH = 200
_items = memories.c


class Erased(NamedTuple):
    values: int
    items: int
    held: int


async def expire_continuously(system: System) -> None:
    """Until cancelled."""
    while True:
        try:
            await asyncio.to_thread(sweep, system)
        except PawlError as error:
            log.error("the sweep of memory is postponed", error=str(error))
        await asyncio.sleep(PASS_SECONDS)


def sweep(system: System) -> None:
    """Delete what has expired, and what was kept only for a legal hold that has been released."""
    settings = system.workspace.settings
    due = ~items.alive(system.journal.clock(), settings.memory.expire_after)

    def commit(tenant: str, ids: list[str], transaction: Transaction) -> None:
        changes = Changes(transaction, tenant)
        found = changes.find(due, _items.id.in_(ids))
        held = changes.held(found)
        changes.drop([item for item in found if not (item.retired and item.id in held)])
        for reason, retired in (("unused", False), ("released", True)):
            if gone := tuple(item.id for item in found if item.retired == retired and item.id not in held):
                system.journal.append_admin(transaction, tenant, MemoryExpired(items=gone, reason=reason), KERNEL)

    for tenant, ids in _batches(system, due):
        if is_suspended(system):
            return
        system.database.write(partial(commit, tenant, ids))
    with system.database.read() as connection:
        has_vectors = connection.scalar(sa.select(spaces.c.id).limit(1))
    if has_vectors:
        system.memory.similarity.tidy(served=settings.qdrant is not None)


def erase_values(
    system: System, tenant: str, chosen: Callable[[Item, Contents], set[str]], *, dry_run: bool = False
) -> Erased:
    """`chosen` gives the tokens to destroy in an item. It is called within a transaction."""

    def commit(ids: list[str], transaction: Transaction) -> Erased:
        system.gateway.join_admissions(transaction)
        changes = Changes(transaction, tenant)
        keys, found = system.gateway.key_file.load(changes.connection), changes.find(_items.id.in_(ids))
        held, values, touched, spared = changes.held(found), 0, 0, 0
        for item in found:
            if not (tokens := chosen(item, contents := Contents.of(keys, item))):
                continue
            if item.id in held:
                spared += 1
                continue
            values, touched = values + len({contents.values[token].normal for token in tokens}), touched + 1
            if not dry_run:
                contents.without(tokens).save(changes, keys, item)
        return Erased(values, touched, spared)

    sealed = (_items.tenant == tenant) & _items.vault_key.is_not(None)
    done = [system.database.write(partial(commit, ids)) for _, ids in _batches(system, sealed)]
    return Erased(*map(sum, zip((0, 0, 0), *done, strict=True)))


def reseal(system: System, keys: Keys) -> None:
    """Move every item to the current key. One that no key opens is left as it is."""

    def commit(tenant: str, ids: list[str], transaction: Transaction) -> None:
        changes = Changes(transaction, tenant)
        for item in changes.find(_items.id.in_(ids)):
            if (contents := Contents.of(keys, item)).values:
                contents.save(changes, keys, item)

    for tenant, ids in _batches(system, _items.vault_key != keys.current.id):
        system.database.write(partial(commit, tenant, ids))


def _batches(system: System, which: sa.ColumnElement[bool]) -> Iterator[tuple[str, list[str]]]:
    """Ids, each batch of one tenant."""
    query, after = sa.select(_items.tenant, _items.id).where(which).order_by(_items.id).limit(_BATCH), ""
    while True:
        with system.database.read() as connection:
            rows = connection.execute(query.where(_items.id > after)).all()
        if not rows:
            return
        for tenant in sorted({row.tenant for row in rows}):
            yield tenant, [row.id for row in rows if row.tenant == tenant]
        after = rows[-1].id
