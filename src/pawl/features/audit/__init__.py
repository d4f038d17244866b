"""What auditors do with the journal: signing, verification, export, search, legal holds and retention."""

from pawl.registry import Feature, Job

FEATURE = Feature(
    __name__,
    settings=("config:AuditSettings",),
    events=("events",),
    routes=("api:router", "api:retention_router"),
    commands=("cli:app",),
    help_groups={"auditors": ("audit",)},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
    jobs=(
        Job("jobs:seal_journal", "cluster"),
        Job("jobs:seal_journal", "local_runner"),
        Job("jobs:apply_retention", "cluster"),
    ),
)
