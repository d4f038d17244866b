"""Cover for absence. Each is in a tenant's stream."""

from datetime import datetime

from pawl.domain.events import Event


class CoverNamed(Event):
    type = "cover.named"
    cover: str
    absent: str
    deputy: str
    roles: tuple[str, ...]
    """The most that the deputy votes with."""
    starts_at: datetime
    ends_at: datetime
    by: str


class CoverWithdrawn(Event):
    type = "cover.withdrawn"
    cover: str
    by: str
