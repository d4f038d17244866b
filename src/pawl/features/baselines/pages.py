"""Pages for each agent's baseline, and for the alerts on departures from it."""

from fastapi import APIRouter, Response

from pawl.console import charts
from pawl.console.context import FormText, PageDep
from pawl.console.language import N_
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.features.baselines import descriptions, service
from pawl.features.baselines import service as alerts
from pawl.features.baselines import service as pinning
from pawl.features.baselines.service import AlertStatus

router = APIRouter()

CONSOLE = ConsoleParts(
    menu=(
        MenuEntry(
            "alerts",
            N_("Alerts"),
            position=40,
            icon="M6 17v-6a6 6 0 0 1 12 0v6l1.5 1.5h-15zM10 21.5h4",
            permission="read every run",
        ),
        MenuEntry(
            "baselines",
            N_("Baselines"),
            position=50,
            icon="M3 6h18M3 18h18M3 13l4-2.5 4 3.5 5-4 5 2",
            permission="read every run",
        ),
    ),
)


@router.get("/baselines")
def list_baselines(ctx: PageDep) -> Response:
    return ctx.render("baselines.html", outlines=service.list_standings(ctx.system, ctx.user).items)


@router.get("/baselines/{agent}")
def show_baseline(ctx: PageDep, agent: str) -> Response:
    found = service.get_standing(ctx.system, ctx.user, agent)
    plots = [
        (trend, charts.banded([(point.value, point.low, point.high) for point in trend.points]))
        for trend in sorted(found.trends, key=lambda trend: not trend.shifted)
        if trend.points
    ]
    values = {"standing": found, "plots": plots, "group": service.GROUP, "currency": found.currency}
    return ctx.render("baseline.html", **values, figure=descriptions.figure)


@router.post("/baselines/{agent}/pin")
def pin(ctx: PageDep, agent: str, since: FormText = "", until: FormText = "", reason: FormText = "") -> Response:
    pinning.pin(ctx.system, ctx.user, agent, since, until.strip() or "now", reason)
    return ctx.redirect(f"/baselines/{agent}", "saved")


@router.post("/baselines/{agent}/unpin")
def unpin(ctx: PageDep, agent: str) -> Response:
    pinning.unpin(ctx.system, ctx.user, agent)
    return ctx.redirect(f"/baselines/{agent}", "saved")


@router.get("/alerts")
def list_alerts(ctx: PageDep, status: AlertStatus = "open", cursor: str | None = None) -> Response:
    found = alerts.list_alerts(ctx.gateway, ctx.user, status=status, cursor=cursor)
    return _page(ctx, "alerts.html", alerts=found, status=status)


@router.get("/alerts/{alert_id}")
def show_alert(ctx: PageDep, alert_id: str) -> Response:
    return _page(ctx, "alert.html", alert=alerts.get_alert(ctx.gateway, ctx.user, alert_id))


@router.post("/alerts/{alert_id}/acknowledge")
def acknowledge(ctx: PageDep, alert_id: str, reason: FormText = "") -> Response:
    alerts.acknowledge(ctx.gateway, ctx.user, alert_id, reason)
    return ctx.redirect(f"/alerts/{alert_id}", "saved")


def _page(ctx: PageDep, template: str, **values: object) -> Response:
    return ctx.render(template, **values, figure=descriptions.figure, currency=ctx.settings.currency)
