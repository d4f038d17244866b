"""The events of company knowledge. They name documents, and never hold their text."""

from pawl.audit.admin_events import AdminEvent
from pawl.domain.classification import Classification


class DocumentAdded(AdminEvent):
    """A document was added, or its content or its readers changed."""

    type = "document.added"
    typed_fields = ("name",)
    unredacted_fields = ("name",)
    document: str
    name: str
    digest: str
    """The SHA-256 of the file."""
    collection: str
    roles: tuple[str, ...]
    classification: Classification
    by: str


class DocumentRemoved(AdminEvent):
    """A document was removed from the company's knowledge."""

    type = "document.removed"
    typed_fields = ("name",)
    unredacted_fields = ("name",)
    document: str
    name: str
    by: str


class KnowledgeRebuilt(AdminEvent):
    """A rebuild of the search index began. From here on, the tenant's passages go to this embedding model."""

    type = "knowledge.rebuilt"
    model: str
    by: str
