"""Keeping documents under the vault's current key: when they are written, at a rotation, and after an upgrade."""

from functools import partial

import sqlalchemy as sa

from pawl.audit.purging import purge
from pawl.features.knowledge.queries import Changes
from pawl.features.knowledge.tables import documents, libraries, passages
from pawl.gateway.masking.vault_keys import KeyFile, Keys
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.cluster_state import VAULT_KEY, agree, agreed, is_shared
from pawl.storage.database import Database, Transaction


def change_documents(transaction: Transaction, key_file: KeyFile, tenant: str) -> Changes:
    """Begin changing a tenant's documents. Raises `PawlError` if the vault's key is not at hand."""
    transaction.lock(locks.DOCUMENT_WRITERS, shared=True)
    connection = transaction.connection
    if is_shared(connection) and not agreed(connection, VAULT_KEY):
        transaction.lock(locks.SHARED_KEYS)  # no server has started yet, and the first must not bring another key
        agree(transaction, VAULT_KEY, key_file.load(connection).current.id)
    return Changes(transaction, key_file.load(connection), tenant)


def reencrypt_documents(database: Database, keys: Keys) -> int:
    """Encrypt every document under the current key, one to a commit. Return how many no key decrypts."""

    def reencrypt(tenant: str, document_id: str, transaction: Transaction) -> bool:
        return Changes(transaction, keys, tenant).reencrypt(document_id)

    database.write(lambda transaction: transaction.lock(locks.DOCUMENT_WRITERS))
    others = sa.select(documents.c.tenant, documents.c.id).where(
        documents.c.vault_key.is_distinct_from(keys.current.id)
    )
    with database.read() as connection:
        rows = connection.execute(others).all()
    return sum(not database.write(partial(reencrypt, *row)) for row in rows)


def has_unencrypted_documents(database: Database) -> bool:
    """Whether the database may still hold documents as an earlier release stored them."""
    with database.read() as connection:
        return connection.scalar(sa.select(libraries.c.tenant).where(libraries.c.unencrypted).limit(1)) is not None


def encrypt_old_documents(database: Database, key_file: KeyFile) -> None:
    """Encrypt any documents that an earlier release stored, and rid the database's files of the old copies.

    A schema migration cannot do this, because it runs without keys. If it is cut short, the next call goes on.
    """

    def encrypt(tenant: str, document_id: str, transaction: Transaction) -> None:
        change_documents(transaction, key_file, tenant).reencrypt(document_id)

    if not has_unencrypted_documents(database):
        return
    with database.read() as connection:
        rows = connection.execute(sa.select(documents.c.tenant, documents.c.id).filter_by(vault_key=None)).all()
    for row in rows:
        database.write(partial(encrypt, *row))
    database.drop_old_versions(documents, passages)
    if purge(database):
        database.write(_note_encrypted)


def encrypt_at_startup(system: System) -> None:
    """Finish an upgrade's encryption before any run can search the documents."""
    encrypt_old_documents(system.database, system.gateway.key_file)


def encrypt_restored_documents(copy: Database, keys: Keys) -> None:
    """Encrypt the documents in the temporary copy of an earlier release's backup."""
    reencrypt_documents(copy, keys)
    copy.write(_note_encrypted)


def _note_encrypted(transaction: Transaction) -> None:
    transaction.connection.execute(sa.update(libraries).values(unencrypted=False))
