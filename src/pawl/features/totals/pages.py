"""The page for the totals that rules limit."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console.context import Visit
from pawl.features.totals import service

router = APIRouter(prefix="/policy/totals")


@router.get("")
def list_totals(visit: Visit) -> Response:
    return visit.page("totals.html", totals=service.list_totals(visit.system, visit.user).items)


@router.post("/{rule_id}")
def enter_figure(
    visit: Visit,
    rule_id: str,
    amount: Annotated[str, Form()],
    reason: Annotated[str, Form()],
    party: Annotated[list[str] | None, Form()] = None,
) -> Response:
    values = party if party and any(value.strip() for value in party) else []
    service.enter_figure(visit.system, visit.user, rule_id, amount, reason, values)
    return visit.done("/policy/totals", "saved")
