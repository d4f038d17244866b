"""Baselines: what is normal for each agent, and alerts when its behaviour changes."""

from pawl.registry import Feature, Job

FEATURE = Feature(
    __name__,
    settings=("config:BaselineSettings",),
    events=("events",),
    tables=("tables",),
    routes=("api:router", "api:alerts_router"),
    commands=("cli:app",),
    help_groups={"operators": ("baselines", "alerts")},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
    jobs=(Job("jobs:measure_runs", "monitoring"),),
)
