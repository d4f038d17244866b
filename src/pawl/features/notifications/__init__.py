"""Notifications by webhook and mail."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    tables=("tables",),
    routes=("api:router",),
    commands=("cli:app", "cli:mail"),
)
