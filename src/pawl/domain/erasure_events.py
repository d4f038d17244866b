"""The record of erasing a person, in the tenant's stream. It follows the rules of `events`, and names nobody."""

from typing import Literal, TypeAlias

from pawl.domain.events import Event

Place: TypeAlias = Literal[
    "run_values",
    "run",
    "artifact",
    "memory_values",
    "memory",
    "note",
    "notice",
    "document",
    "account",
    "admin_event",
    "definition",
    "workspace_file",
]
Obstacle: TypeAlias = Literal["legal_hold", "unfinished", "damaged", "company_document", "permanent", "not_erased"]


class PersonErased(Event):
    """A person's data was searched for and destroyed. Each run and note that held some has an event of its own."""

    type = "person.erased"
    receipt: str
    inputs: int
    erased: dict[Place, int]
    remaining: dict[Obstacle, int]
    complete: bool
    reason: str
    by: str
