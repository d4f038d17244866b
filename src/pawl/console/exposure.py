"""What a hijacked model could do."""

from fastapi import APIRouter, Response

from pawl.console.visits import Visit
from pawl.operations.policy.exposure import read_exposure

router = APIRouter()


@router.get("/policy/exposure")
def show_exposure(visit: Visit) -> Response:
    return visit.page("exposure.html", exposure=read_exposure(visit.system, visit.user))
