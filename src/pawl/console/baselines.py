"""How each agent stands against its baseline, and pinning one."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console import charts
from pawl.console.visits import Visit
from pawl.monitoring.baselines import pinning, standing, wording

router = APIRouter(prefix="/baselines")


@router.get("")
def list_baselines(visit: Visit) -> Response:
    return visit.page("baselines.html", outlines=standing.list_standings(visit.system, visit.user).items)


@router.get("/{agent}")
def show_baseline(visit: Visit, agent: str) -> Response:
    found = standing.get_standing(visit.system, visit.user, agent)
    plots = [
        (trend, charts.banded([(point.value, point.low, point.high) for point in trend.points]))
        for trend in sorted(found.trends, key=lambda trend: not trend.shifted)
        if trend.points
    ]
    values = {"standing": found, "plots": plots, "group": standing.GROUP, "currency": found.currency}
    return visit.page("baseline.html", **values, figure=wording.figure)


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
