"""Signing the journal's Merkle tree heads, copying them to outside storage, and managing the signing key."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sa
import structlog

from pawl.audit import sealer
from pawl.audit.admin_events import admin_stream
from pawl.audit.event_store import EventQuery
from pawl.audit.journal import Journal
from pawl.audit.key_store import write_key_file
from pawl.audit.keyring import Signer
from pawl.audit.sealer import LogDamaged, MerkleTree
from pawl.audit.statements import Checkpoint, Endorsement, to_pem
from pawl.domain.errors import InvalidRequest, NotFound, PawlError, Unavailable
from pawl.domain.events import RunErased
from pawl.domain.users import DEFAULT_TENANT, KERNEL, User
from pawl.domain.values import Frozen, stamp
from pawl.features.audit.config import AuditSettings
from pawl.features.audit.events import SigningKeyRotated
from pawl.features.audit.witnesses import Witnesses, newest_first
from pawl.gateway.gateway import Gateway
from pawl.runtime.signing_key import cluster_signer, keyring, signer
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.workspace.model import WorkspaceError
from pawl.workspace.settings import Settings

log = structlog.get_logger()

_VIEW_ATTEMPTS = 20


class PublicKeys(Frozen):
    first: str
    """The first public key, in PEM. It verifies all of the log's signatures, as each key signs its successor."""
    current: str
    endorsements: tuple[Endorsement, ...]


def witnesses(settings: Settings, root: Path) -> Witnesses:
    return Witnesses(root, settings.of(AuditSettings).audit.witnesses)


def _publish(system: System, checkpoints: list[Checkpoint]) -> None:
    """Copy signed tree heads to the configured folders and URLs. A failure, even of configuration, is only logged.

    The calling code has already recorded its backup, export or new key, and must not fail after that.
    """
    try:
        witnesses(system.settings, system.root).publish(checkpoints)
    except WorkspaceError as error:
        log.warning("no witness was given a checkpoint", error=str(error))


def seal(system: System) -> dict[str, Checkpoint]:
    """Sign each tenant's log up to date, and return the tree heads. A damaged log raises once the rest are signed."""
    latest, failures = _seal_all(system.gateway)
    _publish(system, list(latest.values()))
    if failures:
        raise failures[0]
    return latest


def newest_witnessed(system: System, tenant: str) -> Checkpoint | None:
    """Return the tenant's newest valid signed tree head among the copies kept in folders outside the database."""
    if (found := keyring(system.gateway).load()) is None:
        return None
    for path in newest_first(witnesses(system.settings, system.root).files(tenant)):
        with suppress(InvalidRequest):
            checkpoint = Checkpoint.read(path)
            if not found.trust.why_untrusted(checkpoint, tenant):
                return checkpoint
    return None


@contextmanager
def sealed_view(system: System, tenant: str) -> Iterator[tuple[sa.Connection, Checkpoint]]:
    """Sign a tenant's new events, and yield a database snapshot with its latest signed tree head.

    The head covers every erasure event in the snapshot, or a verifier would take erased payloads for missing ones.
    """
    erasing = EventQuery(tenant, [RunErased.type], unsealed=True)
    for _ in range(_VIEW_ATTEMPTS):
        _seal_tenant(system.gateway, tenant)
        with system.database.read() as connection:
            if (checkpoint := MerkleTree(connection, tenant).latest_checkpoint()) is None:
                raise NotFound(f"The tenant '{tenant}' has no events yet. Check its name.", code="tenant_not_found")
            if not erasing.exists(connection):
                _publish(system, [checkpoint])
                yield connection, checkpoint
                return
    message = "Runs are being erased faster than the log is sealed. Try again when that is done."
    raise Unavailable(message, code="too_busy")


def take_checkpoint(system: System, caller: User) -> Checkpoint:
    system.access.require(caller, "read the audit log")
    with sealed_view(system, caller.tenant) as (_, checkpoint):
        return checkpoint


def public_keys(gateway: Gateway, caller: User) -> PublicKeys:
    gateway.access.require(caller, "read the audit log")
    return _public(signer(gateway))


def rotate_key(system: System, caller: User, output: Path | None = None) -> PublicKeys:
    """Replace the signing key. If it is a mounted file, write the new key to `output` for an operator to mount."""
    system.access.require(caller, "manage the audit log")
    system.access.require_default_admin(
        caller, f"All tenants share the signing key. Ask an admin of the tenant '{DEFAULT_TENANT}'."
    )

    def record(endorsement: Endorsement, transaction: Transaction) -> None:
        connection = transaction.connection
        for tenant in sorted({caller.tenant} | sealer.sealed_tenants(connection) | sealer.unsealed_tenants(connection)):
            by, actor = caller.seen_from(tenant)
            event = SigningKeyRotated(previous=endorsement.key, current=endorsement.successor, by=by)
            system.journal.append_admin(transaction, tenant, event, actor)

    keyring(system.gateway).store.check_output(output)
    current = signer(system.gateway)
    if output:
        successor = current.successor(stamp(system.journal.clock()))
        write_key_file(output, successor.kept.model_dump_json())
        return _public(successor)
    successor = keyring(system.gateway).rotate(
        stamp(system.journal.clock()), lambda endorsement: system.database.write(partial(record, endorsement))
    )
    _publish(system, seal_or_log(system.gateway))
    return _public(successor)


def _public(found: Signer) -> PublicKeys:
    return PublicKeys(first=to_pem(found.first_key), current=to_pem(found.key), endorsements=found.endorsements)


def _seal_tenant(gateway: Gateway, tenant: str) -> None:
    is_shared = gateway.database.is_shared
    current = gateway.database.write(partial(cluster_signer, gateway)) if is_shared else signer(gateway)
    if current.store.mounted and current.endorsements:
        _record_mounting(gateway.journal, tenant, current.endorsements)
    while True:
        with gateway.database.read() as connection:
            batch = sealer.sign_batch(connection, tenant, current, gateway.journal.clock)
        if batch is None:
            return
        if gateway.database.write(partial(sealer.seal_batch, batch=batch)) and len(batch.events) < sealer.BATCH:
            return


def _record_mounting(journal: Journal, tenant: str, endorsements: tuple[Endorsement, ...]) -> None:
    """Add an event for each rotation of a mounted signing key file that the tenant's log does not show yet.

    An operator swaps the file, so Pawl learns of the rotation only when the new key first signs.
    """
    rotations = EventQuery(tenant, [SigningKeyRotated.type])

    def unrecorded(connection: sa.Connection) -> list[Endorsement]:
        last = MerkleTree(connection, tenant).latest_checkpoint()
        since = endorsements[len(last.endorsements) :] if last else ()
        recorded = "".join(entry.payload or "" for entry in rotations.entries(connection)) if since else ""
        return [each for each in since if each.successor not in recorded]

    def record(transaction: Transaction) -> None:
        transaction.lock(locks.STREAM, admin_stream(tenant))
        for each in unrecorded(transaction.connection):
            event = SigningKeyRotated(previous=each.key, current=each.successor, by=KERNEL)
            journal.append_admin(transaction, tenant, event, KERNEL)

    with journal.database.read() as connection:
        has_unrecorded = bool(unrecorded(connection))
    if has_unrecorded:
        journal.database.write(record)


def _seal_all(gateway: Gateway) -> tuple[dict[str, Checkpoint], list[LogDamaged]]:
    with gateway.database.read() as connection:
        waiting, sealed = sealer.unsealed_tenants(connection), sealer.sealed_tenants(connection)
    latest, failures = {}, []
    for tenant in sorted(waiting | sealed, key=str):
        try:
            if tenant in waiting:
                _seal_tenant(gateway, tenant)
            with gateway.database.read() as connection:
                checkpoint = MerkleTree(connection, tenant).latest_checkpoint()
            if checkpoint and (problem := signer(gateway).trust.why_untrusted(checkpoint, tenant)):
                raise LogDamaged(tenant, f"its last checkpoint {problem}")
            if checkpoint:
                latest[tenant] = checkpoint
        except LogDamaged as failure:
            failures.append(failure)
    return latest, failures


def seal_or_log(gateway: Gateway) -> list[Checkpoint]:
    """Add new events to each tenant's Merkle tree, and return the signed tree heads. A failure is only logged."""
    try:
        latest, failures = _seal_all(gateway)
    except (PawlError, OSError) as error:
        log.error("the journal was not sealed", error=str(error))
        return []
    for failure in failures:
        log.error("the journal was not sealed", error=str(failure))
    return list(latest.values())
