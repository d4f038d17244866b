"""The events of proposed changes. All tenants share the workspace, so they are only in the default tenant's stream."""

from typing import Literal

from pawl.audit.admin_events import AdminEvent
from pawl.domain.classification import Classification
from pawl.domain.values import JsonObject


class EditionProposed(AdminEvent):
    """An admin proposed a change to the workspace's files. The event includes the impact shown to reviewers."""

    type = "edition.proposed"
    typed_fields = ("reason",)
    definition_fields = (("edition", "edition"),)
    proposal: str
    edition: str
    base: str
    """The version of the accepted files that the proposal would replace."""
    changed: tuple[str, ...]
    classification: Classification
    """The highest data classification among the agents in the changed files."""
    replay: JsonObject
    opened: JsonObject
    """What a hijacked model could newly do after the change, or could do under different restrictions."""
    closed: JsonObject
    reason: str
    by: str


class EditionDeclined(AdminEvent):
    """A proposed change to the workspace's files was rejected, or withdrawn by its author."""

    type = "edition.declined"
    typed_fields = ("reason",)
    proposal: str
    outcome: Literal["rejected", "withdrawn"]
    reason: str = ""
    by: str
