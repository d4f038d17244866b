"""Company knowledge: adding documents, and searching them as a person or as an agent."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    settings=("config:KnowledgeSettings",),
    events=("events",),
    tables=("tables",),
    routes=("api:router",),
    commands=("cli:app",),
    help_groups={"engineers": ("knowledge",)},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
    startup=("document_keys:encrypt_at_startup",),
)
