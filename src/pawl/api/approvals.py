"""Routes for approvals."""

from typing import Literal

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Cursor, Limit, Served
from pawl.api.problems import documented
from pawl.domain.approvals import ApprovalStatus
from pawl.domain.values import JsonObject
from pawl.domain.views import ApprovalView, Page
from pawl.operations.approving import approvals
from pawl.operations.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/approvals", tags=["Approvals"])


class Decision(Body):
    decision: Literal["approve", "reject"]
    revision: int | None = None
    """The revision that was read. It may be left out only while that is still the first."""
    arguments: JsonObject | None = None
    """Approve the call with these arguments instead. They are judged afresh, and earlier votes lapse."""
    comment: str = ""
    """With a rejection, the model reads it."""


@router.get("")
def list_approvals(
    system: Served,
    caller: Caller,
    status: ApprovalStatus | None = None,
    run_id: str | None = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[ApprovalView]:
    """Newest first: those that ask one of the key's roles, and those of one's own runs."""
    return approvals.list_approvals(system, caller, status=status, run_id=run_id, cursor=cursor, limit=limit)


@router.get("/{approval_id}", responses=documented(404))
def get_approval(system: Served, caller: Caller, approval_id: str) -> ApprovalView:
    """The call exactly as it would be sent, who must agree, and who has."""
    return approvals.get_approval(system, caller, approval_id)


@router.post("/{approval_id}/decision", responses=documented(403, 404, 409))
def decide(system: Served, caller: Caller, approval_id: str, body: Decision) -> ApprovalView:
    """Vote. Repeating a decision is harmless. One that comes too late, or on an old revision, gets 409."""
    return approvals.decide(
        system,
        caller,
        approval_id,
        body.decision,
        revision=body.revision,
        arguments=body.arguments,
        comment=body.comment,
    )
