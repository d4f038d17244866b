"""Testing the signing key and the vault's key, and moving them to another key store. Only the CLI offers this."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from pawl.audit.key_store import KeyStore, write_key_file
from pawl.audit.keyring import Keyring, generate
from pawl.audit.sealer import MerkleTree, has_checkpoints
from pawl.audit.statements import Checkpoint
from pawl.domain.errors import Conflict, InvalidRequest, PawlError
from pawl.domain.users import DEFAULT_TENANT
from pawl.domain.values import Frozen, stamp
from pawl.features.audit import sealing
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.callers import local_user
from pawl.gateway.masking.vault_keys import KeyFile, VaultKeys, is_in_use, new_keys
from pawl.runtime import signing_key
from pawl.runtime.lease import is_taken
from pawl.runtime.system import System

_IN_PLACE = "It is where pawl.yaml wants it."
_COPY_GONE = "The mounted file holds it, and the copy in .pawl/keys/ is deleted."


class KeyReport(Frozen):
    key: str
    ok: bool
    detail: str


def examine_keys(gateway: Gateway) -> Iterator[KeyReport]:
    """Test that the signing key can sign and that the vault's key can be read, and report on each."""
    yield _report("signing key", lambda: _examine_signing(gateway))
    yield _report("vault", lambda: _examine_vault(gateway))


def move_keys(system: System, folder: Path | None = None) -> Iterator[KeyReport]:
    """Take the next step in moving the signing key and the vault's key to the stores that pawl.yaml names."""
    if is_taken(system.state, system.database):
        message = "A server is running, and would go on looking for the keys where they were. Stop it first."
        raise Conflict(message, code="server_running")
    stores = system.gateway.key_file.stores
    if folder and not (stores.signing.mounted or stores.vault.mounted):
        message = "No key is to be in a mounted file. Give one a 'file' in pawl.yaml, or leave out --output."
        raise InvalidRequest(message, code="conflicting_options")
    yield _report("signing key", lambda: _move_signing(system, folder))
    yield _report("vault", lambda: _move_vault(system.gateway, folder))


def _report(key: str, attempt: Callable[[], str]) -> KeyReport:
    try:
        return KeyReport(key=key, ok=True, detail=attempt())
    except PawlError as error:
        return KeyReport(key=key, ok=False, detail=str(error))


def _examine_signing(gateway: Gateway) -> str:
    signer = signing_key.signer(gateway)
    signer.sign_statement(
        Checkpoint, tenant=DEFAULT_TENANT, size=0, root=bytes(32).hex(), time=stamp(gateway.journal.clock())
    )
    with gateway.database.read() as connection:
        last = MerkleTree(connection, DEFAULT_TENANT).latest_checkpoint()
    if last and (objection := signer.trust.why_untrusted(last, DEFAULT_TENANT)):
        message = f"The last checkpoint {objection}. Check that {signer.store.path} is this log's key."
        raise PawlError(message, code="checkpoint_mismatch")
    return f"It is {signer.key[:16]}, {_whereabouts(signer.store, signer.transit_key)}"


def _examine_vault(gateway: Gateway) -> str:
    keys, key_file = gateway.vault_keys(), gateway.key_file
    unfinished = " A rotation has not finished: run `pawl vault rotate`." if keys.secrets[1:] else ""
    where = _whereabouts(key_file.store, key_file.transit_key_of(key_file.store.read()))
    return f"Its key is {keys.current.id}, {where}{unfinished}"


def _whereabouts(store: KeyStore, transit_key: str | None) -> str:
    if transit_key != store.transit_key:
        raise PawlError(
            f"It is behind the transit key '{transit_key}', unlike in pawl.yaml. Run `pawl key-stores move`."
        )
    if store.mounted and store.home.exists():
        raise PawlError(f"A copy is still in {store.home}. Run `pawl key-stores move`.")
    return f"behind the transit key '{transit_key}'." if transit_key else f"in {store.path}."


def _move_signing(system: System, folder: Path | None) -> str:
    """Take the next step in moving the audit log's signing key to the store that pawl.yaml names, and describe it.

    A move to or from a remote key server (a transit key) replaces the key with a new one.
    """
    keyring = signing_key.keyring(system.gateway)
    store = keyring.store
    if not store.mounted:
        if signing_key.signer(system.gateway).transit_key == store.transit_key:
            return _IN_PLACE
        sealing.rotate_key(system, local_user(system.gateway))
        return f"The old key has endorsed a new one. {_examine_signing(system.gateway)} Auditors need nothing new."
    mounted, at_home = keyring.load(), Keyring(replace(store, mounted=None)).load()
    if mounted and at_home and not mounted.identity.descends_from(at_home.identity):
        message = f"{store.mounted} is not the key in {store.home}, nor its successor. Mount the right file."
        raise Conflict(message, code="wrong_key_file")
    if mounted and mounted.transit_key == store.transit_key:
        return _drop_copy(store)
    output = _output_for(store, folder)
    if (signer := mounted or at_home) is None:
        with system.database.read() as connection:
            if has_checkpoints(connection):
                message = f"{store.mounted} is missing. Mount the key that has signed this log."
                raise PawlError(message, code="key_file_unusable")
        signer = generate(store)
    elif signer.transit_key != store.transit_key:
        signer = signer.successor(stamp(system.journal.clock()))
    return _handed_over(store, output, signer.kept.model_dump_json())


def _move_vault(gateway: Gateway, folder: Path | None) -> str:
    key_file = gateway.key_file
    store = key_file.store
    with key_file.locked():
        keys, transit_key = _opened(key_file, store)
        at_home = _opened(key_file, replace(store, mounted=None))[0] if store.mounted else None
        with gateway.database.read() as connection:
            if not (keys or at_home) and is_in_use(connection):
                message = f"{store.path} is missing. Put there the key that this vault's values are sealed under."
                raise PawlError(message, code="key_file_unusable")
            if keys and at_home:
                only_at_home = at_home.by_id.keys() - keys.by_id.keys()
                if keys.pepper != at_home.pepper or is_in_use(connection, only_at_home):
                    message = f"{store.mounted} lacks the key that is in {store.home}. Mount the right file."
                    raise Conflict(message, code="wrong_key_file")
        if keys and transit_key == store.transit_key:
            return _drop_copy(store)
        if store.mounted:
            return _handed_over(store, _output_for(store, folder), key_file.pack(keys or at_home or new_keys()))
        key_file.save(keys or new_keys())
    exposed = " Earlier backups hold it in the clear, so run `pawl vault rotate`." if keys and not transit_key else ""
    return _examine_vault(gateway) + exposed


def _opened(key_file: KeyFile, store: KeyStore) -> tuple[VaultKeys | None, str | None]:
    """Return the vault keys in a store's file, and the name of the remote (transit) key that encrypts them, if any."""
    try:
        content = store.read()
        return key_file.open(content), key_file.transit_key_of(content)
    except FileNotFoundError:
        return None, None
    except ValueError:
        raise PawlError(f"{store.path} is damaged. {store.remedy}", code="key_file_unusable") from None


def _output_for(store: KeyStore, folder: Path | None) -> Path:
    output = folder / store.path.name if folder else None
    store.check_output(output)
    assert output
    return output


def _handed_over(store: KeyStore, output: Path, content: str) -> str:
    write_key_file(output, content)
    if output.resolve() == store.path.resolve():
        return f"Wrote {output}. Keep a copy of it elsewhere, and run `pawl key-stores move` again."
    return f"Wrote {output}. Mount it at {store.mounted}, delete it here, and run `pawl key-stores move` again."


def _drop_copy(store: KeyStore) -> str:
    if not (store.mounted and store.home.exists()):
        return _IN_PLACE
    store.home.unlink()
    return _COPY_GONE
