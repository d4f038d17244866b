"""How each agent stands against its baseline, and pinning one."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console import charts
from pawl.console.context import Visit
from pawl.features.baselines import alerts, descriptions, pinning, service
from pawl.features.baselines.alerts import AlertStatus

router = APIRouter(prefix="/baselines")


@router.get("")
def list_baselines(visit: Visit) -> Response:
    return visit.page("baselines.html", outlines=service.list_standings(visit.system, visit.user).items)


@router.get("/{agent}")
def show_baseline(visit: Visit, agent: str) -> Response:
    found = service.get_standing(visit.system, visit.user, agent)
    plots = [
        (trend, charts.banded([(point.value, point.low, point.high) for point in trend.points]))
        for trend in sorted(found.trends, key=lambda trend: not trend.shifted)
        if trend.points
    ]
    values = {"standing": found, "plots": plots, "group": service.GROUP, "currency": found.currency}
    return visit.page("baseline.html", **values, figure=descriptions.figure)


@router.post("/{agent}/pin")
def pin(
    visit: Visit,
    agent: str,
    since: Annotated[str, Form()] = "",
    until: Annotated[str, Form()] = "",
    reason: Annotated[str, Form()] = "",
) -> Response:
    pinning.pin(visit.system, visit.user, agent, since, until.strip() or "now", reason)
    return visit.done(f"/baselines/{agent}", "saved")


@router.post("/{agent}/unpin")
def unpin(visit: Visit, agent: str) -> Response:
    pinning.unpin(visit.system, visit.user, agent)
    return visit.done(f"/baselines/{agent}", "saved")


# MERGED Alerts: what moved, and acknowledging it.
alerts_router = APIRouter(prefix="/alerts")


@alerts_router.get("")
def list_alerts(visit: Visit, status: AlertStatus = "open", cursor: str | None = None) -> Response:
    found = alerts.list_alerts(visit.system, visit.user, status=status, cursor=cursor)
    return _page(visit, "alerts.html", alerts=found, status=status)


@alerts_router.get("/{alert_id}")
def show_alert(visit: Visit, alert_id: str) -> Response:
    return _page(visit, "alert.html", alert=alerts.get_alert(visit.system, visit.user, alert_id))


@alerts_router.post("/{alert_id}/acknowledge")
def acknowledge(visit: Visit, alert_id: str, reason: Annotated[str, Form()] = "") -> Response:
    alerts.acknowledge(visit.system, visit.user, alert_id, reason)
    return visit.done(f"/alerts/{alert_id}", "saved")


def _page(visit: Visit, template: str, **values: object) -> Response:
    return visit.page(template, **values, figure=descriptions.figure, currency=visit.system.settings.currency)
