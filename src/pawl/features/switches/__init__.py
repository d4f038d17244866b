"""Stopping runs: one by its id, or all in a scope with a switch."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    routes=("api:router",),
    commands=("cli:app",),
    help_groups={"operators": ("pause", "kill", "supervise", "resume", "switches")},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
    stop_routes=("POST /v1/switches",),
)
