"""The page that shows how far behind each SIEM is."""

from fastapi import APIRouter, Response

from pawl.console.context import FormText, PageDep
from pawl.features.siem import service

router = APIRouter(prefix="/siem")


@router.get("")
def list_destinations(ctx: PageDep) -> Response:
    return ctx.render("siem.html", destinations=service.list_destinations(ctx.system, ctx.user).items)


@router.post("/resend")
def resend_events(ctx: PageDep, name: FormText, since: FormText = "") -> Response:
    service.resend(ctx.system, ctx.user, name, since)
    return ctx.redirect("/siem", "saved")
