"""The administrative events that the journal itself reads: legal holds, log reads, restores and erasable text."""

from datetime import datetime
from typing import Literal

from pawl.audit import tables
from pawl.audit.admin_events import AdminEvent, RowChange
from pawl.audit.chain import Entry
from pawl.domain.events import Event


class HoldPlaced(AdminEvent):
    """A legal hold was placed on a tenant, a user or a run, which keeps their data from being erased."""

    type = "hold.placed"
    table = tables.holds
    typed_fields = ("reason",)
    hold: str
    scope: Literal["tenant", "user", "run"]
    target: str | None = None
    reason: str
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.insert(
            id=self.hold,
            tenant=entry.tenant,
            scope=self.scope,
            target=self.target,
            reason=self.reason,
            placed_by=self.by,
            placed_at=entry.time,
            released_by=None,
            released_at=None,
        )


class HoldReleased(AdminEvent):
    """A legal hold was released."""

    type = "hold.released"
    table = tables.holds
    typed_fields = ("reason",)
    hold: str
    by: str
    reason: str = ""

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.hold, released_by=self.by, released_at=entry.time)


class AuditRead(AdminEvent):
    """The record that someone searched the audit log or exported part of it."""

    type = "audit.read"
    typed_fields = ("query.text", "query.user", "query.agent", "query.tool", "query.run", "query.policy")
    action: Literal["search", "export", "evidence", "replay", "report", "access_review", "person"]
    query: dict[str, str] = {}
    by: str


class Restored(AdminEvent):
    """A backup was restored, which lost the events that were added to the signed audit log after the backup."""

    type = "backup.restored"
    backup: str
    made_at: datetime
    size: int
    """The number of events in the tenant's Merkle log in the backup."""
    lost_size: int | None = None
    lost_root: str | None = None
    """The Merkle root last signed before the restore, if the backup lacks some of the events that it covers."""
    erasures_kept: bool = False
    """Whether all erasures made after the backup are known, and were repeated on the restored data."""
    by: str


class NoteWritten(Event):
    """The free text typed with one administrative action, stored in a stream of its own so that it can be erased."""

    type = "note.written"
    act: str
    """The type of the administrative event that these texts belong to."""
    seq: int
    """The position, in the tenant's administrative stream, of the event that these texts belong to."""
    texts: dict[str, str]
    """The texts by their place in the event, such as `reason` or `results.0.name`."""
