"""The events of long-term memory. They name items, and never hold their text.

What a run itself remembers or forgets is recorded in the run's own stream.
"""

from typing import Literal

from pawl.audit.admin_events import AdminEvent


class MemoryRead(AdminEvent):
    """A person was shown items from agents' long-term memory."""

    type = "memory.read"
    users: tuple[str, ...]
    """The users whose remembered items were shown."""
    items: tuple[str, ...]
    revealed: dict[str, tuple[str, ...]] = {}
    """The placeholders whose real values were shown, by item id."""
    by: str


class MemoryDeleted(AdminEvent):
    """Someone deleted items of a user's long-term memory."""

    type = "memory.deleted"
    user: str
    items: tuple[str, ...]
    held: int = 0
    """How many of the deleted items stay stored because of a legal hold."""
    by: str


class MemoryExpired(AdminEvent):
    """Pawl removed items of long-term memory that were no longer to be kept."""

    type = "memory.expired"
    items: tuple[str, ...]
    reason: Literal["unused", "full", "released"]
    """Why the items were removed: `unused` for too long, memory was `full`, or a legal hold was `released`."""


class LessonDecided(AdminEvent):
    """An approver approved or rejected sharing a lesson (advice saved by an agent) with the whole tenant."""

    type = "lesson.decided"
    lesson: str
    decision: Literal["approve", "reject"]
    digest: str
    """The SHA-256 of the lesson's id, key and text, as a compact JSON array."""
    by: str
