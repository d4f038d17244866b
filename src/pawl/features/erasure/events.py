"""The events that record an erasure. They do not name the person."""

from typing import Literal, TypeAlias

from pawl.audit.admin_events import AdminEvent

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


class VaultErased(AdminEvent):
    """A person's values were looked for and destroyed. Each run that held some records their placeholders."""

    type = "vault.erased"
    typed_fields = ("reason",)
    supplier: str | None = None
    """The user who had typed the erased values, if the request named a user instead of listing the values."""
    values: int
    runs: int
    memories: int = 0
    held: int
    reason: str
    by: str


class PersonErased(AdminEvent):
    """A person's data was searched for and destroyed. Each erased run or free text has an event of its own."""

    type = "person.erased"
    typed_fields = ("reason",)
    receipt: str
    inputs: int
    erased: dict[Place, int]
    remaining: dict[Obstacle, int]
    complete: bool
    reason: str
    by: str
