"""Baselines and alerts, and their events in the tenant's stream. They hold names and numbers, and no run's text."""

from datetime import datetime
from typing import Literal, TypeAlias

from pawl.domain.events import Event
from pawl.domain.values import Frozen

Family: TypeAlias = Literal["steps", "seconds", "tokens", "cost", "success", "denials", "rejections", "mix", "errors"]
"""A measure is one of these or, for the last two, one of these with a tool: `errors:refund`."""
AlertKind: TypeAlias = Literal["outlier", "shift", "drift"]
Action: TypeAlias = Literal["pause", "supervise"]
Tally: TypeAlias = tuple[tuple[float, int], ...]
"""Each value with the number of runs that had it, lowest first."""


class Profile(Frozen):
    """How a number of runs went."""

    runs: int
    since: datetime
    until: datetime
    tallies: dict[str, Tally]
    """By measure."""
    fences: dict[str, float]
    """By measure: the size above which one run alone is an outlier."""
    makeup: dict[str, str]
    """What the last of them were made with."""


class Move(Frozen):
    measure: Family
    tool: str | None = None
    before: float | None
    """The baseline's typical size, or its rate. Null if it never met the measure."""
    after: float
    rose: bool
    runs: int
    """How many `after` is taken over."""


class Revision(Frozen):
    """Something that the agent is made with, and that changed."""

    what: Literal["prompt", "agent", "policy", "model", "tool"]
    name: str = ""
    before: str
    after: str
    parts: tuple[str, ...] = ()
    """The keys or rules that differ."""
    at: datetime
    """The end of the first run that had it."""


class Finding(Frozen):
    kind: AlertKind
    version: str
    """Of the agent, in the run that settled it."""
    since: datetime
    until: datetime
    moves: tuple[Move, ...]
    examples: tuple[str, ...]
    revisions: tuple[Revision, ...]


class BaselineLearnt(Event):
    type = "baseline.learnt"
    baseline: str
    agent: str
    version: str
    anchor: str | None = None
    profile: Profile


class BaselinePinned(Event):
    type = "baseline.pinned"
    baseline: str
    agent: str
    reason: str = ""
    by: str
    profile: Profile


class BaselineUnpinned(Event):
    type = "baseline.unpinned"
    baseline: str
    agent: str
    reason: str = ""
    by: str


class AlertRaised(Event):
    type = "alert.raised"
    alert: str
    agent: str
    summary: str
    baseline: str
    announced: bool
    action: Action | None = None
    finding: Finding


class AlertUpdated(Event):
    """More has moved, an outlier has turned out to begin a shift, or a shift found in old runs still lasts."""

    type = "alert.updated"
    alert: str
    agent: str
    summary: str
    announced: bool
    action: Action | None = None
    finding: Finding


class AlertActed(Event):
    type = "alert.acted"
    alert: str
    switch: str


class AlertAcknowledged(Event):
    type = "alert.acknowledged"
    alert: str
    reason: str = ""
    by: str


class AlertRecovered(Event):
    """All that had moved is back to normal."""

    type = "alert.recovered"
    alert: str
