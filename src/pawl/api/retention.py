"""Routes for erasure and legal holds."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Cursor, Limit, Served
from pawl.api.problems import documented
from pawl.domain.errors import InvalidRequest
from pawl.domain.views import Page
from pawl.operations.audit import holds, retention
from pawl.operations.audit.holds import Hold, HoldScope
from pawl.operations.audit.retention import ErasureReport
from pawl.operations.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/audit", tags=["Retention"], responses=documented(403))


class Erasure(Body):
    run: str | None = None
    older_than: str | None = None
    """A duration such as 90d."""
    reason: str = ""
    """Required, except in a dry run."""
    dry_run: bool = False


class NewHold(Body):
    scope: HoldScope
    target: str | None = None
    """The id of the run or the user."""
    reason: str


@router.post("/erasures", responses=documented(404, 409))
def erase_runs(system: Served, caller: Caller, body: Erasure) -> ErasureReport:
    """Destroy a finished run and the later ones that were shown it, or all that are older than a duration."""
    if body.run is not None and body.older_than is None:
        return retention.erase_run(system, caller, body.run, body.reason, dry_run=body.dry_run)
    if body.older_than is not None and body.run is None:
        return retention.erase_older(system, caller, body.older_than, body.reason, dry_run=body.dry_run)
    raise InvalidRequest("Give exactly one of 'run' and 'older_than'.")


@router.post("/holds", status_code=201, responses=documented(404, 410))
def place_hold(system: Served, caller: Caller, body: NewHold) -> Hold:
    """Place a legal hold. Once this answers, nothing that it covers is erased."""
    return holds.place_hold(system, caller, body.scope, body.target, body.reason)


@router.get("/holds")
def list_holds(
    system: Served, caller: Caller, released: bool = False, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE
) -> Page[Hold]:
    """List the legal holds in force, and with `released` the past ones too."""
    return holds.list_holds(system, caller, released=released, cursor=cursor, limit=limit)


@router.delete("/holds/{hold_id}", responses=documented(404))
def release_hold(system: Served, caller: Caller, hold_id: str, reason: str = "") -> Hold:
    """Release a legal hold. What it covered may be erased again, by retention too."""
    return holds.release_hold(system, caller, hold_id, reason)
