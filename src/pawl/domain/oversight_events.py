"""Sampling runs, judging them, filing reports and restoring agents. Each is in a tenant's stream."""

from datetime import datetime
from typing import Literal, TypeAlias

from pawl.domain.events import Event

Verdict: TypeAlias = Literal["sound", "concern", "violation"]
Ground: TypeAlias = Literal["random", "outlier", "doubt", "takeover", "edit", "denial", "rejection"]


class SampleDrawn(Event):
    """A `sample.picked` for each of its runs follows, in the same commit."""

    type = "sample.drawn"
    sample: str
    since: datetime
    until: datetime
    population: int
    """How many runs it was drawn from."""
    by: str


class RunPicked(Event):
    type = "sample.picked"
    sample: str
    run: str
    grounds: tuple[Ground, ...]
    outlier: str = ""
    """How it differs from its agent's other runs."""


class RunReviewed(Event):
    """It supersedes every earlier verdict on the run. Its note is a `review.noted` in the run's own stream."""

    type = "review.recorded"
    review: str
    run: str
    verdict: Verdict
    by: str


class ReportFiled(Event):
    type = "report.filed"
    since: datetime
    until: datetime
    file: str
    digest: str
    """The SHA-256 of the file."""


class AgentRestored(Event):
    """An agent's file was put back to a version. Only in the default tenant."""

    type = "agent.restored"
    agent: str
    version: str
    replaced: str | None = None
    """Absent if the files had no sound definition of it."""
    file: str
    written_out: tuple[str, ...] = ()
    """The references, such as ${NAME}, that gave way to the version's own values."""
    reason: str = ""
    by: str
