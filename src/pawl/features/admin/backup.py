"""Backing up the whole database, with every tenant. Only the CLI offers this."""

import os
from datetime import datetime
from functools import partial
from pathlib import Path

import sqlalchemy as sa
import structlog

from pawl.audit.actors import known_tenants
from pawl.audit.keyring import Keyring, Signer
from pawl.audit.sealer import LogDamaged, sealed_tenants
from pawl.domain.errors import Conflict, InvalidRequest, PawlError, Unavailable
from pawl.domain.users import User
from pawl.domain.values import Frozen, new_id, utc_now
from pawl.features.admin.events import BackupMade
from pawl.features.audit import sealing
from pawl.features.knowledge.document_keys import encrypt_old_documents
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.callers import local_user
from pawl.gateway.masking.vault_keys import KeyFile, vault_key_file
from pawl.runtime import signing_key
from pawl.runtime.system import System, state_folder
from pawl.storage.archive import Manifest, open_copy, write_archive
from pawl.storage.database import Database, Transaction
from pawl.workspace.loader import load_settings

log = structlog.get_logger()


class Backup(Frozen):
    """A backup file that has been written."""

    id: str
    path: Path
    bytes: int
    keys: list[str]
    """The names of the secret keys (for signing and for the vault) that the backup file contains unencrypted."""
    recorded: bool = True
    """False if the database refused writes, so that its audit log does not show this backup."""


def back_up(root: Path, path: Path) -> Backup:
    """Back up a workspace, even one whose SQLite file cannot be opened as usual because its disk is full."""
    _check_destination(path)
    try:
        system = System(root)
    except Unavailable:
        state = state_folder(root)
        if load_settings(root).database or not (state / "pawl.db").exists():
            raise
        key_file = vault_key_file(root, state)
        if (signer := Keyring(key_file.stores.signing).load()) is None:
            raise
        with open_copy(state / "pawl.db", path.parent) as copy:
            return _write(copy, signer, key_file, path, new_id("bak"), utc_now(), recorded=False)
    with system:
        return make_backup(system, path)


def make_backup(system: System, path: Path) -> Backup:
    """Write a consistent snapshot of the database to a file, even while a server is running.

    The file includes the signing and vault keys, unless they are stored externally. A database that refuses writes is
    still backed up, as that is when a backup is needed most.
    """
    _check_destination(path)
    backup_id = new_id("bak")
    recorded = _record(system.gateway, backup_id)
    try:
        encrypt_old_documents(system.database, system.gateway.key_file)
    except PawlError as error:
        log.error("the backup holds documents that could not be encrypted", error=str(error))
    signing_key.signer(system.gateway)
    try:
        sealing.seal(system)
    except (LogDamaged, Unavailable) as error:  # a damaged log is evidence, and an outage no reason to go without
        log.error("the backup holds a log that could not be sealed", error=str(error))
    signer, key_file = signing_key.signer(system.gateway), system.gateway.key_file
    return _write(system.database, signer, key_file, path, backup_id, system.journal.clock(), recorded=recorded)


def _check_destination(path: Path) -> None:
    if path.exists():
        message = f"{path} already exists. Choose a new name: a backup never replaces another."
        raise Conflict(message, code="file_exists")
    if not os.access(path.parent, os.W_OK):
        message = f"{path.parent} is not a folder that can be written. Make it, or choose another."
        raise InvalidRequest(message, code="file_unwritable")


def _record(gateway: Gateway, backup_id: str) -> bool:
    def record(caller: User, transaction: Transaction) -> None:
        for tenant in all_tenants(transaction.connection):
            by, actor = caller.seen_from(tenant)
            gateway.journal.append_admin(transaction, tenant, BackupMade(backup=backup_id, by=by), actor)

    try:
        gateway.database.write(partial(record, local_user(gateway)))
    except Unavailable as error:
        log.error("the backup could not be recorded", error=str(error))
        return False
    return True


def _write(
    database: Database, signer: Signer, key_file: KeyFile, path: Path, backup_id: str, now: datetime, *, recorded: bool
) -> Backup:
    key = (signer.identity if signer.store.mounted and not signer.transit_key else signer.kept).model_dump_json()
    with key_file.locked():
        with database.read() as connection:
            vault_keys = key_file.for_backup(connection)
        write_archive(database, path, Manifest(id=backup_id, made_at=now, signing_key=key, vault_keys=vault_keys))
    stores = {"signing": signer.store, "vault": key_file.store}
    in_the_clear = [name for name, store in stores.items() if not (store.mounted or store.transit_key)]
    return Backup(id=backup_id, path=path, bytes=path.stat().st_size, keys=in_the_clear, recorded=recorded)


def all_tenants(connection: sa.Connection) -> list[str]:
    return sorted(known_tenants(connection) | sealed_tenants(connection))
