"""Routes for cover during an absence."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Cursor, Limit, Served
from pawl.api.problems import documented
from pawl.domain.views import Page
from pawl.operations.approving import cover
from pawl.operations.approving.cover import CoverView
from pawl.operations.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/covers", tags=["Cover"])


class NewCover(Body):
    deputy: str
    until: str
    """A time, or the last day, in the workspace's time zone."""
    since: str | None = None
    """By default, now."""
    absent: str | None = None
    """By default, the caller. Only an admin may name someone else."""


@router.get("")
def list_covers(system: Served, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE) -> Page[CoverView]:
    """Those that the caller is a party to. An auditor sees all of the tenant's."""
    return cover.list_covers(system, caller, cursor=cursor, limit=limit)


@router.post("", status_code=201, responses=documented(403, 409))
def name_cover(system: Served, caller: Caller, body: NewCover) -> CoverView:
    """Name who votes for someone while they are away."""
    return cover.name_cover(system, caller, body.deputy, body.until, since=body.since, absent=body.absent)


@router.delete("/{cover_id}", responses=documented(403, 404))
def withdraw_cover(system: Served, caller: Caller, cover_id: str) -> CoverView:
    """Votes cast under it stop counting for every call that has not started."""
    return cover.withdraw_cover(system, caller, cover_id)
