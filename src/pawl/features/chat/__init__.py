"""Agents as OpenAI-style chat models."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    tables=("tables",),
    routes=("api:router",),
)
