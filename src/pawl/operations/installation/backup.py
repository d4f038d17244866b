"""Backups, of every tenant at once. They are for the workspace's own shell, and have no route."""

import os
from pathlib import Path

import sqlalchemy as sa
import structlog

from pawl.audit.tree import Damaged
from pawl.domain.admin_events import BackupMade
from pawl.domain.errors import Conflict, InvalidRequest, Unavailable
from pawl.domain.values import Frozen, new_id
from pawl.operations.access.keys import local_user
from pawl.operations.audit import sealing
from pawl.storage import tables
from pawl.storage.archive import Manifest, write_archive
from pawl.storage.database import Transaction
from pawl.system import System

log = structlog.get_logger()


class Backup(Frozen):
    id: str
    path: Path
    bytes: int
    keys: list[str]
    """Those that it holds in the clear."""


def make_backup(system: System, path: Path) -> Backup:
    """One consistent view of the database, with the keys that are not kept outside. A server may work meanwhile."""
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
    except (Damaged, Unavailable) as error:  # a damaged log is evidence, and an outage no reason to go without
        log.error("the backup holds a log that could not be sealed", error=str(error))
    signer, key_file = sealing.signer(system), system.gateway.key_file
    key = (signer.identity if signer.store.mounted and not signer.transit_key else signer.kept).model_dump_json()
    with key_file.locked():
        with system.database.read() as connection:
            vault_keys = key_file.for_backup(connection)
        manifest = Manifest(id=backup_id, made_at=system.journal.clock(), signing_key=key, vault_keys=vault_keys)
        write_archive(system.database, path, manifest)
    stores = {"signing": signer.store, "vault": key_file.store}
    in_the_clear = [name for name, store in stores.items() if not (store.mounted or store.transit_key)]
    return Backup(id=backup_id, path=path, bytes=path.stat().st_size, keys=in_the_clear)


def all_tenants(connection: sa.Connection) -> list[str]:
    return sorted(
        connection.scalars(sa.union(sa.select(tables.users.c.tenant), sa.select(tables.checkpoints.c.tenant)))
    )
