"""Cumulative limits in policy, such as refunds per day: showing, recomputing and verifying the sums so far."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    events=("events",),
    routes=("api:router",),
    commands=("cli:app",),
    help_groups={"operators": ("totals",)},
    pages=("pages:router",),
)
