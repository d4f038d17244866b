"""Opening a database and bringing its tables up to date."""

from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa

from pawl.domain.errors import Conflict, PawlError, Unavailable
from pawl.storage import locks
from pawl.storage.database import Database, Postgres, Sqlite, Transaction
from pawl.storage.move_record import MovedAway, find_move
from pawl.storage.postgres import parse_url

REVISIONS = ("0016", "0020", "0021")
"""Every migration, oldest first. Listing them here spares each command the import of Alembic."""
HEAD = REVISIONS[-1]

IsServed = Callable[[Database], bool]


def open_database(url: str | None, default: Path, is_served: IsServed = lambda _: False) -> Database:
    """Connect to the database at `url`, or else the SQLite file `default`, and migrate it."""
    database = connect(url, default)
    try:
        upgrade(database, is_served)
    except BaseException:
        database.close()
        raise
    return database


def connect(url: str | None, default: Path) -> Database:
    """Connect to the database without checking or migrating its tables."""
    if not url:
        return Sqlite(default)
    try:
        parsed = parse_url(url)
    except ValueError:
        message = "'database' in pawl.yaml is not a URL. Write postgresql://user:password@host/name."
        raise PawlError(message, code="invalid_url") from None
    return Postgres(parsed)


def upgrade(database: Database, is_served: IsServed = lambda _: False) -> str | None:
    """Migrate to the newest schema in one transaction, and return the revision found before."""
    with database.read() as connection:
        if isinstance(database, Sqlite) and (move := find_move(connection)):
            raise MovedAway(move)
        if (found := revision(connection)) == HEAD:
            return found
    return database.write(lambda transaction: _migrate(transaction, lambda: is_served(database)))


def revision(connection: sa.Connection) -> str | None:
    """Return the database's schema revision, or None if it has no tables of Pawl's."""
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return found


def rewrite_revision(transaction: Transaction) -> None:
    """Check that the database accepts writes and has this version's schema, by rewriting its schema revision.

    The value is changed and changed back, because SQLite would skip a plain no-op even on a full disk.
    """
    for value in ("version_num || '?'", "replace(version_num, '?', '')"):
        transaction.connection.execute(sa.text(f"UPDATE alembic_version SET version_num = {value}"))
    if transaction.connection.scalar(sa.text("SELECT version_num FROM alembic_version")) != HEAD:
        raise Unavailable("Another version of Pawl has changed the database's tables. Stop this process.")


def _migrate(transaction: Transaction, is_served: Callable[[], bool]) -> str | None:
    from alembic import command, config

    transaction.lock(locks.SCHEMA)
    found = revision(transaction.connection)
    if found == HEAD:
        return found
    if found is None and (others := sa.inspect(transaction.connection).get_table_names()):
        message = f"The database holds another program's tables, such as '{min(others)}'. Give Pawl an empty one."
        raise Conflict(message, code="database_not_empty")
    if found is not None and found not in REVISIONS:
        message = f"The database is at revision {found}, from a newer Pawl or another program. Upgrade Pawl."
        raise PawlError(message, code="database_unusable")
    if found is not None and is_served():
        raise Conflict(
            f"This Pawl needs the database at revision {HEAD}, and an older one is serving it at {found}. "
            "Stop its servers and workers, and run `pawl migrate`. Until then, use that version's commands.",
            code="server_running",
        )
    settings = config.Config(attributes={"connection": transaction.connection})
    settings.set_main_option("script_location", "pawl.storage:migrations")
    command.upgrade(settings, HEAD)
    return found
