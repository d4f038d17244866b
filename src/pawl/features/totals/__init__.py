"""The running sums and counts that rules limit: showing, recounting and verifying them."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    events=("events",),
    routes=("api:router",),
    commands=("cli:app",),
    help_groups={"operators": ("totals",)},
    pages=("pages:router",),
)
