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
    """The Merkle root over the `size` events that were verified after the move. An empty log has none."""
    by: str
