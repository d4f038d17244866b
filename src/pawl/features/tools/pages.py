"""The tools, and the changes to them that wait for an admin."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console.context import Visit
from pawl.features.tools import service

router = APIRouter(prefix="/tools")


@router.get("")
def list_tools(visit: Visit) -> Response:
    tools = service.list_tools(visit.system, visit.user)
    return visit.page("tools.html", tools=tools, may_accept=service.may_accept(visit.system, visit.user))


@router.post("/accept")
def accept_change(visit: Visit, tool: Annotated[str, Form()], revision: Annotated[str, Form()]) -> Response:
    service.accept(visit.system, visit.user, tool, revision)
    return visit.done("/tools", "saved")


@router.post("/unmark")
def unmark_refusals(visit: Visit, tool: Annotated[str, Form()]) -> Response:
    service.unmark_refusals(visit.system, visit.user, tool)
    return visit.done("/tools", "saved")
