"""The route for the overview of runs and approvals."""

from typing import Annotated

from fastapi import APIRouter, Query

from pawl.api.dependencies import Caller, SystemDep
from pawl.features.overview import service
from pawl.features.overview.service import Overview, OverviewPeriod

router = APIRouter(tags=["Overview"])


@router.get("/overview")
def get_overview(
    system: SystemDep,
    caller: Caller,
    period: Annotated[OverviewPeriod, Query(description="How far back to look.")] = "24h",
) -> Overview:
    """Show what is under way, and outcomes, denials, tokens and approval waits over time.

    Operators and auditors get the tenant's figures, and others those of their own runs.
    """
    return service.get_overview(system.gateway, system.settings, caller, period)
