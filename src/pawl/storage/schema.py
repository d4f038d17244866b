"""Opening a database and bringing its tables up to date."""

from pathlib import Path

import sqlalchemy as sa

from pawl.domain.errors import PawlError
from pawl.storage.database import Database, Postgres, Sqlite, Transaction

HEAD = "0014"
"""The newest migration. Knowing it spares each command the import of Alembic."""


def open_database(url: str | None, default: Path) -> Database:
    database = Postgres(_postgres_url(url)) if url else Sqlite(default)
    try:
        with database.read() as connection:
            current = _revision(connection)
        if current != HEAD:
            database.write(_migrate)
    except BaseException:
        database.close()
        raise
    return database


def rewrite_revision(transaction: Transaction) -> None:
    """A write that changes nothing, and that a full disk still refuses. SQLite would skip a plain no-op."""
    for value in ("version_num || '?'", "replace(version_num, '?', '')"):
        transaction.connection.execute(sa.text(f"UPDATE alembic_version SET version_num = {value}"))


def _postgres_url(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise PawlError("'database' in pawl.yaml is not a URL. Write postgresql://user:password@host/name.") from None
    return parsed


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return revision


def _migrate(transaction: Transaction) -> None:
    from alembic import command, config

    transaction.lock("schema")
    current = _revision(transaction.connection)
    if current is not None and current > HEAD:
        raise PawlError(f"The database is at revision {current}, from a newer Pawl or another program. Upgrade Pawl.")
    settings = config.Config(attributes={"connection": transaction.connection})
    settings.set_main_option("script_location", "pawl.storage:migrations")
    command.upgrade(settings, HEAD)
