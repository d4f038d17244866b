"""The events of backups and of moves to another database."""

from pawl.audit.admin_events import AdminEvent


class BackupMade(AdminEvent):
    type = "backup.made"
    backup: str
    by: str


class DatabaseMoved(AdminEvent):
    """From SQLite to PostgreSQL, with nothing lost. It is the tenant's first event there."""

    type = "database.moved"
    move: str
    size: int
    root: str | None
    """With `size`: the checkpoint that was signed before the move, and verified after it. An empty log has none."""
    by: str
