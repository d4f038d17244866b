"""From findings to alerts: one for each cause, told to webhooks and acted on only while it is news."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa

from pawl.audit.admin_events import AdminEvent
from pawl.audit.journal import Journal
from pawl.domain.users import KERNEL
from pawl.domain.values import JsonObject, new_id
from pawl.features.baselines import descriptions, queries
from pawl.features.baselines import events as e
from pawl.features.baselines.config import BaselineSettings
from pawl.features.baselines.detector import Watch
from pawl.features.baselines.events import Finding
from pawl.features.baselines.findings import merged
from pawl.features.baselines.measures import Sample, measure_of
from pawl.features.notifications.config import NotificationSettings, Topic
from pawl.features.notifications.enqueue import queue_notice
from pawl.features.switches.service import set_by_kernel
from pawl.runtime.recorder import Recorder
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Transaction

_NEWS = timedelta(hours=1)
"""What is found in a run that ended longer ago is recorded, and nobody is called."""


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

    def follow_up(self, watch: Watch, sample: Sample) -> None:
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


def act(journal: Journal, recorder: Recorder) -> None:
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
