"""How sensitive a run's data is, and so which models and readers it may reach."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, get_args

Classification: TypeAlias = Literal["public", "internal", "confidential", "restricted"]

CLASSIFICATIONS: tuple[Classification, ...] = get_args(Classification)
"""All data classifications, from the least sensitive to the most."""


def exceeds(classification: Classification, ceiling: Classification) -> bool:
    return CLASSIFICATIONS.index(classification) > CLASSIFICATIONS.index(ceiling)


def highest(classifications: Iterable[Classification]) -> Classification:
    return max(classifications, key=CLASSIFICATIONS.index, default="public")


def up_to(ceiling: Classification) -> tuple[Classification, ...]:
    return CLASSIFICATIONS[: CLASSIFICATIONS.index(ceiling) + 1]
