"""Streaming the journal to a SIEM."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    routes=("api:router",),
    commands=("cli:app",),
    pages=("pages:router",),
)
