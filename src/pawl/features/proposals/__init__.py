"""Two-person review of the workspace: one person proposes a change to the files, and another accepts it."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    events=("events",),
    routes=("api:router",),
    commands=("cli:app",),
    help_groups={"approvers": ("proposals",)},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
)
