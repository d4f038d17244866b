"""Stopping runs: one by its id, or all runs of an agent, tool, model, user or tenant with a kill switch."""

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
