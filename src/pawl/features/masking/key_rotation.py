"""Rotating the vault's key: making a new one, and encrypting everything again with it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pawl.audit.actors import known_tenants
from pawl.audit.journal import Journal
from pawl.audit.key_store import write_key_file
from pawl.domain.errors import Conflict
from pawl.domain.users import User
from pawl.domain.values import Frozen
from pawl.features.knowledge.document_keys import reencrypt_documents
from pawl.features.memory import jobs as memory_jobs
from pawl.features.totals.recount import recount_in_force
from pawl.gateway.events import VaultKeyRotated
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.callers import local_user
from pawl.gateway.masking import vault
from pawl.gateway.masking.vault_keys import VaultKeys, belongs, new_keys, new_secret
from pawl.runtime import artifacts
from pawl.runtime.system import System
from pawl.storage.cluster_state import VAULT_KEY, set_shared_value
from pawl.storage.database import Transaction
from pawl.storage.locks import exclude_admissions


class Rotation(Frozen):
    """The result of rotating the vault's key."""

    key: str
    resealed: int
    unreadable: int
    """How many masked values no key could decrypt. Their placeholders can never be turned back into real values."""
    unreadable_documents: int = 0
    """How many documents no key could decrypt. No search finds them until they are added again."""
    finished: bool = True
    """Whether the key rotation is complete. If not, mount the new key file and run the command again."""


def rotate_key(system: System, *, lost: bool = False, output: Path | None = None) -> Rotation:
    """Replace the vault's key for every tenant, while a server goes on working. If interrupted, it can be run again."""
    key_file = system.gateway.key_file
    key_file.store.check_output(output)
    with key_file.locked():
        if lost:
            _require_lost(system.gateway)
        if output:
            return _rotate_mounted(system, lost, output)
        before = key_file.create() if lost else system.gateway.vault_keys()
        keys = key_file.save(_with_new_secret(before))
        rotation = _reseal_all(system, keys)
        key_file.save(_without_old_secrets(keys))
    return rotation


def _rotate_mounted(system: System, lost: bool, output: Path) -> Rotation:
    """Do the next step of rotating a vault key that is mounted as a file, and write the key file to mount next.

    The first step adds a new key beside the old. The second re-encrypts everything and drops the old key.
    """
    keys = new_keys() if lost else system.gateway.vault_keys()
    if not lost and len(keys.secrets) == 1:
        keys = _with_new_secret(keys)
        write_key_file(output, system.gateway.key_file.pack(keys))
        return Rotation(key=keys.current.id, resealed=0, unreadable=0, finished=False)
    rotation = _reseal_all(system, keys)  # first, so that there is no file without the old key while it is needed
    write_key_file(output, system.gateway.key_file.pack(_without_old_secrets(keys)))
    return rotation


def _require_lost(gateway: Gateway) -> None:
    key_file = gateway.key_file
    with gateway.database.read() as connection:
        if (keys := key_file.find()) and (not key_file.store.mounted or belongs(connection, keys)):
            message = f"The vault's key is not lost: it is in {key_file.path}. Leave out --lost."
            raise Conflict(message, code="key_not_lost")


def _with_new_secret(keys: VaultKeys) -> VaultKeys:
    return VaultKeys(pepper=keys.pepper, secrets=(new_secret(), *keys.secrets))


def _without_old_secrets(keys: VaultKeys) -> VaultKeys:
    return VaultKeys(pepper=keys.pepper, secrets=keys.secrets[:1])


def _reseal_all(system: System, keys: VaultKeys) -> Rotation:
    caller = local_user(system.gateway)
    system.database.write(partial(_require_everywhere, keys))
    found = resealed = 0
    for rows in vault.scan_outdated(system.database, keys):
        found += len(rows)
        resealed += system.database.write(partial(_reseal, keys, rows))
    artifacts.reseal_all(system.database, keys)
    memory_jobs.reencrypt_items(system.database, keys)
    lost_documents = reencrypt_documents(system.database, keys)
    system.database.write(partial(record_rotation, system.journal, caller, keys))
    recount_in_force(system)  # a lost key takes the totals' meters with it
    return Rotation(
        key=keys.current.id, resealed=resealed, unreadable=found - resealed, unreadable_documents=lost_documents
    )


def _require_everywhere(keys: VaultKeys, transaction: Transaction) -> None:
    """Record the current vault key as required, so that a machine without it waits instead of using an old key."""
    exclude_admissions(transaction)
    set_shared_value(transaction, VAULT_KEY, keys.current.id)


def record_rotation(journal: Journal, caller: User, keys: VaultKeys, transaction: Transaction) -> None:
    """Record in every tenant's audit log that the vault's encryption key has been replaced."""
    set_shared_value(transaction, VAULT_KEY, keys.current.id)
    for tenant in sorted(known_tenants(transaction.connection)):
        by, actor = caller.seen_from(tenant)
        journal.append_admin(transaction, tenant, VaultKeyRotated(current=keys.current.id, by=by), actor)


def _reseal(keys: VaultKeys, rows: Sequence[Any], transaction: Transaction) -> int:
    exclude_admissions(transaction)  # it writes to the rows of many runs, and holds none of their locks
    return vault.reseal(transaction, keys, rows)
