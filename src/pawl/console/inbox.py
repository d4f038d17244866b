"""The inbox."""

from fastapi import APIRouter, Response

from pawl.console.visits import Visit
from pawl.operations.approving import inbox

router = APIRouter()


@router.get("/inbox")
def show_inbox(visit: Visit) -> Response:
    system = visit.system
    waiting, has_cover = inbox.read(system, visit.user), system.settings.cover is not None
    return visit.page("inbox.html", inbox=waiting, now=system.journal.clock(), has_cover=has_cover)
