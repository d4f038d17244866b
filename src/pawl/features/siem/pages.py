"""How far behind each SIEM is."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console.context import Visit
from pawl.features.siem import service

router = APIRouter(prefix="/siem")


@router.get("")
def list_destinations(visit: Visit) -> Response:
    return visit.page("siem.html", destinations=service.list_destinations(visit.system, visit.user).items)


@router.post("/resend")
def resend_events(visit: Visit, name: Annotated[str, Form()], since: Annotated[str, Form()] = "") -> Response:
    service.resend(visit.system, visit.user, name, since)
    return visit.done("/siem", "saved")
