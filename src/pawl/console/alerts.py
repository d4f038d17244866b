"""Alerts: what moved, and acknowledging it."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console.visits import Visit
from pawl.monitoring.baselines import alerts, wording
from pawl.monitoring.baselines.alerts import AlertStatus

router = APIRouter(prefix="/alerts")


@router.get("")
def list_alerts(visit: Visit, status: AlertStatus = "open", cursor: str | None = None) -> Response:
    found = alerts.list_alerts(visit.system, visit.user, status=status, cursor=cursor)
    return _page(visit, "alerts.html", alerts=found, status=status)


@router.get("/{alert_id}")
def show_alert(visit: Visit, alert_id: str) -> Response:
    return _page(visit, "alert.html", alert=alerts.get_alert(visit.system, visit.user, alert_id))


@router.post("/{alert_id}/acknowledge")
def acknowledge(visit: Visit, alert_id: str, reason: Annotated[str, Form()] = "") -> Response:
    alerts.acknowledge(visit.system, visit.user, alert_id, reason)
    return visit.done(f"/alerts/{alert_id}", "saved")


def _page(visit: Visit, template: str, **values: object) -> Response:
    return visit.page(template, **values, figure=wording.figure, currency=visit.system.settings.currency)
