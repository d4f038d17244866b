"""The events of backups and of moves to another database."""

from pawl.audit.admin_events import AdminEvent


class BackupMade(AdminEvent):
    """A backup of the whole database was made."""

    type = "backup.made"
    backup: str
    by: str


class DatabaseMoved(AdminEvent):
    """The database was moved from SQLite to PostgreSQL. This is the tenant's first event there."""

    type = "database.moved"
    move: str
    size: int
    root: str | None
    """The Merkle root hash of the `size` audit events verified after the move to PostgreSQL. Null for an empty log."""
    by: str
