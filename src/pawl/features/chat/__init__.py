"""Agents as OpenAI-style chat models."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    settings=("config:ChatSettings",),
    tables=("tables",),
    routes=("api:router",),
    repeat_checks=("repeated_effects:is_repeat",),
    error_formats=("openai_format:reformat",),
)
