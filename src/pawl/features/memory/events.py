"""The events of long-term memory. They name items, and never hold their text.

What a run itself remembers or forgets is recorded in the run's own stream.
"""

from typing import Literal

from pawl.audit.admin_events import AdminEvent


class MemoryRead(AdminEvent):
    """Someone read items of users' long-term memory."""

    type = "memory.read"
    users: tuple[str, ...]
    """Whose items they are."""
    items: tuple[str, ...]
    revealed: dict[str, tuple[str, ...]] = {}
    """By item: the placeholders whose values were shown."""
    by: str


class MemoryDeleted(AdminEvent):
    """Someone deleted items of a user's long-term memory."""

    type = "memory.deleted"
    user: str
    items: tuple[str, ...]
    held: int = 0
    """How many of them a legal hold keeps stored."""
    by: str


class MemoryExpired(AdminEvent):
    """Pawl removed items of long-term memory that were no longer to be kept."""

    type = "memory.expired"
    items: tuple[str, ...]
    reason: Literal["unused", "full", "released"]
    """`full` if they made room for another, and `released` if only a legal hold had kept them."""


class LessonDecided(AdminEvent):
    """Someone approved or rejected a general lesson that an agent had remembered."""

    type = "lesson.decided"
    lesson: str
    decision: Literal["approve", "reject"]
    digest: str
    """The SHA-256 of its id, key and text, as a compact JSON array."""
    by: str
