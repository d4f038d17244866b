"""Routes that verify, export, search and erase the audit log, and place legal holds."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.audit.evidence import Bundle
from pawl.audit.search import Hit
from pawl.audit.statements import Checkpoint
from pawl.audit.verification import VerificationReport
from pawl.console.downloads import JsonLines, search_export
from pawl.domain.errors import InvalidRequest
from pawl.domain.views import Page
from pawl.features.audit import evidence, holds, retention, sealing, search, verification
from pawl.features.audit.holds import Hold, HoldScope
from pawl.features.audit.retention import ErasureReport
from pawl.features.audit.search import ExportFormat, Search
from pawl.gateway.inputs import DEFAULT_PAGE, MAX_PAGE

router = APIRouter(prefix="/audit", tags=["Audit"])
retention_router = APIRouter(prefix="/audit", tags=["Retention"])

_SINCE = Query(ge=0, description="The size of an earlier checkpoint.")


class VerificationRequest(Body):
    checkpoint: Checkpoint | None = None
    """A signed tree head that the auditor saved earlier. The log must have only grown since."""


class PagedSearch(Search):
    cursor: str | None = None
    """Where to continue the search: the `next` value from the previous page of results."""
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = DEFAULT_PAGE
    """The most items to return."""


class ExportedSearch(Search):
    format: ExportFormat = "jsonl"
    """The format of the download."""


class Erasure(Body):
    run: str | None = None
    """The id of the run to erase."""
    older_than: str | None = None
    """Instead of `run`: erase everything older than this duration, such as 90d."""
    reason: str = ""
    """The reason for the erasure, which is recorded in the audit log. Required, except in a dry run."""
    dry_run: bool = False
    """Only report what would be erased."""


class NewHold(Body):
    scope: HoldScope
    target: str | None = None
    """The id of the run or the user whose data the legal hold protects from erasure."""
    reason: str
    """The reason for the legal hold, such as a case number."""


@router.post("/verify")
def verify_journal(system: SystemDep, caller: Caller, body: VerificationRequest | None = None) -> VerificationReport:
    """Check that the tenant's audit log has not been changed. A log that fails is still a 200: read `ok`."""
    return verification.verify_against(system, caller, body.checkpoint if body else None)


@router.get("/export", response_class=JsonLines)
def export_journal(system: SystemDep, caller: Caller) -> JsonLines:
    """Sign the tenant's audit log up to its newest event, and download it as JSON Lines. The export is recorded."""
    return JsonLines(evidence.export_journal(system, caller))


@router.get("/evidence/{run_id}", responses=documented(404))
def get_evidence(system: SystemDep, caller: Caller, run_id: str, since: Annotated[int | None, _SINCE] = None) -> Bundle:
    """Get one run's events, approvals, definitions and proofs, as a bundle that can be verified offline."""
    return evidence.gather_evidence(system, caller, run_id, since)


@router.get("/checkpoint")
def get_checkpoint(system: SystemDep, caller: Caller) -> Checkpoint:
    """Sign the log up to its newest event, and return the signed tree head. Save it to verify later logs against."""
    return sealing.take_checkpoint(system, caller)


@router.get("/proofs/inclusion", responses=documented(404))
def prove_inclusion(
    system: SystemDep,
    caller: Caller,
    stream: Annotated[str, Query(description="A run's id, or admin:TENANT.")],
    seq: Annotated[int, Query(description="The event's number in the stream.")],
) -> evidence.InclusionProof:
    """Get the proof that the audit log holds an event."""
    return evidence.inclusion_proof(system, caller, stream, seq)


@router.get("/proofs/consistency")
def prove_consistency(system: SystemDep, caller: Caller, since: Annotated[int, _SINCE]) -> evidence.ConsistencyProof:
    """Get the proof that the audit log has only grown since an earlier checkpoint (signed tree head)."""
    return evidence.consistency_proof(system, caller, since)


@router.get("/public-key")
def get_public_key(gateway: GatewayDep, caller: Caller) -> sealing.PublicKeys:
    """Get the log's first and current public keys, with the signatures by which each key vouches for the next."""
    return sealing.public_keys(gateway, caller)


@router.post("/rotate-key")
def rotate_signing_key(system: SystemDep, caller: Caller) -> sealing.PublicKeys:
    """Replace the key that signs every tenant's log. Only an admin of the default tenant may."""
    return sealing.rotate_key(system, caller)


@router.get("/events")
def search_events(system: SystemDep, caller: Caller, query: Annotated[PagedSearch, Query()]) -> Page[Hit]:
    """Search the tenant's events, newest first. The search is itself recorded."""
    return search.search_events(
        system.gateway, system.settings, caller, _terms(query), cursor=query.cursor, limit=query.limit
    )


@router.get("/events/export", response_class=StreamingResponse)
def export_events(system: SystemDep, caller: Caller, query: Annotated[ExportedSearch, Query()]) -> StreamingResponse:
    """Download every result of a search, as CSV or JSON Lines. The export is itself recorded."""
    chunks = search.export_events(system.gateway, system.settings, caller, _terms(query), query.format)
    return search_export(chunks, query.format)


def _terms(query: Search) -> Search:
    return Search(**query.model_dump(include=set(Search.model_fields)))


@retention_router.post("/erasures", responses=documented(404, 409))
def erase_runs(system: SystemDep, caller: Caller, body: Erasure) -> ErasureReport:
    """Erase a finished run and the later runs that were given its text, or all runs older than a duration."""
    if body.run is not None and body.older_than is None:
        return retention.erase_run(system.gateway, caller, body.run, body.reason, dry_run=body.dry_run)
    if body.older_than is not None and body.run is None:
        return retention.erase_older(system.gateway, caller, body.older_than, body.reason, dry_run=body.dry_run)
    raise InvalidRequest("Give exactly one of 'run' and 'older_than'.", code="conflicting_options")


@retention_router.post("/holds", status_code=201, responses=documented(404, 410))
def place_hold(system: SystemDep, caller: Caller, body: NewHold) -> Hold:
    """Place a legal hold. Once the response is sent, nothing that the hold covers is erased."""
    return holds.place_hold(system.gateway, caller, body.scope, body.target, body.reason)


@retention_router.get("/holds")
def list_holds(
    gateway: GatewayDep,
    caller: Caller,
    released: Annotated[bool, Query(description="Include the holds that have been released.")] = False,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[Hold]:
    """List the legal holds in force."""
    return holds.list_holds(gateway, caller, released=released, cursor=cursor, limit=limit)


@retention_router.delete("/holds/{hold_id}", responses=documented(404))
def release_hold(
    gateway: GatewayDep,
    caller: Caller,
    hold_id: str,
    reason: Annotated[str, Query(description="Why, for the audit log.")] = "",
) -> Hold:
    """Release a legal hold. What it covered may be erased again, by retention too."""
    return holds.release_hold(gateway, caller, hold_id, reason)
