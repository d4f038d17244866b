"""The `memory` kind of tool, and the `memory` section of pawl.yaml."""

from typing import Annotated

from pydantic import Field, field_validator

from pawl.workspace.fields import Definition, Duration, Strings
from pawl.workspace.settings import SettingsPart


class Remembering(Definition):
    """What holds for all that is remembered."""

    expire_after: Duration = 90 * 86400.0
    """How long an item is kept after it was last written or recalled."""
    max_items: Annotated[int, Field(ge=1, le=5000)] = 1000
    """For one user. One more pushes out the task that has been unused longest."""
    min_similarity: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The cosine below which an item needs the query's words. It depends on the embedding model."""
    merge_similarity: Annotated[float, Field(ge=0, le=1)] = 0.9
    """The cosine from which a preference replaces an older one that has many of its words."""
    distinct: tuple[Strings, ...] = ()
    """Lists of names that must not be taken for each other, such as sites. Write one's spellings as `Berlin|柏林`."""

    @field_validator("expire_after", mode="before")
    @classmethod
    def _has_a_unit(cls, age: object) -> object:
        if not str(age).strip()[-1:].isalpha():
            raise ValueError("a bare number is seconds, which would forget nearly everything. Write it like 90d.")
        return age


class MemorySettings(SettingsPart):
    """The part of pawl.yaml that belongs to long-term memory."""

    memory: Remembering = Remembering()
