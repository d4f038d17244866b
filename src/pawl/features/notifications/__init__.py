"""Notifications by webhook and mail."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    routes=("api:router",),
    commands=("cli:app", "cli:mail"),
)
