"""Values on which the processes of a cluster have to agree, such as which keys they use."""

import sqlalchemy as sa

from pawl.storage import tables
from pawl.storage.database import Transaction

VAULT_KEY, SIGNING_KEY, ISSUER_KEY = "vault key", "signing key", "issuer key"
"""The names under which a cluster records which cryptographic keys it uses. Only ids are stored, never a key."""

SHARE_KEYS = "Every process on one database needs the same key files: mount them, or copy .pawl/keys/ from another."

_VALUE = sa.select(tables.agreed.c.value).where(tables.agreed.c.name == sa.bindparam("name"))


def is_shared(connection: sa.Connection) -> bool:
    """Tell whether a connection is to PostgreSQL, which several Pawl processes can serve at once."""
    return connection.dialect.name == "postgresql"


def shared_value(connection: sa.Connection, name: str) -> str | None:
    """Return the value that the cluster stores under a name. On SQLite it is always None."""
    return connection.scalar(_VALUE, {"name": name}) if is_shared(connection) else None


def set_shared_value(transaction: Transaction, name: str, value: str) -> None:
    transaction.upsert(tables.agreed, {"name": name, "value": value})


def forget_after_restore(transaction: Transaction) -> None:
    """Delete the values that a cluster's processes share, except the ids of the signing key and the vault key.

    The others are wrong after a backup is restored: the key that signs tokens for tools is in no backup, and the last
    verification result is about another log.
    """
    transaction.connection.execute(
        sa.delete(tables.agreed).where(tables.agreed.c.name.not_in((VAULT_KEY, SIGNING_KEY)))
    )
