"""The overview dashboard: counts of unfinished runs, and of outcomes, denials and approvals over time."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    routes=("api:router",),
    commands=("cli:app",),
    help_groups={"operators": ("overview",)},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
)
