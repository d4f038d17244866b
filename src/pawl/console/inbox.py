"""The inbox."""

from fastapi import APIRouter, Response

from pawl.console.visits import Visit
from pawl.operations import inbox

router = APIRouter()


@router.get("/inbox")
def show_inbox(visit: Visit) -> Response:
    return visit.page("inbox.html", inbox=inbox.read(visit.system, visit.user), now=visit.system.journal.clock())
