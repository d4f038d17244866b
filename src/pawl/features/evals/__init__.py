"""Evaluating agents without touching production: golden sets, and replay of recorded runs."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    events=("events",),
    tables=("tables",),
    routes=("api:router",),
    commands=("cli:commands", "cli:app"),
    pages=("pages:router",),
)
