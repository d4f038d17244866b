"""The route for what a hijacked model could do."""

from fastapi import APIRouter

from pawl.api.dependencies import Caller, Served
from pawl.operations.policy import exposure
from pawl.operations.policy.exposure import Exposure

router = APIRouter(prefix="/policy", tags=["Policy"])


@router.get("/exposure")
def read_exposure(system: Served, caller: Caller) -> Exposure:
    """Under the policy in force: the effects that need no person, and the paths out from confidential data."""
    return exposure.read_exposure(system, caller)
