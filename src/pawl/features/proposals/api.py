"""Routes for proposals, by which a second person accepts changed tools, agents and policy."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.features.proposals import service
from pawl.features.proposals.service import Decision, Proposal, Proposals
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/proposals", tags=["Four-eyes"])


class NewProposal(Body):
    reason: str
    """What the person who reviews the change should know."""


class ProposalDecision(Body):
    decision: Decision
    comment: str = ""
    """A comment for the proposer and the audit log."""


@router.get("")
def list_proposals(system: SystemDep, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE) -> Proposals:
    """List proposals, newest first, and the files on the server's disk that nobody has accepted."""
    return service.list_proposals(system.gateway, system.root, caller, cursor, limit)


@router.post("", status_code=201, responses=documented(409))
def propose(system: SystemDep, caller: Caller, body: NewProposal) -> Proposal:
    """Submit the tools, agents and policy on the server's disk for a second person to accept."""
    return service.propose(system, caller, body.reason)


@router.get("/{proposal_id}", responses=documented(404))
def get_proposal(gateway: GatewayDep, caller: Caller, proposal_id: str) -> Proposal:
    """Show a proposed change's diff, how it would have decided past calls, and how it changes what a hijacked model
    could do.
    """
    return service.get_proposal(gateway, caller, proposal_id)


@router.post("/{proposal_id}/decision", responses=documented(404, 409))
def decide_proposal(system: SystemDep, caller: Caller, proposal_id: str, body: ProposalDecision) -> Proposal:
    """Accept or reject a proposed change to the workspace. Its proposer can only reject it, which withdraws it."""
    return service.decide(system, caller, proposal_id, body.decision, body.comment)
