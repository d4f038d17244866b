"""Writing and opening backups. A backup is a SQLite file with every table and a manifest."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from pawl.domain.errors import InvalidRequest, Unavailable
from pawl.domain.values import Frozen
from pawl.storage.catalog import CopyOptions, declared_tables
from pawl.storage.database import Database, Sqlite, Transaction
from pawl.storage.files import sync_folder
from pawl.storage.schema import open_database

_manifest = sa.Table("backup_manifest", sa.MetaData(), sa.Column("body", sa.Text, nullable=False))


class Manifest(Frozen):
    """The metadata and keys that a backup stores besides the database's tables."""

    id: str
    made_at: datetime
    signing_key: str
    """The content of the signing key's file, needed to go on signing the audit log."""
    vault_keys: str
    """The content of the vault's key file, needed to decrypt masked values."""


def write_archive(database: Database, path: Path, manifest: Manifest) -> None:
    """Write a backup atomically, as a file that only its owner can read."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".pawl-backup-") as folder:
        partial = Path(folder, "backup")
        partial.touch(mode=0o600)
        with closing(open_database(None, partial)) as copy, database.read() as source:

            def fill(transaction: Transaction) -> None:
                replace_all(source, transaction.connection)
                _manifest.create(transaction.connection)
                transaction.connection.execute(sa.insert(_manifest), {"body": manifest.model_dump_json()})

            copy.write(fill)
        if Path(f"{partial}-wal").exists():  # closing folds the log into the file, unless the disk is full
            message = f"The backup could not be completed. Check that {path.parent} has space."
            raise Unavailable(message, code="backup_failed")
        partial.replace(path)
    sync_folder(path.parent)


@contextmanager
def open_copy(path: Path, scratch: Path) -> Iterator[Database]:
    """Open a copy, made in `scratch`, of a SQLite file that no process has open. Nothing is written beside the file."""
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".pawl-backup-") as folder:
        copy = Path(folder, "copy")
        try:
            with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
                source.execute("PRAGMA locking_mode=EXCLUSIVE")  # keeps the log's index in memory, and not in a file
                source.execute("PRAGMA schema_version")  # raises if the file is locked, where `backup` would wait
                source.backup(target)
        except sqlite3.Error as error:
            message = f"{path} cannot be copied: {error}. Check it, and that {scratch} has space."
            raise Unavailable(message, code="backup_failed") from None
        with closing(open_database(None, copy)) as database:
            yield database


@contextmanager
def open_archive(path: Path, scratch: Path) -> Iterator[tuple[Database, Manifest]]:
    """Open a temporary copy of a backup, migrated to the current schema."""
    with tempfile.TemporaryDirectory(dir=scratch, prefix="restoring_") as folder:
        copy = shutil.copyfile(path, Path(folder, "backup"))
        try:
            with closing(Sqlite(copy)) as unchecked, unchecked.read() as connection:
                whole = unchecked.is_whole()
                manifest = Manifest.model_validate_json(connection.scalar(sa.select(_manifest.c.body)) or "")
        except (Unavailable, ValueError):
            whole = False
        if not whole:
            message = f"{path} is not a whole backup. Use a file that `pawl backup` made."
            raise InvalidRequest(message, code="invalid_backup")
        with closing(open_database(None, copy)) as database:
            yield database, manifest


def replace_all(source: sa.Connection, target: sa.Connection) -> None:
    """Replace the rows of the database `target` with those of `source`, in constant memory.

    Both must have the same schema revision, and `source` must be one consistent snapshot.
    """
    for table in declared_tables():
        options = table.info.get("copy", CopyOptions())
        if not options.skip:
            _copy_table(table, options, source, target)


def _copy_table(table: sa.Table, options: CopyOptions, source: sa.Connection, target: sa.Connection) -> None:
    if not options.keep_existing:
        target.execute(sa.delete(table))
    with source.execute(sa.select(table).execution_options(yield_per=options.rows_at_once)) as rows:
        for batch in rows.mappings().partitions():
            if options.keep_existing:
                [key] = table.primary_key
                target.execute(sa.delete(table).where(key.in_([row[key.name] for row in batch])))
            target.execute(sa.insert(table), [dict(row) for row in batch])
    if target.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        target.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
