"""Periodic review: a sample of runs for auditors to judge, and a report on each period."""

from pawl.registry import Feature, Job

FEATURE = Feature(
    __name__,
    settings=("config:ReviewSettings",),
    events=("events",),
    tables=("tables",),
    routes=("api:router",),
    commands=("cli:app", "cli:review_app"),
    help_groups={"auditors": ("report", "review")},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
    jobs=(Job("jobs:sample_periods", "monitoring"), Job("jobs:file_reports", "monitoring")),
)
