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
    """The amount that the calls which Pawl could not count added to the total, such as "1250.50"."""
    reason: str
    """Where the figure comes from."""
    party: list[str] = []
    """Whose total the amount adds to: one value for each item of the rule's `per`. Without any, everyone's."""


@router.get("")
def list_totals(system: SystemDep, caller: Caller) -> Page[TotalView]:
    """List each rule's running total, and whether its limit is closed (treated as exceeded, as amounts are unknown)."""
    return service.list_totals(system, caller)


@router.post("/{rule_id}/figures", responses=documented(404, 409))
def enter_figure(system: SystemDep, caller: Caller, rule_id: str, body: Figure) -> TotalView:
    """Enter the amount that Pawl could not count for a rule. Without `party`, its limit stops counting as exceeded."""
    return service.enter_figure(system, caller, rule_id, body.amount, body.reason, body.party)
