"""Raising alerts when an agent departs from its baseline, with the changed measures, example runs and recent edits.

There is one alert for each cause. Only runs that ended recently notify webhooks, or pause or supervise the agent.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import zip_longest
from statistics import geometric_mean
from typing import Any

import sqlalchemy as sa

from pawl.audit.admin_events import AdminEvent
from pawl.audit.definitions import find_definition
from pawl.audit.journal import Journal
from pawl.domain.users import KERNEL
from pawl.domain.values import JsonObject, new_id
from pawl.features.baselines import descriptions, measures, queries
from pawl.features.baselines import events as e
from pawl.features.baselines.config import AlertKind, BaselineSettings
from pawl.features.baselines.detector import EPISODE, ShiftDetector, Signal
from pawl.features.baselines.events import AlertFinding, Move, Profile, Revision
from pawl.features.baselines.measures import SIZES, RunSample, family_of, level, normal_level, tool_of
from pawl.features.notifications.config import NotificationSettings, Topic
from pawl.features.notifications.enqueue import queue_notice
from pawl.features.switches.service import set_by_kernel
from pawl.runtime.recorder import Recorder
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.workspace.settings import Settings

_RECENT = timedelta(hours=1)
"""An alert about a run that ended longer ago than this is recorded, but notifies nobody."""
_EXAMPLES = 5
_REVISIONS = 10
_PARTS = 8
_PROMPT = {"instructions", "examples"}


@dataclass(frozen=True)
class Alerter:
    """Raises, updates and closes the alerts about departures from one baseline of an agent's normal behaviour."""

    journal: Journal
    settings: Settings
    transaction: Transaction
    tenant: str
    agent: str
    baseline: str

    def report(self, finding: AlertFinding, *, follows: bool) -> None:
        """Raise an alert about a change in the agent's behaviour.

        With `follows`, add the finding to the previous alert instead, unless that alert is acknowledged or has
        recovered.
        """
        alert = queries.last_alert(self.transaction.connection, **self._columns()) if follows else None
        is_recent = self._is_recent(finding.until)
        if alert and not (alert.acknowledged_at or alert.recovered_at or alert.kind == "drift"):
            self._update(alert, _merged(AlertFinding.model_validate_json(alert.finding), finding), is_recent)
            return
        event = e.AlertRaised(alert=new_id("al"), baseline=self.baseline, **self._fields(finding, is_recent))
        self._append(event)
        if is_recent:
            self._notify("alert.raised", event)

    def follow_up(self, detector: ShiftDetector, sample: RunSample) -> None:
        """Close the alerts whose measures are back to normal.

        If an alert came from old runs and so notified no webhook, notify them once a recent run shows that it persists.
        """
        for alert in self._lasting():
            finding = AlertFinding.model_validate_json(alert.finding)
            if not any(detector.is_shifted(measures.measure_of(move), move.rose) for move in finding.moves):
                self._append(e.AlertRecovered(alert=alert.id))
            elif not (alert.announced or alert.acknowledged_at) and self._is_recent(sample.ended_at):
                self._update(alert, finding, is_recent=True)

    def has_unacknowledged_shift(self) -> bool:
        return any(alert.acknowledged_at is None for alert in self._lasting())

    def _is_recent(self, ended_at: datetime) -> bool:
        return self.journal.clock() - ended_at <= _RECENT

    def _update(self, alert: sa.Row[*tuple[Any, ...]], finding: AlertFinding, is_recent: bool) -> None:
        fields = self._fields(finding, is_recent or alert.announced)
        fields["action"] = (fields["action"] if is_recent else None) or alert.action
        event = e.AlertUpdated(alert=alert.id, **fields)
        self._append(event)
        if is_recent and (alert.announced, alert.kind, alert.action) != (True, finding.kind, event.action):
            self._notify("alert.updated" if alert.announced else "alert.raised", event)

    def _fields(self, finding: AlertFinding, announced: bool) -> JsonObject:
        settings, names = self.settings, [move.measure for move in finding.moves]
        action = settings.of(BaselineSettings).baselines.action_for(self.agent, finding.kind, names)
        fields = {"agent": self.agent, "summary": descriptions.summary(finding, settings.currency), "finding": finding}
        return fields | {"announced": announced, "action": action if announced else None}

    def _notify(self, topic: Topic, event: e.AlertRaised | e.AlertUpdated) -> None:
        finding = event.finding
        data: JsonObject = {"alert_id": event.alert, "agent": self.agent, "kind": finding.kind}
        data |= {"summary": event.summary, "moves": [move.model_dump() for move in finding.moves]}
        # Without versions, for a model's server can call itself anything.
        data |= {"changed": list(dict.fromkeys(f"{each.what} {each.name}".strip() for each in finding.revisions))}
        data |= {"examples": list(finding.examples), "action": event.action}
        if self.settings.of(NotificationSettings).sends_notices:
            queue_notice(self.transaction, self.tenant, event.alert, topic, data, self.journal.clock())

    def _columns(self) -> dict[str, str]:
        return {"tenant": self.tenant, "agent": self.agent, "baseline": self.baseline}

    def _lasting(self) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        return queries.lasting_shifts(self.transaction.connection, **self._columns())

    def _append(self, event: AdminEvent) -> None:
        self.journal.append_admin(self.transaction, self.tenant, event, KERNEL)


def apply_alert_actions(journal: Journal, recorder: Recorder) -> None:
    """Pause an agent, or require approval of its side effects, wherever an open alert is configured to do so.

    It is idempotent, so a crash halfway does no harm.
    """
    with journal.database.read() as connection:
        rows = queries.alerts_to_act_on(connection)

    def commit(tenant: str, event: e.AlertActed, transaction: Transaction) -> None:
        transaction.lock(locks.BASELINES)
        if queries.alerts_to_act_on(transaction.connection, id=event.alert):
            journal.append_admin(transaction, tenant, event, KERNEL)

    for alert in rows:
        reason = f"The alert {alert.id}: {alert.summary}"
        switch = set_by_kernel(journal, recorder, alert.tenant, "agent", alert.agent, alert.action, reason)
        journal.database.write(partial(commit, alert.tenant, e.AlertActed(alert=alert.id, switch=switch)))


def build_finding(
    connection: sa.Connection, kind: AlertKind, signals: Sequence[Signal], profile: Profile, recent: Sequence[RunSample]
) -> AlertFinding:
    """Build an alert's details: how far each measure left its baseline, example runs, and edits near that time.

    `recent` ends with the run that set off the alarm, and reaches back to well before the measures began to change.
    """
    moves, examples = [], []
    for measure, rose, span in signals:
        readings = {each.run_id: _reading(kind, measure, each) for each in recent[-span:]}
        values = {run_id: value for run_id, value in readings.items() if value is not None}
        if values:
            before, after = _levels(profile, measure, list(values.values()), rose)
            if measure in SIZES and before and after != before:
                rose = after > before  # where sizes fall into groups, 30 halved sets off the test for 7 doubled
            family, tool = family_of(measure), tool_of(measure)
            moves.append(Move(measure=family, tool=tool, before=before, after=after, rose=rose, runs=len(values)))
            telling = [run_id for run_id, value in values.items() if (value >= after if rose else value <= after)]
            examples.append(telling[::-1])
    onset = max(0, len(recent) - max(signal.span for signal in signals))
    near = 0 if kind == "drift" else max(0, onset - EPISODE)
    return AlertFinding(
        kind=kind,
        version=recent[-1].version,
        since=recent[onset].ended_at,
        until=recent[-1].ended_at,
        moves=tuple(moves),
        examples=_interleaved(examples),
        revisions=tuple(_revisions(connection, profile, recent[:near], recent[near:]))[-_REVISIONS:],
    )


def _merged(earlier: AlertFinding, later: AlertFinding) -> AlertFinding:
    """Combine the details of two alarms into one alert. Figures of a lasting change replace those of an outlier."""
    kept = earlier.moves if earlier.kind == later.kind else ()
    moves = {(move.measure, move.tool): move for move in (*kept, *later.moves)}
    return later.model_copy(
        update={
            "since": min(earlier.since, later.since),
            "moves": tuple(moves.values()),
            "examples": _interleaved([earlier.examples, later.examples]),
            "revisions": tuple(dict.fromkeys((*earlier.revisions, *later.revisions)))[-_REVISIONS:],
        }
    )


def _levels(profile: Profile, measure: str, values: list[float], rose: bool) -> tuple[float | None, float]:
    """Return a measure's typical value in the baseline and in the recent runs that departed from it.

    If runs form two clusters, the median can move opposite to the detected change. Geometric means are used then.
    """
    before, after = normal_level(profile, measure), level(measure, values)
    if measure in SIZES and before and (after <= before if rose else after >= before):
        return geometric_mean(measures.spread_out(measures.tally_of(profile, measure))), geometric_mean(values)
    return before, after


def _reading(kind: AlertKind, measure: str, sample: RunSample) -> float | None:
    """Return a run's value for a measure. For an outlier alert, amounts such as steps count even if the run failed."""
    return sample.sizes.get(measure) if kind == "outlier" else sample.reading(measure)


def _interleaved(lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each for rank in zip_longest(*lists) for each in rank if each))[:_EXAMPLES]


def _revisions(
    connection: sa.Connection, profile: Profile, earlier: Sequence[RunSample], near: Sequence[RunSample]
) -> Iterator[Revision]:
    """Yield each change to an agent's prompt, policy, model and tools once, even if runs alternate between versions."""
    makeup = profile.makeup | {part: version for sample in earlier for part, version in sample.makeup.items()}
    reported: set[tuple[str, str]] = set()
    for sample in near:
        for part, after in sample.makeup.items():
            before = makeup.setdefault(part, after)
            if before != after and (part, after) not in reported and sample.ended_at > profile.until:
                reported |= {(part, before), (part, after)}
                makeup[part] = after
                yield _revision(connection, part, before, after, sample)


def _revision(connection: sa.Connection, part: str, before: str, after: str, sample: RunSample) -> Revision:
    what, _, name = part.partition(":")
    if what in ("model", "served"):
        return Revision(what="model", name=name, before=before, after=after, at=sample.ended_at)
    old, new = (_definition(connection, version) for version in (before, after))
    parts = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key)) if old and new else []
    if what == "settings":
        what = "model"
    elif what == "agent" and _PROMPT.intersection(parts):
        what = "prompt"
    fields = {"what": what, "name": name, "before": before[:12], "after": after[:12], "parts": parts[:_PARTS]}
    return Revision.model_validate(fields | {"at": sample.ended_at})


def _definition(connection: sa.Connection, version: str) -> JsonObject:
    """Load a stored agent, tool, model or policy definition as a dict for diffing. A policy is keyed by rule id."""
    row = find_definition(connection, version)
    body: JsonObject = json.loads(row.body) if row else {}
    if row and row.kind == "policy":
        body = {rule["id"]: rule for rule in body["rules"]} | body.get("rego", {})
    return body
