"""The events of proposed changes. All tenants share the workspace, so they are only in the default tenant's stream."""

from typing import Literal

from pawl.audit.admin_events import AdminEvent
from pawl.domain.classification import Classification
from pawl.domain.values import JsonObject


class EditionProposed(AdminEvent):
    """With all that the second person is shown beside the diff."""

    type = "edition.proposed"
    typed_fields = ("reason",)
    definition_fields = (("edition", "edition"),)
    proposal: str
    edition: str
    base: str
    """The edition that it would replace."""
    changed: tuple[str, ...]
    classification: Classification
    """The highest among the agents in the changed files."""
    replay: JsonObject
    opened: JsonObject
    """The exposure that is new, or differently guarded."""
    closed: JsonObject
    reason: str
    by: str


class EditionDeclined(AdminEvent):
    type = "edition.declined"
    typed_fields = ("reason",)
    proposal: str
    outcome: Literal["rejected", "withdrawn"]
    reason: str = ""
    by: str
