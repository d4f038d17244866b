"""Routes for the running totals that rules limit."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, SystemDep
from pawl.api.problems import documented
from pawl.domain.views import Page
from pawl.features.totals import service
from pawl.features.totals.service import TotalView

router = APIRouter(prefix="/totals", tags=["Policy"])


class Figure(Body):
    amount: str
    """The amount that the uncounted calls added, such as "1250.50"."""
    reason: str
    """Where the figure comes from."""
    party: list[str] = []
    """One value for each item of the rule's `per`. Without any, the amount counts for everyone."""


@router.get("")
def list_totals(system: SystemDep, caller: Caller) -> Page[TotalView]:
    """List what each total of the policy in force holds, and whether its limit is closed."""
    return service.list_totals(system, caller)


@router.post("/{rule_id}/figures", responses=documented(404, 409))
def enter_figure(system: SystemDep, caller: Caller, rule_id: str, body: Figure) -> TotalView:
    """Enter what is missing from a closed total. A figure without a `party` reopens the limit."""
    return service.enter_figure(system, caller, rule_id, body.amount, body.reason, body.party)
