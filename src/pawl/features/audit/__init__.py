"""What auditors do with the journal: sealing, verification, export, search, legal holds and retention."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    routes=("api:router", "api:search_router", "api:retention_router"),
    commands=("cli:app",),
    pages=("pages:router",),
)
