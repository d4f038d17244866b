"""Making room for a restore. What is there may be in any state, and none of it is thrown away."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pawl.audit.admin_events import AdminEvent
from pawl.audit.event_store import EventQuery
from pawl.audit.filters import ALL_TENANTS
from pawl.audit.keyring import Keyring, identity_in
from pawl.audit.run_store import RunQuery
from pawl.domain.errors import Conflict, PawlError, Unavailable
from pawl.domain.values import new_id
from pawl.features.admin.backup import make_backup
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.local_users import local_user
from pawl.gateway.masking.vault_keys import DamagedKeyFile, KeyFile, Keys
from pawl.runtime import signing_key
from pawl.runtime.dispatching import DRAIN_SECONDS
from pawl.runtime.events import SwitchLifted, SwitchSet
from pawl.runtime.lease import folder_lease, is_taken
from pawl.runtime.system import System, state_folder
from pawl.storage.archive import Manifest
from pawl.storage.database import Transaction
from pawl.storage.files import write_atomically
from pawl.storage.locks import exclude_admissions
from pawl.workspace.loader import load_settings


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
            raise Conflict(
                f"{system.database.label} is not empty. Add --replace; a backup of it is made first.",
                code="database_not_empty",
            )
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
    """Pause everything, and let the calls in flight finish."""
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
    """Install the backup's signing key if none is here. A mounted or transit key must descend from the backup's."""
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


def _add_vault_keys(key_file: KeyFile, vault_keys: str, lost: bool) -> Keys | None:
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
            return Keys(pepper=theirs.pepper, secrets=tuple(dict.fromkeys(ours.secrets + theirs.secrets)))
    if key_file.path.exists():
        key_file.path.replace(key_file.path.with_name(new_id("damaged")))
    return key_file.save(theirs)


def _adopt_key(keyring: Keyring, signing_key: str, undo: ExitStack) -> None:
    """Use the backup's signing key, unless the current one descends from it and may have signed checkpoints."""
    before = keyring.store.read()
    if not identity_in(before).descends_from(identity_in(signing_key)):
        write_atomically(keyring.path.with_name(new_id("replaced")), [before.encode()])
        keyring.store.write(signing_key)
        undo.callback(keyring.store.write, before)
