"""The table of notifications that wait to be delivered."""

from sqlalchemy import Index, Text

from pawl.storage import locks
from pawl.storage.catalog import Key, Row, RunRows, column, table_of


class OutboxRow(Row, table=True):
    """A notice on its way to a webhook. It is queued in the transaction of the event that it announces."""

    __tablename__ = "outbox"
    __table_args__ = (Index("outbox_by_due_at", "due_at"), Index("outbox_by_run", "run_id"))

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    run_id: str = column(Key)
    type: str = column(Key)
    body: str = column(Text)
    webhook: str | None = column(Key)
    """The webhook that the notification goes to, or `(mail)`. None until a server has copied it for each receiver."""
    attempts: int
    created_at: str = column(Key)
    due_at: str | None = column(Key)
    """When delivery is next attempted, or None once Pawl has stopped retrying the notification."""
    error: str | None = column(Text)
    recipient: str | None = column(Key)
    """The user to whom a mail goes. None until the notice has been copied for each recipient."""


outbox = table_of(OutboxRow)

ERASED_NOTICES = RunRows(outbox, locks.OUTBOX)
