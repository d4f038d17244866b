"""The overview: what is under way now, and what happened over time."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    routes=("api:router",),
    commands=("cli:app",),
    help_groups={"operators": ("overview",)},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
)
