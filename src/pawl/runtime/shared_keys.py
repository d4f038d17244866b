"""The keys that all processes of a cluster must share. The first makes them, and each other has to bring the same."""

from functools import partial

from pawl.domain.errors import PawlError
from pawl.runtime.signing_key import agreed_signer
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.cluster_state import ISSUER_KEY, SHARE_KEYS, VAULT_KEY, agree, agreed
from pawl.storage.database import Transaction


def share_keys(system: System) -> None:
    """Raises `PawlError` if one is missing here, or is another."""
    if system.database.is_shared:
        system.database.write(partial(_share, system))


def _share(system: System, transaction: Transaction) -> None:
    transaction.lock(locks.SHARED_KEYS)
    keys = system.gateway.key_file.load(transaction.connection)
    if not agreed(transaction.connection, VAULT_KEY):
        agree(transaction, VAULT_KEY, keys.current.id)
    agreed_signer(system.gateway, transaction)
    if system.issuer.settings.url and not system.issuer.settings.key_file:
        _share_issuer_key(system, transaction)


def _share_issuer_key(system: System, transaction: Transaction) -> None:
    theirs, path = agreed(transaction.connection, ISSUER_KEY), system.issuer.own.path
    if theirs is None:
        agree(transaction, ISSUER_KEY, system.issuer.published()[0].id)
    elif not (path.exists() and system.issuer.published()[0].id == theirs):
        raise PawlError(
            f"{path} does not hold the issuer's key of this cluster. {SHARE_KEYS} "
            "If it is gone for good, run `pawl issuer rotate --revoke`."
        )
