"""Encrypting documents with the vault's current key: when they are written, at a rotation, and after an upgrade."""

from functools import partial

from pawl.audit.erasure import purge
from pawl.features.knowledge import queries
from pawl.features.knowledge.queries import DocumentWriter
from pawl.gateway.masking.vault_keys import KeyFile, VaultKeys
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.cluster_state import VAULT_KEY, is_shared, set_shared_value, shared_value
from pawl.storage.database import Database, Transaction


def change_documents(transaction: Transaction, key_file: KeyFile, tenant: str) -> DocumentWriter:
    """Return a writer for a tenant's documents. Raises `PawlError` if the key is missing."""
    transaction.lock(locks.DOCUMENT_WRITERS, shared=True)
    connection = transaction.connection
    if is_shared(connection) and not shared_value(connection, VAULT_KEY):
        transaction.lock(locks.SHARED_KEYS)  # no server has started yet, and the first must not bring another key
        set_shared_value(transaction, VAULT_KEY, key_file.load(connection).current.id)
    return DocumentWriter(transaction, key_file.load(connection), tenant)


def reencrypt_documents(database: Database, keys: VaultKeys) -> int:
    """Re-encrypt every document with the current key, one per commit. Return how many could not be decrypted."""

    def reencrypt(tenant: str, document_id: str, transaction: Transaction) -> bool:
        return DocumentWriter(transaction, keys, tenant).reencrypt(document_id)

    database.write(lambda transaction: transaction.lock(locks.DOCUMENT_WRITERS))
    with database.read() as connection:
        rows = queries.not_under_key(connection, keys.current.id)
    return sum(not database.write(partial(reencrypt, *row)) for row in rows)


def encrypt_old_documents(database: Database, key_file: KeyFile) -> None:
    """Encrypt any documents that an earlier release stored, and rid the database's files of the old copies.

    A schema migration cannot do this, because it runs without keys. If it is cut short, the next call goes on.
    """

    def encrypt(tenant: str, document_id: str, transaction: Transaction) -> None:
        change_documents(transaction, key_file, tenant).reencrypt(document_id)

    if not queries.has_unencrypted_documents(database):
        return
    with database.read() as connection:
        rows = queries.unencrypted(connection)
    for row in rows:
        database.write(partial(encrypt, *row))
    queries.drop_old_versions(database)
    if purge(database):
        database.write(queries.mark_all_encrypted)


def encrypt_at_startup(system: System) -> None:
    """Encrypt any documents that an earlier release stored in plain text, before any run can search them."""
    encrypt_old_documents(system.database, system.gateway.key_file)


def encrypt_restored_documents(copy: Database, keys: VaultKeys) -> None:
    """Encrypt the documents in the temporary copy of an earlier release's backup."""
    reencrypt_documents(copy, keys)
    copy.write(queries.mark_all_encrypted)
