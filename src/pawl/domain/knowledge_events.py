"""Administrative acts on company knowledge. They name documents, and never hold their text."""

from pawl.domain.classification import Classification
from pawl.domain.events import Event


class DocumentAdded(Event):
    """For the first time, or with other content or other readers than it had."""

    type = "document.added"
    document: str
    name: str
    digest: str
    """The SHA-256 of the file."""
    collection: str
    roles: tuple[str, ...]
    classification: Classification
    by: str


class DocumentRemoved(Event):
    type = "document.removed"
    document: str
    name: str
    by: str


class KnowledgeRebuilt(Event):
    """A rebuild began. From here on the tenant's passages go to this embedding model."""

    type = "knowledge.rebuilt"
    model: str
    by: str
