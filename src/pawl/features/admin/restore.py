"""Restoring a backup.

A restore does not undo what has happened outside: since the backup, an approval may have been used, a key revoked and a
refund paid. So everything that could act on the old state is stopped in the same transaction that restores it. The
replaced database may be in any state, and all of it is kept.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from pawl.audit.actors import actor_for
from pawl.audit.admin_events import AdminEvent, admin_stream
from pawl.audit.event_store import EventQuery
from pawl.audit.events import Restored
from pawl.audit.filters import ALL_TENANTS
from pawl.audit.keyring import Keyring, Signer, identity_in
from pawl.audit.run_store import RunQuery, fence_drivers, highest_epoch
from pawl.audit.sealer import LogDamaged, MerkleTree
from pawl.audit.statements import Checkpoint
from pawl.domain.errors import Conflict, InvalidRequest, PawlError, Unavailable
from pawl.domain.events import ApprovalClosed, RunPaused
from pawl.domain.run import UNFINISHED
from pawl.domain.users import DEFAULT_TENANT, KERNEL, User
from pawl.domain.values import Frozen, new_id
from pawl.features.admin.backup import all_tenants, make_backup
from pawl.features.audit import sealing
from pawl.features.erasure.reapply import RepeatedErasures, repeat_erasures
from pawl.features.knowledge.document_keys import encrypt_restored_documents
from pawl.features.knowledge.queries import has_unencrypted_documents
from pawl.features.masking.key_rotation import record_rotation
from pawl.features.notifications import queries as notices
from pawl.features.policy.service import announce_load
from pawl.features.siem.queries import void_claims
from pawl.features.totals.recount import recount_in_force
from pawl.gateway.events import KeyRevoked
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity import queries as identity_queries
from pawl.gateway.identity.callers import local_user
from pawl.gateway.identity.sessions import end_all_sessions
from pawl.gateway.identity.sign_ins import forget_sign_ins
from pawl.gateway.masking.vault_keys import DamagedKeyFile, KeyFile, VaultKeys
from pawl.gateway.quotas import keeping_use
from pawl.runtime import signing_key
from pawl.runtime.dispatching import DRAIN_SECONDS
from pawl.runtime.editions import last_accepted, last_load, rules_in_force
from pawl.runtime.events import EditionAccepted, SwitchLifted, SwitchSet
from pawl.runtime.lease import folder_lease, is_taken
from pawl.runtime.system import System, state_folder
from pawl.runtime.totals import require_recount
from pawl.runtime.transaction import RunTransaction
from pawl.storage import cluster_state, locks
from pawl.storage.archive import Manifest, open_archive, replace_all
from pawl.storage.database import Database, Transaction
from pawl.storage.files import write_atomically
from pawl.storage.locks import exclude_admissions
from pawl.workspace.loader import load_settings

_HELD = "Restored from a backup. Check what this run did after the backup was made before you resume it."
_STILL_ACCEPTED = "It was accepted in the database that a restore replaced."
_LAPSED = "Pawl was restored from a backup. The call may have been made since; check before asking again."


class Gap(Frozen):
    """The part of a tenant's log that a restore has lost."""

    tenant: str
    restored: int
    lost_through: int
    """How many events the log had before the restore, according to the newest signed tree head found.

    Any later events are lost too, but cannot be counted.
    """


class RestoreReport(Frozen):
    """What a restore did, and what an operator has to look at afterwards."""

    backup: str
    made_at: datetime
    switch: str
    """The id of the kill switch that pauses all runs until an operator lifts it."""
    runs_held: int
    keys_revoked: int
    limits_closed: list[str]
    """The ids of the policy rules that limit a sum across runs, such as refunds per day.

    After a restore those sums are unknown, until an operator enters what was spent since the backup.
    """
    erasures: RepeatedErasures
    gaps: list[Gap]
    signing_key_retired: bool
    """Whether the restored signing key had been replaced after the backup, as a later signed tree head shows."""
    replaced: Path | None
    """The path of the saved copy of the database that the restore overwrote, if there was one."""


def restore(
    root: Path,
    path: Path,
    *,
    replace: bool = False,
    keep_keys: bool = False,
    lost_vault_key: bool = False,
    undo_erasures: bool = False,
    checkpoints: Sequence[Path] = (),
) -> RestoreReport:
    """Replace the database with a backup. `checkpoints` are files of signed tree heads kept off this machine."""
    load_settings(root).require("audit", "keys")
    held_outside = [Checkpoint.read(file) for file in checkpoints]
    with open_archive(path, state_folder(root)) as (archive, manifest):
        trust = identity_in(manifest.signing_key).trust
        for file, checkpoint in zip(checkpoints, held_outside, strict=True):
            if objection := trust.why_untrusted(checkpoint, checkpoint.tenant):
                message = f"The checkpoint {file} is not of this backup's log: it {objection}."
                raise InvalidRequest(message, code="checkpoint_mismatch")
        with prepare_target(root, manifest, replace, lost_vault_key) as (system, replaced):
            key_file = system.gateway.key_file
            instead = (key_file.find() or key_file.create()) if lost_vault_key else None
            if has_unencrypted_documents(archive):  # first, so that the database never holds them in the clear
                encrypt_restored_documents(archive, instead or system.gateway.vault_keys())
            caller = local_user(system.gateway)
            job = _Restore(system, caller, archive, manifest, keep_keys, undo_erasures, held_outside, replaced, instead)
            restoration = system.database.write(job.run)
    with System(root) as system:
        with suppress(PawlError):  # a server counts them when it starts, and until then they are closed
            recount_in_force(system)
        with suppress(PawlError):  # verification tells of damage, and the doctor of a key store
            sealing.seal(system)
    return restoration


@dataclass
class _Restore:
    system: System
    caller: User
    archive: Database
    """The database in the backup file, opened as a temporary copy."""
    manifest: Manifest
    keep_keys: bool
    undo_erasures: bool
    held_outside: list[Checkpoint]
    replaced: Path | None
    vault_keys_instead: VaultKeys | None
    """The vault keys to use in place of the backup's, if those are lost."""

    def run(self, transaction: Transaction) -> RestoreReport:
        connection, gateway = transaction.connection, self.system.gateway
        transaction.exempt_from_eviction()
        transaction.lock(locks.TAILS)
        exclude_admissions(transaction)
        witnessed = (
            tenant
            for folder in sealing.witnesses(self.system.settings, self.system.root).folders
            for tenant in folder.tenants()
        )
        outside = (checkpoint.tenant for checkpoint in self.held_outside)
        with self.archive.read() as source:
            tenants = sorted({*all_tenants(connection), *all_tenants(source), *witnessed, *outside})
        for tenant in tenants:
            transaction.lock(locks.HOLDS, tenant)  # so that nothing is erased between the comparison and the copy
        for tenant in tenants:
            transaction.lock(locks.STREAM, admin_stream(tenant))
            transaction.lock(locks.SEALER, tenant)
        signer = signing_key.signer(self.system.gateway)
        newest = {tenant: self._newest_checkpoint(connection, tenant, signer) for tenant in tenants}
        in_force, accepted = last_load(connection), last_accepted(connection)
        epoch = highest_epoch(connection)

        erasures = self.archive.write(partial(repeat_erasures, self.system, connection, undo=self.undo_erasures))
        with keeping_use(connection), self.archive.read() as source:
            replace_all(source, connection)
        fence_drivers(connection, RunQuery(ALL_TENANTS), by=epoch + 1)
        require_recount(transaction)
        notices.remove_all(transaction)
        end_all_sessions(transaction)
        cluster_state.forget_after_restore(transaction)
        void_claims(transaction)
        self.caller = self.caller.model_copy(update={"actor": actor_for(transaction, DEFAULT_TENANT, self.caller.id)})

        gaps = [self._record(transaction, tenant, newest[tenant], erasures) for tenant in tenants]
        if self.vault_keys_instead:
            record_rotation(self.system.journal, self.caller, self.vault_keys_instead, transaction)
        forget_sign_ins(self.system.journal, transaction, self.caller)
        if accepted and accepted != last_accepted(connection):  # going back on it would take a second person
            kept = EditionAccepted(edition=accepted.edition, role=accepted.role, reason=_STILL_ACCEPTED)
            self.system.journal.append_admin(transaction, DEFAULT_TENANT, kept, KERNEL)
        if in_force:
            announce_load(self.system.journal, transaction, in_force)
        reason = f"Restored from the backup of {self.manifest.made_at:%Y-%m-%d %H:%M} UTC."
        switch = SwitchSet(switch=new_id("sw"), scope="all", mode="pause", reason=reason, by=self.caller.id)
        gateway.administer(transaction, self.caller, switch)
        unfinished = RunQuery(ALL_TENANTS, statuses=UNFINISHED).ids(connection, "oldest")
        for run_id in unfinished:
            self.system.recorder.within(transaction, run_id, _hold)
        return RestoreReport(
            backup=self.manifest.id,
            made_at=self.manifest.made_at,
            switch=switch.switch,
            runs_held=len(unfinished),
            keys_revoked=0 if self.keep_keys else self._revoke_keys(transaction),
            limits_closed=_limits(connection),
            erasures=erasures,
            gaps=[gap for gap in gaps if gap],
            signing_key_retired=any(
                endorsement.key == signer.key
                for found in newest.values()
                if found
                for endorsement in found.endorsements
            ),
            replaced=self.replaced,
        )

    def _newest_checkpoint(self, connection: sa.Connection, tenant: str, signer: Signer) -> Checkpoint | None:
        found = [sealing.newest_witnessed(self.system, tenant), *self.held_outside]
        with suppress(LogDamaged):
            found.append(MerkleTree(connection, tenant).latest_checkpoint())
        ours = [checkpoint for checkpoint in found if checkpoint and not signer.trust.why_untrusted(checkpoint, tenant)]
        return max(ours, key=lambda checkpoint: (checkpoint.time, checkpoint.size), default=None)

    def _record(
        self, transaction: Transaction, tenant: str, newest: Checkpoint | None, erasures: RepeatedErasures
    ) -> Gap | None:
        tree = MerkleTree(transaction.connection, tenant)
        kept = tree.latest_checkpoint()
        size = kept.size if kept else 0
        extended = newest and newest.size <= size and tree.frontier(newest.size).root.hex() == newest.root
        lost = None if extended else newest
        by, actor = self.caller.seen_from(tenant)
        event = Restored(
            backup=self.manifest.id,
            made_at=self.manifest.made_at,
            size=size,
            lost_size=lost.size if lost else None,
            lost_root=lost.root if lost else None,
            erasures_kept=erasures.all_known and not erasures.failed,
            by=by,
        )
        self.system.journal.append_admin(transaction, tenant, event, actor)
        return Gap(tenant=tenant, restored=size, lost_through=lost.size) if lost else None

    def _revoke_keys(self, transaction: Transaction) -> int:
        active = identity_queries.unrevoked_keys(transaction.connection)
        for key_id, tenant in active:
            by, actor = self.caller.seen_from(tenant)
            self.system.journal.append_admin(transaction, tenant, KeyRevoked(key=key_id, by=by), actor)
        return len(active)


def _limits(connection: sa.Connection) -> list[str]:
    with suppress(PawlError):
        return [rule.id for rule in rules_in_force(connection) if rule.total and not rule.total.is_per_run]
    return []


def _hold(tx: RunTransaction) -> None:
    """Pause a run as the system user, so that only an operator can resume it, and void its approvals."""
    tx.append(RunPaused(by="restore", reason=_HELD))
    for call in tx.run.calls_at("approval", "ready"):
        if call.approval and call.approval.status in ("pending", "approved"):
            tx.append(ApprovalClosed(approval=call.approval.id, status="lapsed", reason=_LAPSED))


@contextmanager
def prepare_target(
    root: Path, manifest: Manifest, replace: bool, lost_vault_key: bool
) -> Iterator[tuple[System, Path | None]]:
    """Prepare the workspace for a restore, and yield it with the place where its former database is kept.

    Runs are paused and the backup's keys installed. If the block fails, both are undone.
    """
    kept = _move_if_damaged(root, replace)
    with System(root) as system, ExitStack() as undo:
        with system.database.read() as connection:
            occupied = EventQuery(ALL_TENANTS).exists(connection)
        if occupied and not replace:
            message = f"{system.database.label} is not empty. Add --replace; a backup of it is made first."
            raise Conflict(message, code="database_not_empty")
        keyring = signing_key.keyring(system.gateway)
        _supply_lost_key(keyring, manifest.signing_key)
        vault_keys = _add_vault_keys(system.gateway.key_file, manifest.vault_keys, lost_vault_key)
        if is_taken(system.state, system.database):
            _pause_everything(system.gateway, undo)
        if occupied:
            kept = make_backup(system, system.state / f"{new_id('replaced')}.backup").path
        _adopt_key(keyring, manifest.signing_key, undo)
        if vault_keys:
            undo.callback(system.gateway.key_file.save, system.gateway.vault_keys())
            system.gateway.key_file.save(vault_keys)
        yield system, kept
        undo.pop_all()


def _move_if_damaged(root: Path, replace: bool) -> Path | None:
    try:
        with System(root) as system:
            if system.database.is_whole():
                return None
        problem = f"{system.database.label} is damaged."
    except Unavailable as error:
        if load_settings(root).database:
            raise
        problem = str(error)
    if not replace:
        raise Conflict(f"{problem} To set it aside and restore, add --replace.", code="database_unusable")
    state = state_folder(root)
    kept = state / new_id("damaged")
    with folder_lease(state, "pawl restore"):
        kept.mkdir()
        for file in state.glob("pawl.db*"):
            file.replace(kept / file.name)
    return kept


def _pause_everything(gateway: Gateway, undo: ExitStack) -> None:
    """Pause all runs before a restore, and wait briefly for calls in progress. `undo` lifts the pause on failure."""
    caller = local_user(gateway)

    def commit(event: AdminEvent) -> None:
        def work(transaction: Transaction) -> None:
            exclude_admissions(transaction)
            gateway.administer(transaction, caller, event)

        gateway.database.write(work)

    pause = SwitchSet(switch=new_id("sw"), scope="all", mode="pause", reason="A restore is under way.", by=caller.id)
    commit(pause)
    undo.callback(commit, SwitchLifted(switch=pause.switch, by=caller.id, reason="The restore failed."))
    deadline = time.monotonic() + DRAIN_SECONDS
    while time.monotonic() < deadline:
        with gateway.database.read() as connection:
            if not RunQuery(ALL_TENANTS, working=True).exists(connection):
                return
        time.sleep(0.05)


def _supply_lost_key(keyring: Keyring, signing_key: str) -> None:
    """Install the backup's signing key if the workspace has no usable one.

    If the key is stored externally, raise unless it is the backup's key or one that replaced it by rotation.
    """
    theirs = identity_in(signing_key)
    if keyring.store.mounted or keyring.parse(signing_key) is None:
        if not ((present := keyring.load()) and present.identity.descends_from(theirs)):
            raise Conflict(
                f"The backup's log is signed by the key {theirs.public[:16]}. "
                f"Put the file with that key, or with a later one, at {keyring.path}.",
                code="wrong_key_file",
            )
        return
    with suppress(PawlError):
        if keyring.load():
            return
    if keyring.path.exists():
        keyring.path.replace(keyring.path.with_name(new_id("damaged")))
    keyring.store.write(signing_key)


def _add_vault_keys(key_file: KeyFile, vault_keys: str, lost: bool) -> VaultKeys | None:
    """Return the vault keys to save after the restore: the backup's and the current ones. None means no change."""
    ids, theirs = ((), None) if lost else key_file.from_backup(vault_keys)
    if theirs is None or key_file.store.mounted:
        ours = key_file.find()
        if missing := [each for each in ids if not (ours and each in ours.by_id)]:
            raise Conflict(
                f"The backup's values are sealed under the vault key {missing[0]}. Put the file with that key at "
                f"{key_file.path}. If it is gone for good, so are those values: add --lost-vault-key.",
                code="wrong_key_file",
            )
        return None
    with suppress(DamagedKeyFile):
        if ours := key_file.find():
            return VaultKeys(pepper=theirs.pepper, secrets=tuple(dict.fromkeys(ours.secrets + theirs.secrets)))
    if key_file.path.exists():
        key_file.path.replace(key_file.path.with_name(new_id("damaged")))
    return key_file.save(theirs)


def _adopt_key(keyring: Keyring, signing_key: str, undo: ExitStack) -> None:
    """Install the backup's signing key, unless the current key is the same or replaced it by rotation.

    Such a later key may have signed the log since the backup.
    """
    before = keyring.store.read()
    if not identity_in(before).descends_from(identity_in(signing_key)):
        write_atomically(keyring.path.with_name(new_id("replaced")), [before.encode()])
        keyring.store.write(signing_key)
        undo.callback(keyring.store.write, before)
