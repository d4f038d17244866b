"""The events of sending the journal to a SIEM."""

from datetime import datetime

from pawl.audit.admin_events import AdminEvent


class SiemRefused(AdminEvent):
    """A SIEM that accepts other records refused this event's record, even when reduced to its metadata."""

    type = "siem.refused"
    destination: str
    stream: str
    seq: int


class SiemRewound(AdminEvent):
    """An admin had events sent to a SIEM again."""

    type = "siem.rewound"
    destination: str
    since: datetime | None = None
    by: str
