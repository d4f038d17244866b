"""The tools, and the changes to them that wait for an admin."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console.context import PageDep
from pawl.features.tools import service

router = APIRouter(prefix="/tools")


@router.get("")
def list_tools(ctx: PageDep) -> Response:
    tools = service.list_tools(ctx.system, ctx.user)
    return ctx.render("tools.html", tools=tools, may_accept=service.may_accept(ctx.system.access, ctx.user))


@router.post("/accept")
def accept_change(ctx: PageDep, tool: Annotated[str, Form()], revision: Annotated[str, Form()]) -> Response:
    service.accept(ctx.system, ctx.user, tool, revision)
    return ctx.redirect("/tools", "saved")


@router.post("/unmark")
def unmark_refusals(ctx: PageDep, tool: Annotated[str, Form()]) -> Response:
    service.unmark_refusals(ctx.gateway, ctx.user, tool)
    return ctx.redirect("/tools", "saved")
