"""From findings to alerts: one for each cause, told to webhooks and acted on only while it is news."""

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
from pawl.features.baselines import descriptions, queries
from pawl.features.baselines import events as e
from pawl.features.baselines.config import AlertKind, BaselineSettings
from pawl.features.baselines.detector import EPISODE, ShiftDetector, Signal
from pawl.features.baselines.events import Finding, Move, Profile, Revision
from pawl.features.baselines.measures import (
    SIZES,
    RunSample,
    family_of,
    level,
    measure_of,
    normal_level,
    spread_out,
    tally_of,
    tool_of,
)
from pawl.features.notifications.config import NotificationSettings, Topic
from pawl.features.notifications.enqueue import queue_notice
from pawl.features.switches.service import set_by_kernel
from pawl.runtime.recorder import Recorder
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Transaction

_NEWS = timedelta(hours=1)
"""What is found in a run that ended longer ago is recorded, and nobody is called."""
_EXAMPLES = 5
_REVISIONS = 10
_PARTS = 8
_PROMPT = {"instructions", "examples"}


@dataclass(frozen=True)
class Alerter:
    """For what is found against one baseline."""

    system: System
    transaction: Transaction
    tenant: str
    agent: str
    baseline: str

    def tell(self, finding: Finding, *, follows: bool) -> None:
        """An acknowledged alert is never added to, because nobody would look at it again."""
        alert = queries.last_alert(self.transaction.connection, **self._columns()) if follows else None
        is_news = self._is_news(finding.until)
        if alert and not (alert.acknowledged_at or alert.recovered_at or alert.kind == "drift"):
            return self._update(alert, merged(Finding.model_validate_json(alert.finding), finding), is_news)
        event = e.AlertRaised(alert=new_id("al"), baseline=self.baseline, **self._fields(finding, is_news))
        self._append(event)
        if is_news:
            self._notify("alert.raised", event)
        return None

    def follow_up(self, watch: ShiftDetector, sample: RunSample) -> None:
        """Close the shifts that are over, and announce those from the past that a new run finds still lasting."""
        for alert in self._lasting():
            finding = Finding.model_validate_json(alert.finding)
            if not any(watch.is_shifted(measure_of(move), move.rose) for move in finding.moves):
                self._append(e.AlertRecovered(alert=alert.id))
            elif not (alert.announced or alert.acknowledged_at) and self._is_news(sample.ended_at):
                self._update(alert, finding, is_news=True)

    def awaits_a_person(self) -> bool:
        return any(alert.acknowledged_at is None for alert in self._lasting())

    def _is_news(self, ended_at: datetime) -> bool:
        return self.system.journal.clock() - ended_at <= _NEWS

    def _update(self, alert: sa.Row[*tuple[Any, ...]], finding: Finding, is_news: bool) -> None:
        fields = self._fields(finding, is_news or alert.announced)
        fields["action"] = (fields["action"] if is_news else None) or alert.action
        event = e.AlertUpdated(alert=alert.id, **fields)
        self._append(event)
        if is_news and (alert.announced, alert.kind, alert.action) != (True, finding.kind, event.action):
            self._notify("alert.updated" if alert.announced else "alert.raised", event)

    def _fields(self, finding: Finding, announced: bool) -> JsonObject:
        settings = self.system.settings
        action = settings.of(BaselineSettings).baselines.action_for(
            self.agent, finding.kind, (move.measure for move in finding.moves)
        )
        fields = {"agent": self.agent, "summary": descriptions.summary(finding, settings.currency), "finding": finding}
        return fields | {"announced": announced, "action": action if announced else None}

    def _notify(self, topic: Topic, event: e.AlertRaised | e.AlertUpdated) -> None:
        finding = event.finding
        data: JsonObject = {"alert_id": event.alert, "agent": self.agent, "kind": finding.kind}
        data |= {"summary": event.summary, "moves": [move.model_dump() for move in finding.moves]}
        # Without versions, for a model's server can call itself anything.
        data |= {"changed": list(dict.fromkeys(f"{each.what} {each.name}".strip() for each in finding.revisions))}
        data |= {"examples": list(finding.examples), "action": event.action}
        if self.system.settings.of(NotificationSettings).sends_notices:
            queue_notice(self.transaction, self.tenant, event.alert, topic, data, self.system.journal.clock())

    def _columns(self) -> dict[str, str]:
        return {"tenant": self.tenant, "agent": self.agent, "baseline": self.baseline}

    def _lasting(self) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        return queries.lasting_shifts(self.transaction.connection, **self._columns())

    def _append(self, event: AdminEvent) -> None:
        self.system.journal.append_admin(self.transaction, self.tenant, event, KERNEL)


def apply_alert_actions(journal: Journal, recorder: Recorder) -> None:
    """Set the switches that alerts ask for. After a crash halfway, the same switch is found again."""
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
) -> Finding:
    """`recent` ends with the run that settled it, and reaches back to well before the signals began."""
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
    return Finding(
        kind=kind,
        version=recent[-1].version,
        since=recent[onset].ended_at,
        until=recent[-1].ended_at,
        moves=tuple(moves),
        examples=_in_turn(examples),
        revisions=tuple(_revisions(connection, profile, recent[:near], recent[near:]))[-_REVISIONS:],
    )


def merged(earlier: Finding, later: Finding) -> Finding:
    """The figures of a shift take the place of an outlier's."""
    kept = earlier.moves if earlier.kind == later.kind else ()
    moves = {(move.measure, move.tool): move for move in (*kept, *later.moves)}
    return later.model_copy(
        update={
            "since": min(earlier.since, later.since),
            "moves": tuple(moves.values()),
            "examples": _in_turn([earlier.examples, later.examples]),
            "revisions": tuple(dict.fromkeys((*earlier.revisions, *later.revisions)))[-_REVISIONS:],
        }
    )


def _levels(profile: Profile, measure: str, values: list[float], rose: bool) -> tuple[float | None, float]:
    """Before and after. With two kinds of task a median leaps between them, and may well go against the shift."""
    before, after = normal_level(profile, measure), level(measure, values)
    if measure in SIZES and before and (after <= before if rose else after >= before):
        return geometric_mean(spread_out(tally_of(profile, measure))), geometric_mean(values)
    return before, after


def _reading(kind: AlertKind, measure: str, sample: RunSample) -> float | None:
    """An outlier may well have failed."""
    return sample.sizes.get(measure) if kind == "outlier" else sample.reading(measure)


def _in_turn(lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each for rank in zip_longest(*lists) for each in rank if each))[:_EXAMPLES]


def _revisions(
    connection: sa.Connection, profile: Profile, earlier: Sequence[RunSample], near: Sequence[RunSample]
) -> Iterator[Revision]:
    """Each once, although runs of the old and the new may end in turns for a while."""
    makeup = profile.makeup | {part: version for sample in earlier for part, version in sample.makeup.items()}
    told: set[tuple[str, str]] = set()
    for sample in near:
        for part, after in sample.makeup.items():
            before = makeup.setdefault(part, after)
            if before != after and (part, after) not in told and sample.ended_at > profile.until:
                told |= {(part, before), (part, after)}
                makeup[part] = after
                yield _revision(connection, part, before, after, sample)


def _revision(connection: sa.Connection, part: str, before: str, after: str, sample: RunSample) -> Revision:
    what, _, name = part.partition(":")
    if what in ("model", "served"):
        return Revision(what="model", name=name, before=before, after=after, at=sample.ended_at)
    old, new = (_definition(connection, version) for version in (before, after))
    parts = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key)) if old and new else []
    what = "model" if what == "settings" else "prompt" if what == "agent" and _PROMPT.intersection(parts) else what
    fields = {"what": what, "name": name, "before": before[:12], "after": after[:12], "parts": parts[:_PARTS]}
    return Revision.model_validate(fields | {"at": sample.ended_at})


def _definition(connection: sa.Connection, version: str) -> JsonObject:
    """By key or, for a policy, by rule."""
    row = find_definition(connection, version)
    body: JsonObject = json.loads(row.body) if row else {}
    return {rule["id"]: rule for rule in body["rules"]} | body.get("rego", {}) if row and row.kind == "policy" else body
