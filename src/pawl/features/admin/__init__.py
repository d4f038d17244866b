"""Running an installation: making and checking a workspace, serving it, backups, migration and key stores."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    events=("events",),
    commands=("cli:app",),
)
