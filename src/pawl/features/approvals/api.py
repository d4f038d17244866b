"""Routes for approvals."""

from typing import Literal

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.domain.approvals import ApprovalStatus
from pawl.domain.values import JsonObject
from pawl.domain.views import ApprovalView, Page
from pawl.features.approvals import cover, service
from pawl.features.approvals.cover import CoverView
from pawl.gateway.inputs import DEFAULT_PAGE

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
    system: SystemDep,
    caller: Caller,
    status: ApprovalStatus | None = None,
    run_id: str | None = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[ApprovalView]:
    """Newest first: those that ask one of the key's roles, and those of one's own runs."""
    return service.list_approvals(system, caller, status=status, run_id=run_id, cursor=cursor, limit=limit)


@router.get("/{approval_id}", responses=documented(404))
def get_approval(system: SystemDep, caller: Caller, approval_id: str) -> ApprovalView:
    """The call exactly as it would be sent, who must agree, and who has."""
    return service.get_approval(system, caller, approval_id)


@router.post("/{approval_id}/decision", responses=documented(403, 404, 409))
def decide(system: SystemDep, caller: Caller, approval_id: str, body: Decision) -> ApprovalView:
    """Vote. Repeating a decision is harmless. One that comes too late, or on an old revision, gets 409."""
    return service.decide(
        system,
        caller,
        approval_id,
        body.decision,
        revision=body.revision,
        arguments=body.arguments,
        comment=body.comment,
    )


# MERGED Routes for cover during an absence.
cover_router = APIRouter(prefix="/covers", tags=["Cover"])


class NewCover(Body):
    deputy: str
    until: str
    """A time, or the last day, in the workspace's time zone."""
    since: str | None = None
    """By default, now."""
    absent: str | None = None
    """By default, the caller. Only an admin may name someone else."""


@cover_router.get("")
def list_covers(
    gateway: GatewayDep, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE
) -> Page[CoverView]:
    """Those that the caller is a party to. An auditor sees all of the tenant's."""
    return cover.list_covers(gateway, caller, cursor=cursor, limit=limit)


@cover_router.post("", status_code=201, responses=documented(403, 409))
def name_cover(system: SystemDep, caller: Caller, body: NewCover) -> CoverView:
    """Name who votes for someone while they are away."""
    return cover.name_cover(
        system.gateway, system.settings, caller, body.deputy, body.until, since=body.since, absent=body.absent
    )


@cover_router.delete("/{cover_id}", responses=documented(403, 404))
def withdraw_cover(gateway: GatewayDep, caller: Caller, cover_id: str) -> CoverView:
    """Votes cast under it stop counting for every call that has not started."""
    return cover.withdraw_cover(gateway, caller, cover_id)
