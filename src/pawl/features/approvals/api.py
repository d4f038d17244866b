"""Routes that list and decide approvals, and name a deputy for an absent approver."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.domain.approvals import ApprovalStatus
from pawl.domain.values import JsonObject
from pawl.domain.views import ApprovalView, Page
from pawl.features.approvals import cover, service
from pawl.features.approvals.cover import CoverView
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/approvals", tags=["Approvals"])
cover_router = APIRouter(prefix="/covers", tags=["Cover"])


class Decision(Body):
    decision: Literal["approve", "reject"]
    revision: int | None = None
    """The revision number of the approval that the voter read. It may be omitted only for the first revision."""
    arguments: JsonObject | None = None
    """Approve the call with these arguments instead. Policy checks them again, and earlier votes are discarded."""
    comment: str = ""
    """A comment that is recorded with the vote. With a rejection, the model reads it."""


class NewCover(Body):
    deputy: str
    """The user who will vote on approvals in place of the absent approver."""
    until: str
    """The time at which the absence ends, or its last day, in the workspace's time zone."""
    since: str | None = None
    """When the absence starts. By default, now."""
    absent: str | None = None
    """The user who is away. By default, the caller. Only an admin may name someone else."""


@router.get("")
def list_approvals(
    system: SystemDep,
    caller: Caller,
    status: Annotated[ApprovalStatus | None, Query(description="Only approvals in this state.")] = None,
    run_id: Annotated[str | None, Query(description="Only this run's approvals.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[ApprovalView]:
    """List approvals, newest first: those that ask for one of the caller's roles, and those of the caller's runs."""
    return service.list_approvals(system, caller, status=status, run_id=run_id, cursor=cursor, limit=limit)


@router.get("/{approval_id}", responses=documented(404))
def get_approval(system: SystemDep, caller: Caller, approval_id: str) -> ApprovalView:
    """Show an approval: the call exactly as it would be sent, who must agree, and who has."""
    return service.get_approval(system, caller, approval_id)


@router.post("/{approval_id}/decision", responses=documented(404, 409))
def decide(system: SystemDep, caller: Caller, approval_id: str, body: Decision) -> ApprovalView:
    """Approve or reject a call.

    Repeating a decision is harmless. One that comes too late, or on an old revision, gets 409.
    """
    return service.decide(
        system,
        caller,
        approval_id,
        body.decision,
        revision=body.revision,
        arguments=body.arguments,
        comment=body.comment,
    )


@cover_router.get("")
def list_covers(
    gateway: GatewayDep, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE
) -> Page[CoverView]:
    """List the deputy assignments in which the caller is the deputy or the absent user. An auditor sees all."""
    return cover.list_covers(gateway, caller, cursor=cursor, limit=limit)


@cover_router.post("", status_code=201, responses=documented(409))
def name_cover(system: SystemDep, caller: Caller, body: NewCover) -> CoverView:
    """Name a deputy, who votes on approvals while a user is away."""
    return cover.name_cover(
        system.gateway, system.settings, caller, body.deputy, body.until, since=body.since, absent=body.absent
    )


@cover_router.delete("/{cover_id}", responses=documented(404))
def withdraw_cover(gateway: GatewayDep, caller: Caller, cover_id: str) -> CoverView:
    """Withdraw a deputy assignment. The deputy's votes stop counting for every call that has not started."""
    return cover.withdraw_cover(gateway, caller, cover_id)
