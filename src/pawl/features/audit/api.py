"""Routes for auditors: verifying, exporting, and proofs."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.audit.evidence import Bundle
from pawl.audit.search import Hit
from pawl.audit.statements import Checkpoint
from pawl.audit.verification import Report
from pawl.console.downloads import JsonLines
from pawl.domain.errors import InvalidRequest
from pawl.domain.views import Page
from pawl.features.audit import evidence, holds, retention, sealing, search, verification
from pawl.features.audit.holds import Hold, HoldScope
from pawl.features.audit.retention import ErasureReport
from pawl.features.audit.search import ExportFormat, Search
from pawl.gateway.inputs import DEFAULT_PAGE, MAX_PAGE

router = APIRouter(prefix="/audit", tags=["Audit"], responses=documented(403))

_SINCE = Query(ge=0, description="The size of an earlier checkpoint.")


class Verification(Body):
    checkpoint: Checkpoint | None = None
    """One that the auditor kept from earlier."""


@router.post("/verify")
def verify_journal(system: SystemDep, caller: Caller, body: Verification | None = None) -> Report:
    """Check the tenant's log. A log that fails is still a 200: read `ok`."""
    return verification.verify_against(system, caller, body.checkpoint if body else None)


@router.get("/export", response_class=JsonLines)
def export_journal(system: SystemDep, caller: Caller) -> JsonLines:
    """The tenant's whole log, sealed, as JSON Lines. The export is recorded in it."""
    return JsonLines(evidence.export_journal(system, caller))


@router.get("/evidence/{run_id}", responses=documented(404))
def get_evidence(system: SystemDep, caller: Caller, run_id: str, since: Annotated[int | None, _SINCE] = None) -> Bundle:
    """One run's events, approvals, definitions and proofs, to be verified offline."""
    return evidence.gather_evidence(system, caller, run_id, since)


@router.get("/checkpoint")
def get_checkpoint(system: SystemDep, caller: Caller) -> Checkpoint:
    """Seal what is new, and give the signed checkpoint. Keep it: later logs must extend it."""
    return sealing.take_checkpoint(system, caller)


@router.get("/proofs/inclusion", responses=documented(404))
def prove_inclusion(system: SystemDep, caller: Caller, stream: str, seq: int) -> evidence.InclusionProof:
    """That the log holds this event."""
    return evidence.inclusion_proof(system, caller, stream, seq)


@router.get("/proofs/consistency")
def prove_consistency(system: SystemDep, caller: Caller, since: Annotated[int, _SINCE]) -> evidence.ConsistencyProof:
    """That the log has only grown since an earlier checkpoint."""
    return evidence.consistency_proof(system, caller, since)


@router.get("/public-key")
def get_public_key(gateway: GatewayDep, caller: Caller) -> sealing.PublicKeys:
    """The first and the current signing key, with the endorsements between them."""
    return sealing.public_keys(gateway, caller)


@router.post("/rotate-key")
def rotate_signing_key(system: SystemDep, caller: Caller) -> sealing.PublicKeys:
    """Replace the key that all tenants share. For admins of the default tenant."""
    return sealing.rotate_key(system, caller)


search_router = APIRouter(prefix="/audit/events", tags=["Audit"], responses=documented(403))

_MEDIA_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}


class PagedSearch(Search):
    cursor: str | None = None
    """The `next` of the page before."""
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = DEFAULT_PAGE


class ExportedSearch(Search):
    format: ExportFormat = "jsonl"


@search_router.get("")
def search_events(system: SystemDep, caller: Caller, query: Annotated[PagedSearch, Query()]) -> Page[Hit]:
    """The tenant's events, newest first. The search is itself recorded."""
    return search.search_events(
        system.gateway, system.settings, caller, _terms(query), cursor=query.cursor, limit=query.limit
    )


@search_router.get("/export", response_class=StreamingResponse)
def export_events(system: SystemDep, caller: Caller, query: Annotated[ExportedSearch, Query()]) -> StreamingResponse:
    """Every result of a search, as CSV or JSON Lines. The export is itself recorded."""
    chunks = search.export_events(system.gateway, system.settings, caller, _terms(query), query.format)
    headers = {"Content-Disposition": f'attachment; filename="events.{query.format}"'}
    return StreamingResponse(chunks, headers=headers, media_type=_MEDIA_TYPES[query.format])


def _terms(query: Search) -> Search:
    return Search(**query.model_dump(include=set(Search.model_fields)))


retention_router = APIRouter(prefix="/audit", tags=["Retention"], responses=documented(403))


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


@retention_router.post("/erasures", responses=documented(404, 409))
def erase_runs(system: SystemDep, caller: Caller, body: Erasure) -> ErasureReport:
    """Destroy a finished run and the later ones that were shown it, or all that are older than a duration."""
    if body.run is not None and body.older_than is None:
        return retention.erase_run(system, caller, body.run, body.reason, dry_run=body.dry_run)
    if body.older_than is not None and body.run is None:
        return retention.erase_older(system, caller, body.older_than, body.reason, dry_run=body.dry_run)
    raise InvalidRequest("Give exactly one of 'run' and 'older_than'.", code="conflicting_options")


@retention_router.post("/holds", status_code=201, responses=documented(404, 410))
def place_hold(system: SystemDep, caller: Caller, body: NewHold) -> Hold:
    """Place a legal hold. Once this answers, nothing that it covers is erased."""
    return holds.place_hold(system, caller, body.scope, body.target, body.reason)


@retention_router.get("/holds")
def list_holds(
    gateway: GatewayDep, caller: Caller, released: bool = False, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE
) -> Page[Hold]:
    """List the legal holds in force, and with `released` the past ones too."""
    return holds.list_holds(gateway, caller, released=released, cursor=cursor, limit=limit)


@retention_router.delete("/holds/{hold_id}", responses=documented(404))
def release_hold(gateway: GatewayDep, caller: Caller, hold_id: str, reason: str = "") -> Hold:
    """Release a legal hold. What it covered may be erased again, by retention too."""
    return holds.release_hold(gateway, caller, hold_id, reason)
