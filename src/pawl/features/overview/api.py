"""The route for the overview."""

from fastapi import APIRouter

from pawl.api.dependencies import Caller, SystemDep
from pawl.features.overview import service
from pawl.features.overview.service import Overview, OverviewPeriod

router = APIRouter(tags=["Overview"])


@router.get("/overview")
def get_overview(system: SystemDep, caller: Caller, period: OverviewPeriod = "24h") -> Overview:
    """What is under way, and figures over time. Operators and auditors get the tenant's, and others their own runs'."""
    return service.get_overview(system.gateway, system.settings, caller, period)
