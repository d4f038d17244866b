"""Four-eyes."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console.context import Visit
from pawl.features.proposals import service

router = APIRouter()


@router.get("/proposals")
def list_proposals(visit: Visit, cursor: str | None = None) -> Response:
    found = service.list_proposals(visit.system, visit.user, cursor)
    return visit.page("proposals.html", found=found, may_propose=service.may_propose(visit.system, visit.user))


@router.post("/proposals")
def propose(visit: Visit, reason: Annotated[str, Form()] = "") -> Response:
    return visit.done(f"/proposals/{service.propose(visit.system, visit.user, reason).id}")


@router.get("/proposals/{proposal_id}")
def show_proposal(visit: Visit, proposal_id: str) -> Response:
    return visit.page("proposal.html", proposal=service.get_proposal(visit.system, visit.user, proposal_id))


@router.post("/proposals/{proposal_id}/decision")
def decide(
    visit: Visit,
    proposal_id: str,
    decision: Annotated[service.Decision, Form()],
    comment: Annotated[str, Form()] = "",
) -> Response:
    decided = service.decide(visit.system, visit.user, proposal_id, decision, comment)
    return visit.done(f"/proposals/{decided.id}", "saved")
