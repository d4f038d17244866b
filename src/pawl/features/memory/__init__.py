"""Long-term memory: what agents remember about each user, and general lessons that a tenant's users can share."""

from pawl.registry import Feature, Job

FEATURE = Feature(
    __name__,
    settings=("config:MemorySettings",),
    events=("events",),
    tables=("tables",),
    routes=("api:router",),
    commands=("cli:app",),
    help_groups={"business users": ("memory",)},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
    jobs=(Job("jobs:expire_memories", "worker"),),
)
