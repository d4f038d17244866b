"""The `review` section of pawl.yaml."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from pawl.workspace.fields import Count, Definition, Duration, Lower
from pawl.workspace.settings import SettingsPart

Cadence: TypeAlias = Literal["day", "week", "month"]


class Haste(Definition):
    """When the report flags an approver."""

    within: Duration = 10.0
    """An approval is quick if it comes this soon after the approver was asked, or in a burst of votes this close."""
    share: Annotated[float, Field(gt=0, le=1)] = 0.9
    """How many of their votes must be quick approvals."""
    min_votes: Count = 10
    """Nobody is flagged on fewer."""


class Reports(Definition):
    """Where a server files each period's report."""

    folder: Annotated[str, Field(pattern=r"^[^\x00]+$")]
    """Relative to the workspace. Each tenant has a folder in it."""
    language: Annotated[Literal["en", "zh"], Lower] = "en"


class Review(Definition):
    """The sample for auditors, and the report."""

    every: Annotated[Cadence, Lower] = "week"
    """In the workspace's time zone. A week starts on Monday."""
    size: Annotated[int, Field(ge=0, le=200)] = 25
    """How many runs are drawn for each tenant. With 0, none are."""
    unusual: Annotated[float, Field(ge=0, le=1)] = 0.4
    """The share of them that is picked for being unusual. The rest are random."""
    haste: Haste = Haste()
    reports: Reports | None = None


class ReviewSettings(SettingsPart):
    """The part of pawl.yaml that belongs to reviews."""

    review: Review = Review()
