"""Routes for auditors: verifying, exporting, and proofs."""

from typing import Annotated

from fastapi import APIRouter, Query

from pawl.api.dependencies import Body, Caller, Served
from pawl.api.problems import documented
from pawl.audit.evidence import Bundle
from pawl.audit.findings import Report
from pawl.audit.statements import Checkpoint
from pawl.console.downloads import JsonLines
from pawl.operations.audit import evidence, export, sealing, verification

router = APIRouter(prefix="/audit", tags=["Audit"], responses=documented(403))

_SINCE = Query(ge=0, description="The size of an earlier checkpoint.")


class Verification(Body):
    checkpoint: Checkpoint | None = None
    """One that the auditor kept from earlier."""


@router.post("/verify")
def verify_journal(system: Served, caller: Caller, body: Verification | None = None) -> Report:
    """Check the tenant's log. A log that fails is still a 200: read `ok`."""
    return verification.verify_against(system, caller, body.checkpoint if body else None)


@router.get("/export", response_class=JsonLines)
def export_journal(system: Served, caller: Caller) -> JsonLines:
    """The tenant's whole log, sealed, as JSON Lines. The export is recorded in it."""
    return JsonLines(export.export_journal(system, caller))


@router.get("/evidence/{run_id}", responses=documented(404))
def get_evidence(system: Served, caller: Caller, run_id: str, since: Annotated[int | None, _SINCE] = None) -> Bundle:
    """One run's events, approvals, definitions and proofs, to be verified offline."""
    return evidence.gather_evidence(system, caller, run_id, since)


@router.get("/checkpoint")
def get_checkpoint(system: Served, caller: Caller) -> Checkpoint:
    """Seal what is new, and give the signed checkpoint. Keep it: later logs must extend it."""
    return sealing.take_checkpoint(system, caller)


@router.get("/proofs/inclusion", responses=documented(404))
def prove_inclusion(system: Served, caller: Caller, stream: str, seq: int) -> evidence.InclusionProof:
    """That the log holds this event."""
    return evidence.inclusion_proof(system, caller, stream, seq)


@router.get("/proofs/consistency")
def prove_consistency(system: Served, caller: Caller, since: Annotated[int, _SINCE]) -> evidence.ConsistencyProof:
    """That the log has only grown since an earlier checkpoint."""
    return evidence.consistency_proof(system, caller, since)


@router.get("/public-key")
def get_public_key(system: Served, caller: Caller) -> sealing.PublicKeys:
    """The first and the current signing key, with the endorsements between them."""
    return sealing.public_keys(system, caller)


@router.post("/rotate-key")
def rotate_signing_key(system: Served, caller: Caller) -> sealing.PublicKeys:
    """Replace the key that all tenants share. For admins of the default tenant."""
    return sealing.rotate_key(system, caller)
