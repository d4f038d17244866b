"""Agents' versions: their history, the differences between them, and restoring one."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    events=("events",),
    routes=("api:router",),
    commands=("cli:app",),
    help_groups={"engineers": ("agents",)},
    pages=("pages:router",),
)
