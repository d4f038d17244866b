"""Reading and acknowledging alerts."""

from datetime import datetime
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa

from pawl.domain.errors import Conflict, NotFound
from pawl.domain.users import User
from pawl.domain.views import Page
from pawl.features.baselines import queries
from pawl.features.baselines.config import Action
from pawl.features.baselines.events import AlertAcknowledged, Finding
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.storage import locks
from pawl.storage.database import Transaction

AlertStatus: TypeAlias = Literal["open", "acknowledged"]


class Alert(Finding):
    id: str
    agent: str
    status: AlertStatus
    summary: str
    baseline: str
    raised_at: datetime
    announced: bool
    """False for what was found in runs long past: no webhook was told, and no switch set."""
    action: Action | None
    switch: str | None
    switch_on: bool
    acknowledged_by: str | None
    acknowledged_at: datetime | None
    reason: str | None
    recovered_at: datetime | None
    """When all that had shifted was back to normal."""


def list_alerts(
    gateway: Gateway,
    caller: User,
    *,
    status: AlertStatus | None = None,
    agent: str | None = None,
    cursor: str | None = None,
    limit: int = inputs.DEFAULT_PAGE,
) -> Page[Alert]:
    gateway.access.require(caller, "read every run")
    agent = agent and inputs.name("name of an agent", agent)
    page, is_open = inputs.page(cursor, limit), status == "open" if status else None
    with gateway.database.read() as connection:
        rows, more = queries.page_of_alerts(connection, caller.tenant, agent, page, is_open=is_open)
    return Page(items=list(map(_view, rows)), next=more)


def get_alert(gateway: Gateway, caller: User, alert_id: str) -> Alert:
    gateway.access.require(caller, "read every run")
    with gateway.database.read() as connection:
        return _find(connection, caller, alert_id)


def acknowledge(gateway: Gateway, caller: User, alert_id: str, reason: str = "") -> Alert:
    """Record that the caller has dealt with an alert. It lifts no switch. Whoever comes second gets `Conflict`."""
    gateway.access.require(caller, "manage baselines")
    event = AlertAcknowledged(alert=alert_id, reason=inputs.text("reason", reason), by=caller.id)

    def commit(transaction: Transaction) -> Alert:
        transaction.lock(locks.BASELINES)
        alert = _find(transaction.connection, caller, alert_id)
        if alert.status == "open":
            gateway.administer(transaction, caller, event)
        elif alert.acknowledged_by != caller.id or alert.reason != gateway.scanner.redact(event.reason):
            unsaved = " Your note was not saved." if event.reason else ""
            raise Conflict(
                f"{alert.acknowledged_by} has already acknowledged this alert.{unsaved}", code="already_done"
            )
        return _find(transaction.connection, caller, alert_id)

    return gateway.database.write(commit)


def _find(connection: sa.Connection, caller: User, alert_id: str) -> Alert:
    if (row := queries.find_alert(connection, caller.tenant, inputs.known_id("alert", alert_id))) is None:
        raise NotFound(f"There is no alert {alert_id}. `pawl alerts --all` lists them.", code="alert_not_found")
    return _view(row)


def _view(row: sa.Row[*tuple[Any, ...]]) -> Alert:
    fields = dict(row._mapping) | dict(Finding.model_validate_json(row.finding))
    return Alert(**fields, status="acknowledged" if row.acknowledged_at else "open")
