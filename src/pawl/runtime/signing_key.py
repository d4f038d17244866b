"""Loading the key that signs the audit log, and checking that a cluster's processes share their keys."""

from functools import partial
from typing import TYPE_CHECKING

from pawl.audit.keyring import Keyring, Signer
from pawl.audit.sealer import has_checkpoints
from pawl.domain.errors import PawlError
from pawl.gateway.gateway import Gateway
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.cluster_state import ISSUER_KEY, SHARE_KEYS, SIGNING_KEY, VAULT_KEY, set_shared_value, shared_value
from pawl.storage.database import Transaction

if TYPE_CHECKING:
    from pawl.net.issuer import Issuer


def keyring(gateway: Gateway) -> Keyring:
    return Keyring(gateway.key_file.stores.signing)


def signer(gateway: Gateway) -> Signer:
    """Return the audit log's signing key, creating it on first use.

    A lost key is never replaced, because no auditor would know the new one.
    """
    with gateway.database.read() as connection:
        has_signed = has_checkpoints(connection)
        is_shared = shared_value(connection, SIGNING_KEY) is not None
    keys = keyring(gateway)
    if found := keys.load():
        return found
    if is_shared and not keys.store.mounted:
        raise PawlError(f"The signing key {keys.path} is missing. {SHARE_KEYS}", code="key_file_unusable")
    if has_signed or keys.store.mounted:
        raise PawlError(f"The signing key {keys.path} is missing. {keys.store.remedy}", code="key_file_unusable")
    return keys.create()


def cluster_signer(gateway: Gateway, transaction: Transaction) -> Signer:
    """Return this process's key for signing the audit log, and record it as the cluster's.

    Raise `PawlError` if the cluster has another key, unless this one replaced it by rotation.
    """
    transaction.lock(locks.SIGNING_KEY)
    ours, theirs = signer(gateway), shared_value(transaction.connection, SIGNING_KEY)
    if ours.key != theirs:
        if theirs and theirs not in (each.key for each in ours.endorsements):
            message = f"{ours.store.path} is not the signing key of this cluster, or is out of date. {SHARE_KEYS}"
            raise PawlError(message, code="key_file_unusable")
        set_shared_value(transaction, SIGNING_KEY, ours.key)
    return ours


def share_keys(system: System) -> None:
    """Record which cryptographic keys the cluster uses, or raise `PawlError` if this process's keys differ."""
    if system.database.is_shared:
        system.database.write(partial(_share, system))


def _share(system: System, transaction: Transaction) -> None:
    transaction.lock(locks.SHARED_KEYS)
    keys = system.gateway.key_file.load(transaction.connection)
    if not shared_value(transaction.connection, VAULT_KEY):
        set_shared_value(transaction, VAULT_KEY, keys.current.id)
    cluster_signer(system.gateway, transaction)
    if system.issuer.settings.url and not system.issuer.settings.key_file:
        _share_issuer_key(system.issuer, transaction)


def _share_issuer_key(issuer: "Issuer", transaction: Transaction) -> None:
    theirs, path = shared_value(transaction.connection, ISSUER_KEY), issuer.own.path
    if theirs is None:
        set_shared_value(transaction, ISSUER_KEY, issuer.published()[0].id)
    elif not (path.exists() and issuer.published()[0].id == theirs):
        raise PawlError(
            f"{path} does not hold the issuer's key of this cluster. {SHARE_KEYS} "
            "If it is gone for good, run `pawl issuer rotate --revoke`."
        )
