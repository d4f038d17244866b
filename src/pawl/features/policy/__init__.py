"""Testing, explaining, replaying and reloading the policy, and reporting what it would let a hijacked model do."""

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
