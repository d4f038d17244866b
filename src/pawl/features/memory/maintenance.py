"""Deleting remembered items that have expired, and encrypting the rest anew when the vault's key is rotated."""

from functools import partial

from pawl.domain.users import KERNEL
from pawl.features.audit.retention import is_suspended
from pawl.features.knowledge.config import KnowledgeSettings
from pawl.features.memory import queries
from pawl.features.memory.config import MemorySettings
from pawl.features.memory.events import MemoryExpired
from pawl.features.memory.queries import Changes
from pawl.features.memory.store import shared_memory
from pawl.features.memory.values import Contents
from pawl.gateway.masking.vault_keys import Keys
from pawl.runtime.system import System
from pawl.storage.database import Database, Transaction


def sweep(system: System) -> None:
    """Delete what has expired, and what was kept only for a legal hold that has been released."""
    settings = system.workspace.settings
    due = ~queries.alive(system.journal.clock(), settings.of(MemorySettings).memory.expire_after)

    def commit(tenant: str, ids: list[str], transaction: Transaction) -> None:
        changes = Changes(transaction, tenant)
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


def reseal(database: Database, keys: Keys) -> None:
    """Move every item to the current key. One that no key opens is left as it is."""

    def commit(tenant: str, ids: list[str], transaction: Transaction) -> None:
        changes = Changes(transaction, tenant)
        for item in changes.find(queries.among(ids)):
            if (contents := Contents.of(keys, item)).values:
                contents.save(changes, keys, item)

    for tenant, ids in queries.scan_ids(database, queries.under_another_key(keys.current.id)):
        database.write(partial(commit, tenant, ids))
