"""The `review` section of pawl.yaml."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from pawl.workspace.fields import Count, Definition, Duration, Lower
from pawl.workspace.settings import SettingsPart

Cadence: TypeAlias = Literal["day", "week", "month"]


class Haste(Definition):
    """The thresholds at which the auditors' report flags a person for approving tool calls too quickly to have read
    them.
    """

    within: Duration = 10.0
    """The report counts an approval as hasty if it comes this soon after the request, or is one of three or more votes
    by one person this close together.
    """
    share: Annotated[float, Field(gt=0, le=1)] = 0.9
    """The share of an approver's votes that must be hasty approvals for the report to flag that person."""
    min_votes: Count = 10
    """The fewest votes that an approver must cast in a period before the report can flag them for approving hastily."""


class Reports(Definition):
    """Settings with which a server writes a report file for each period."""

    folder: Annotated[str, Field(pattern=r"^[^\x00]+$")]
    """The folder to which the auditors' periodic reports are written. Each tenant gets a folder in it."""
    language: Annotated[Literal["en", "zh"], Lower] = "en"
    """The language of the auditors' periodic reports that the server writes."""


class ReviewConfig(Definition):
    """The sample of runs that is drawn for auditors, and the periodic report."""

    every: Annotated[Cadence, Lower] = "week"
    """How often runs are sampled for auditors and a report is due, in the workspace's time zone.

    A week starts on Monday.
    """
    size: Annotated[int, Field(ge=0, le=200)] = 25
    """How many runs are picked for auditors to review, for each tenant and period. With 0, none are."""
    unusual: Annotated[float, Field(ge=0, le=1)] = 0.4
    """The share of the runs for auditors that is picked for being unusual, such as for a denied call.

    The rest is random.
    """
    haste: Haste = Haste()
    reports: Reports | None = None


class ReviewSettings(SettingsPart):
    """The part of pawl.yaml that belongs to reviews."""

    review: ReviewConfig = ReviewConfig()
