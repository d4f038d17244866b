"""Approvals: the inbox, votes on a tool call, and deputies who vote for an absent approver."""

from pawl.registry import Feature, Job

FEATURE = Feature(
    __name__,
    routes=("api:router", "api:cover_router"),
    commands=("cli:app", "cli:cover_app"),
    help_groups={"approvers": ("approvals", "approve", "reject", "cover")},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
    jobs=(Job("jobs:follow_directory", "cluster"),),
)
