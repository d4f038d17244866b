"""Deleting remembered items that have expired, and re-encrypting items when the key is rotated."""

import asyncio
from functools import partial

from pawl.domain.errors import PawlError
from pawl.domain.users import KERNEL
from pawl.features.audit.retention import is_suspended
from pawl.features.knowledge.config import KnowledgeSettings
from pawl.features.memory import queries
from pawl.features.memory.config import MemorySettings
from pawl.features.memory.events import MemoryExpired
from pawl.features.memory.queries import MemoryWriter
from pawl.features.memory.store import shared_memory
from pawl.features.memory.values import ItemValues
from pawl.gateway.masking.vault_keys import VaultKeys
from pawl.runtime.background_jobs import Retry, repeat
from pawl.runtime.system import System
from pawl.storage.database import Database, Transaction

SWEEP_SECONDS = 600.0


async def expire_memories(system: System) -> None:
    """Delete expired items at an interval. Every worker does this, because each has its own index to tidy."""
    retry = Retry("the sweep of memory is postponed", PawlError, SWEEP_SECONDS)
    await repeat(lambda: asyncio.to_thread(sweep, system), SWEEP_SECONDS, retry)


def sweep(system: System) -> None:
    """Delete the remembered items that have expired, or were kept only for a legal hold that has been released."""
    settings = system.workspace.settings
    due = ~queries.alive(system.journal.clock(), settings.of(MemorySettings).memory.expire_after)

    def commit(tenant: str, ids: list[str], transaction: Transaction) -> None:
        changes = MemoryWriter(transaction, tenant)
        found = changes.find(due, queries.among(ids))
        held = changes.held(found)
        changes.drop([item for item in found if not (item.retired and item.id in held)])
        for reason, retired in (("unused", False), ("released", True)):
            if gone := tuple(item.id for item in found if item.retired == retired and item.id not in held):
                system.journal.append_admin(transaction, tenant, MemoryExpired(items=gone, reason=reason), KERNEL)

    for tenant, ids in queries.scan_ids(system.database, due):
        if is_suspended(system.database):
            return
        system.database.write(partial(commit, tenant, ids))
    with system.database.read() as connection:
        has_vectors = bool(queries.vector_lengths(connection))
    if has_vectors:
        shared_memory(system).similarity.tidy(served=settings.of(KnowledgeSettings).qdrant is not None)


def reencrypt_items(database: Database, keys: VaultKeys) -> None:
    """Re-encrypt the masked values of all remembered items with the current key, except undecryptable ones."""

    def commit(tenant: str, ids: list[str], transaction: Transaction) -> None:
        changes = MemoryWriter(transaction, tenant)
        for item in changes.find(queries.among(ids)):
            if (contents := ItemValues.of(keys, item)).values:
                contents.save(changes, keys, item)

    for tenant, ids in queries.scan_ids(database, queries.under_another_key(keys.current.id)):
        database.write(partial(commit, tenant, ids))
