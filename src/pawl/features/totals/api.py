"""Routes for the policy's cumulative limits, such as refunds per day, and how much of each is used."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, SystemDep
from pawl.api.problems import documented
from pawl.domain.views import Page
from pawl.features.totals import service
from pawl.features.totals.service import TotalView

router = APIRouter(prefix="/totals", tags=["Policy"])


class Figure(Body):
    amount: str
    """How much lost or erased tool calls added towards the rule's cumulative limit, such as "1250.50"."""
    reason: str
    """How the operator established the amount, such as from a bank statement. It goes in the audit log."""
    party: list[str] = []
    """The group, such as one customer, whose limit the amount uses up: one value for each item of the rule's `per`.

    If empty, it counts for every group.
    """


@router.get("")
def list_totals(system: SystemDep, caller: Caller) -> Page[TotalView]:
    """Show how much of each rule's cumulative limit is used.

    A limit is closed (treated as exceeded) if some amounts are unknown.
    """
    return service.list_totals(system, caller)


@router.post("/{rule_id}/figures", responses=documented(404, 409))
def enter_figure(system: SystemDep, caller: Caller, rule_id: str, body: Figure) -> TotalView:
    """Enter by hand the amount that lost or erased calls added towards a rule's cumulative limit.

    While such an amount is unknown, the limit is treated as exceeded. An entry without `party` ends that.
    """
    return service.enter_figure(system, caller, rule_id, body.amount, body.reason, body.party)
