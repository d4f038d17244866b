"""Keeping a run away from the models that may not see its data."""

from collections.abc import Mapping

from pawl.domain.classification import Classification, exceeds
from pawl.workspace.settings import Model


def first_cleared(models: Mapping[str, Model], name: str | None, classification: Classification) -> str | None:
    """The model itself, or else the first of its fallbacks whose ceiling is high enough."""
    while name and name in models:
        if not exceeds(classification, models[name].ceiling):
            return name
        name = models[name].fallback
    return None
