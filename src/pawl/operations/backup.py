"""Backups, of every tenant at once. They are for the workspace's own shell, and have no route."""

import os
from pathlib import Path

import sqlalchemy as sa
import structlog

from pawl.audit.tree import Damaged
from pawl.domain.admin_events import BackupMade
from pawl.domain.errors import Conflict, InvalidRequest
from pawl.domain.values import Frozen, new_id
from pawl.operations import sealing
from pawl.operations.keys import local_user
from pawl.storage import tables
from pawl.storage.archive import Manifest, write_archive
from pawl.storage.database import Transaction
from pawl.system import System

log = structlog.get_logger()


class Backup(Frozen):
    id: str
    path: Path
    bytes: int


def make_backup(system: System, path: Path) -> Backup:
    """One consistent view of the database, with its keys. A server may go on working meanwhile."""
    if path.exists():
        raise Conflict(f"{path} already exists. Choose a new name: a backup never replaces another.")
    if not os.access(path.parent, os.W_OK):
        raise InvalidRequest(f"{path.parent} is not a folder that can be written. Make it, or choose another.")
    caller, backup_id = local_user(system), new_id("bak")

    def record(transaction: Transaction) -> None:
        for tenant in all_tenants(transaction.connection):
            by, actor = caller.seen_from(tenant)
            system.journal.append_admin(transaction, tenant, BackupMade(backup=backup_id, by=by), actor)

    system.database.write(record)
    sealing.signer(system)
    try:
        sealing.seal(system)
    except Damaged as damage:  # a damaged log is evidence, and worth a copy all the more
        log.error("the backup holds a log that cannot be sealed", error=str(damage))
    key = sealing.keyring(system).path.read_text()
    with system.gateway.key_file.locked():
        vault_keys = system.gateway.vault_keys().model_dump_json()
        manifest = Manifest(id=backup_id, made_at=system.journal.clock(), signing_key=key, vault_keys=vault_keys)
        write_archive(system.database, path, manifest)
    return Backup(id=backup_id, path=path, bytes=path.stat().st_size)


def all_tenants(connection: sa.Connection) -> list[str]:
    return sorted(
        connection.scalars(sa.union(sa.select(tables.users.c.tenant), sa.select(tables.checkpoints.c.tenant)))
    )
