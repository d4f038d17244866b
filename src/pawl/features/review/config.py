"""The `review` section of pawl.yaml."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from pawl.workspace.fields import Count, Definition, Duration, Lower
from pawl.workspace.settings import SettingsPart

Cadence: TypeAlias = Literal["day", "week", "month"]


class Haste(Definition):
    """When the report flags an approver for approving too quickly."""

    within: Duration = 10.0
    """An approval is quick if it comes this soon after the request, or is one of three or more
    votes this close together."""
    share: Annotated[float, Field(gt=0, le=1)] = 0.9
    """The share of an approver's votes that must be quick approvals."""
    min_votes: Count = 10
    """The fewest votes on which anyone is flagged."""


class Reports(Definition):
    """Settings with which a server writes a report file for each period."""

    folder: Annotated[str, Field(pattern=r"^[^\x00]+$")]
    """The folder for the reports. Each tenant gets a folder in it."""
    language: Annotated[Literal["en", "zh"], Lower] = "en"
    """The language of the reports."""


class ReviewConfig(Definition):
    """The sample of runs that is drawn for auditors, and the periodic report."""

    every: Annotated[Cadence, Lower] = "week"
    """The length of a period, in the workspace's time zone. A week starts on Monday."""
    size: Annotated[int, Field(ge=0, le=200)] = 25
    """How many runs are drawn for each tenant and period. With 0, none are."""
    unusual: Annotated[float, Field(ge=0, le=1)] = 0.4
    """The share of the sample that is picked for being unusual. The rest is random."""
    haste: Haste = Haste()
    reports: Reports | None = None


class ReviewSettings(SettingsPart):
    """The part of pawl.yaml that belongs to reviews."""

    review: ReviewConfig = ReviewConfig()
