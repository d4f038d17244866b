"""Baselines and alerts."""

from sqlalchemy import Table

from pawl.audit.chain import Entry
from pawl.audit.changes.change import Change
from pawl.audit.projections import Row
from pawl.domain import baselines as e
from pawl.domain.events import Event
from pawl.domain.users import KERNEL
from pawl.features.baselines.tables import alerts, baselines

TABLES: tuple[Table, ...] = (baselines, alerts)

_UNTOUCHED = dict.fromkeys(("switch", "acknowledged_by", "acknowledged_at", "reason", "recovered_at"))


def change(entry: Entry, event: Event) -> Change | None:
    match event:
        case e.BaselineLearnt():
            row: Row = {"version": event.version, "anchor": event.anchor, "reason": "", "set_by": KERNEL}
            return Change(baselines, _baseline(entry, event) | row, new=True)
        case e.BaselinePinned():
            row = {"version": None, "anchor": None, "reason": event.reason, "set_by": event.by}
            return Change(baselines, _baseline(entry, event) | row, new=True)
        case e.BaselineUnpinned():
            return Change(baselines, {"id": event.baseline, "unpinned_at": entry.time}, new=False)
        case e.AlertRaised():
            row = {"tenant": entry.tenant, "agent": event.agent, "baseline": event.baseline, "raised_at": entry.time}
            return Change(alerts, _alert(event) | row | _UNTOUCHED, new=True)
        case e.AlertUpdated():
            return Change(alerts, _alert(event), new=False)
        case e.AlertActed():
            return Change(alerts, {"id": event.alert, "switch": event.switch}, new=False)
        case e.AlertAcknowledged():
            row = {"acknowledged_by": event.by, "acknowledged_at": entry.time, "reason": event.reason}
            return Change(alerts, {"id": event.alert} | row, new=False)
        case e.AlertRecovered():
            return Change(alerts, {"id": event.alert, "recovered_at": entry.time}, new=False)
    return None


def _baseline(entry: Entry, event: e.BaselineLearnt | e.BaselinePinned) -> Row:
    row: Row = {"id": event.baseline, "tenant": entry.tenant, "agent": event.agent, "set_at": entry.time}
    return row | {"profile": event.profile.model_dump_json(exclude_defaults=True), "unpinned_at": None}


def _alert(event: e.AlertRaised | e.AlertUpdated) -> Row:
    row: Row = {"id": event.alert, "kind": event.finding.kind, "summary": event.summary, "action": event.action}
    return row | {"finding": event.finding.model_dump_json(exclude_defaults=True), "announced": event.announced}
