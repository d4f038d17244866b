"""The key that signs the journal's checkpoints: loading it, making the first, and sharing one in a cluster."""

from pawl.audit.keyring import Keyring, Signer
from pawl.audit.sealer import has_checkpoints
from pawl.domain.errors import PawlError
from pawl.gateway.gateway import Gateway
from pawl.storage import locks
from pawl.storage.cluster_state import SHARE_KEYS, SIGNING_KEY, agree, agreed
from pawl.storage.database import Transaction


def keyring(gateway: Gateway) -> Keyring:
    return Keyring(gateway.key_file.stores.signing)


def signer(gateway: Gateway) -> Signer:
    """Made on first use, but never in place of a lost one: no auditor would know the new key."""
    with gateway.database.read() as connection:
        has_signed = has_checkpoints(connection)
        is_shared = agreed(connection, SIGNING_KEY) is not None
    keys = keyring(gateway)
    if found := keys.load():
        return found
    if is_shared and not keys.store.mounted:
        raise PawlError(f"The signing key {keys.path} is missing. {SHARE_KEYS}", code="key_file_unusable")
    if has_signed or keys.store.mounted:
        raise PawlError(f"The signing key {keys.path} is missing. {keys.store.remedy}", code="key_file_unusable")
    return keys.create()


def agreed_signer(gateway: Gateway, transaction: Transaction) -> Signer:
    """On PostgreSQL. Once any process has used a key, none may go on with another, unless that succeeds it."""
    transaction.lock(locks.SIGNING_KEY)
    ours, theirs = signer(gateway), agreed(transaction.connection, SIGNING_KEY)
    if ours.key != theirs:
        if theirs and theirs not in (each.key for each in ours.endorsements):
            raise PawlError(
                f"{ours.store.path} is not the signing key of this cluster, or is out of date. {SHARE_KEYS}",
                code="key_file_unusable",
            )
        agree(transaction, SIGNING_KEY, ours.key)
    return ours
