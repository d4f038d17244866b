"""The events of baselines and alerts. They hold names and numbers, and none of a run's text."""

from datetime import datetime
from typing import Any, Literal, TypeAlias

from pawl.audit.admin_events import AdminEvent, RowChange
from pawl.audit.chain import Entry
from pawl.domain.users import KERNEL
from pawl.domain.values import Frozen
from pawl.features.baselines import tables
from pawl.features.baselines.config import Action, AlertKind, MeasureKind

Tally: TypeAlias = tuple[tuple[float, int], ...]
"""A histogram: each value with the number of runs that had it, lowest first."""


class Profile(Frozen):
    """The statistics of a set of runs, against which later runs are compared."""

    runs: int
    since: datetime
    until: datetime
    tallies: dict[str, Tally]
    """For each measure, such as steps, the histogram of its values over the baseline's runs."""
    fences: dict[str, float]
    """For each amount, such as steps or tokens, the value above which a single run is an outlier."""
    makeup: dict[str, str]
    """The latest versions of the agent, policy, model and tools that the baseline's runs used."""


class Move(Frozen):
    """How one measure, such as steps per run, changed from the agent's baseline."""

    measure: MeasureKind
    tool: str | None = None
    before: float | None
    """The measure's median in the baseline, or its rate. Null if the baseline has no such measure."""
    after: float
    rose: bool
    runs: int
    """The number of recent runs from which the measure's new value, `after`, is computed."""


class Revision(Frozen):
    """A change to an agent's prompt, definition, policy, model or tool."""

    what: Literal["prompt", "agent", "policy", "model", "tool"]
    name: str = ""
    before: str
    after: str
    parts: tuple[str, ...] = ()
    """The definition's top-level keys, or the policy's rule ids, that differ between the two versions."""
    at: datetime
    """When the first run that used the changed prompt, policy, model or tool ended."""


class AlertFinding(Frozen):
    """An alert's details: the measures that left the baseline, example runs, and recent edits to the agent's setup."""

    kind: AlertKind
    version: str
    """The agent's version in the run that set off the alert."""
    since: datetime
    until: datetime
    moves: tuple[Move, ...]
    examples: tuple[str, ...]
    revisions: tuple[Revision, ...]


class BaselineLearnt(AdminEvent):
    """A baseline of normal behaviour was learnt from the runs of an agent's version."""

    type = "baseline.learnt"
    table = tables.baselines
    baseline: str
    agent: str
    version: str
    anchor: str | None = None
    profile: Profile

    def project(self, entry: Entry) -> RowChange:
        return RowChange.insert(
            **_baseline_row(self, entry), version=self.version, anchor=self.anchor, reason="", set_by=KERNEL
        )


class BaselinePinned(AdminEvent):
    """Someone chose a period's runs as the baseline that an agent's later runs are compared with."""

    type = "baseline.pinned"
    table = tables.baselines
    typed_fields = ("reason",)
    baseline: str
    agent: str
    reason: str = ""
    by: str
    profile: Profile

    def project(self, entry: Entry) -> RowChange:
        return RowChange.insert(
            **_baseline_row(self, entry), version=None, anchor=None, reason=self.reason, set_by=self.by
        )


def _baseline_row(event: BaselineLearnt | BaselinePinned, entry: Entry) -> dict[str, Any]:
    return {
        "id": event.baseline,
        "tenant": entry.tenant,
        "agent": event.agent,
        "set_at": entry.time,
        "profile": event.profile.model_dump_json(exclude_defaults=True),
        "unpinned_at": None,
    }


class BaselineUnpinned(AdminEvent):
    """Someone removed an agent's manually chosen baseline."""

    type = "baseline.unpinned"
    table = tables.baselines
    typed_fields = ("reason",)
    baseline: str
    agent: str
    reason: str = ""
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.baseline, unpinned_at=entry.time)


class AlertRaised(AdminEvent):
    """An alert was raised, because an agent's runs differ from its baseline."""

    type = "alert.raised"
    table = tables.alerts
    alert: str
    agent: str
    summary: str
    baseline: str
    announced: bool
    action: Action | None = None
    finding: AlertFinding

    def project(self, entry: Entry) -> RowChange:
        unset = dict.fromkeys(("switch", "acknowledged_by", "acknowledged_at", "reason", "recovered_at"))
        return RowChange.insert(
            **_alert_row(self),
            tenant=entry.tenant,
            agent=self.agent,
            baseline=self.baseline,
            raised_at=entry.time,
            **unset,
        )


class AlertUpdated(AdminEvent):
    """An alert about an agent's behaviour was updated.

    More measures changed, a single outlier turned into a lasting change, or a change found in old runs still persists.
    """

    type = "alert.updated"
    table = tables.alerts
    alert: str
    agent: str
    summary: str
    announced: bool
    action: Action | None = None
    finding: AlertFinding

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(**_alert_row(self))


def _alert_row(event: AlertRaised | AlertUpdated) -> dict[str, Any]:
    return {
        "id": event.alert,
        "kind": event.finding.kind,
        "summary": event.summary,
        "action": event.action,
        "finding": event.finding.model_dump_json(exclude_defaults=True),
        "announced": event.announced,
    }


class AlertActed(AdminEvent):
    """An alert paused its agent, or made the agent's calls with side effects need approval."""

    type = "alert.acted"
    table = tables.alerts
    alert: str
    switch: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.alert, switch=self.switch)


class AlertAcknowledged(AdminEvent):
    """Someone acknowledged an alert."""

    type = "alert.acknowledged"
    table = tables.alerts
    typed_fields = ("reason",)
    alert: str
    reason: str = ""
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.alert, acknowledged_by=self.by, acknowledged_at=entry.time, reason=self.reason)


class AlertRecovered(AdminEvent):
    """Every measure that an alert reported is back to normal."""

    type = "alert.recovered"
    table = tables.alerts
    alert: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.alert, recovered_at=entry.time)
