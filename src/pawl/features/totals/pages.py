"""The page that shows how much of each of the policy's cumulative limits is used."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console.context import FormText, PageDep
from pawl.features.totals import service

router = APIRouter(prefix="/policy/totals")


@router.get("")
def list_totals(ctx: PageDep) -> Response:
    return ctx.render("totals.html", totals=service.list_totals(ctx.system, ctx.user).items)


@router.post("/{rule_id}")
def enter_figure(
    ctx: PageDep,
    rule_id: str,
    amount: FormText,
    reason: FormText,
    party: Annotated[list[str] | None, Form()] = None,
) -> Response:
    values = party if party and any(value.strip() for value in party) else []
    service.enter_figure(ctx.system, ctx.user, rule_id, amount, reason, values)
    return ctx.redirect("/policy/totals", "saved")
