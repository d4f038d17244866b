"""Approvals: the inbox, votes on a call, and deputies who cover for an absent approver."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    routes=("api:router", "api:cover_router"),
    commands=("cli:app", "cli:cover"),
    pages=("pages:router", "pages:approvals_router", "pages:cover_router"),
)
