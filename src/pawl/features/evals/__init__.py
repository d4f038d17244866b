"""Evaluating agents without touching production: sets of test cases (golden sets), and replay of recorded runs."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    events=("events",),
    tables=("tables",),
    routes=("api:router",),
    commands=("cli:eval_app", "cli:app"),
    help_groups={"engineers": ("eval", "replay")},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
)
