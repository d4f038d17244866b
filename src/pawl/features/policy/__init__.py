"""Working on the policy: testing, explaining, replaying and reloading it, and its exposure report."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    events=("events",),
    routes=("api:router",),
    commands=("cli:app",),
    help_groups={"engineers": ("policy",)},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
    lifespans=("enforcement:enforcing",),
)
