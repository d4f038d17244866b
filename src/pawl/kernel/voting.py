"""Recording a vote on an approval. A repeated vote is ignored; one that contradicts a closed approval is an error."""

from dataclasses import dataclass
from typing import Literal

from pawl.domain.approvals import Approval, Voter, describe_approvers
from pawl.domain.errors import Conflict, Forbidden, InvalidRequest
from pawl.domain.events import ApprovalClosed, ApprovalEdited, ApprovalVoted
from pawl.domain.users import User
from pawl.domain.values import JsonObject, same_json
from pawl.kernel.approvals import as_recorded, expire
from pawl.kernel.loop import Kernel
from pawl.kernel.protocols import KernelTransaction


@dataclass(frozen=True)
class Ballot:
    """One person's decision on an approval, perhaps with edited arguments."""

    decision: Literal["approve", "reject"]
    revision: int | None = None
    arguments: JsonObject | None = None
    comment: str = ""
    scanned_arguments: JsonObject | None = None
    """The approver's edited arguments after a scan for personal data, if that was done ahead of the transaction."""


def vote(tx: KernelTransaction, kernel: Kernel | None, approval: Approval, user: User, ballot: Ballot) -> None:
    """Record a vote, and close the approval if that decides it. `kernel` is needed only to check edited arguments."""
    if approval.status == "pending" and (expiry := expire(approval, tx.now)):
        tx.append(expiry)
    earlier = approval.votes.get(user.actor)
    identities = tx.voter_identities(user)
    voter = _voter_for(approval, user, identities)
    tx.access.require_clearance(user, tx.run.classification, "This run")
    call = tx.run.calls[approval.call]
    edit = None if ballot.arguments is None else _masked_edit(tx, approval, ballot.arguments, ballot.scanned_arguments)
    if edit is not None and ballot.decision == "reject":
        message = "Arguments can be edited only when approving. Leave them out to reject."
        raise InvalidRequest(message, code="conflicting_options")
    if edit is not None and (same_json(edit, approval.arguments) or same_json(edit, call.requested)):
        edit = None
    is_repeat = earlier and earlier.decision == ballot.decision and edit is None
    if is_repeat and not _replaces_void_vote(approval, voter):
        return
    if (ballot.revision or 1) != approval.revision:
        raise Conflict(
            f"The call has changed and is now at revision {approval.revision}. "
            f"Read it again, then decide with revision {approval.revision}.",
            code="approval_changed",
        )
    if approval.status != "pending":
        if edit is None and approval.status == {"approve": "approved", "reject": "rejected"}[ballot.decision]:
            return
        message = f"This approval is already {approval.status}, so the decision changes nothing."
        raise Conflict(message, code="approval_closed")
    if edit is not None:
        assert kernel, "an edit is judged afresh"
        if not approval.best_identity(identities[:1]):
            message = f"Covering for {voter.represents} lets you approve or reject this, but not edit it."
            raise Forbidden(message, code="edit_not_allowed")
        _edit(tx, kernel, approval, user, edit)
        voter = identities[0]
    _cast(tx, approval, as_recorded(voter, approval.requirements), ballot)


def _replaces_void_vote(approval: Approval, voter: Voter) -> bool:
    """Tell whether the voter's earlier vote has stopped counting because the approval's approvers changed."""
    earlier = Voter.of(voter.actor, approval.votes[voter.actor])
    return approval.status == "pending" and not approval.best_identity([earlier])


def _voter_for(approval: Approval, user: User, identities: list[Voter]) -> Voter:
    """Choose the identity under which the user votes. Raises `Forbidden` if none may decide this approval."""
    if voter := approval.best_identity(identities):
        return voter
    if user.id in approval.interested:
        raise Forbidden("You started this run, so someone else has to decide.", code="own_request")
    if approval.is_routed:
        asked = "; and ".join(describe_approvers(need) for need in approval.requirements)
        raise Forbidden(f"{user.id} may not decide this. It asks {asked}.", code="not_an_approver")
    if not approval.audience:
        raise Forbidden("Only the user who started this run can confirm this call.", code="not_an_approver")
    message = f"{user.id} may not decide this. That takes a key with the role {' or '.join(approval.audience)}."
    raise Forbidden(message, code="not_an_approver")


def _masked_edit(
    tx: KernelTransaction, approval: Approval, typed: JsonObject, scanned: JsonObject | None
) -> JsonObject:
    """Mask an approver's edited arguments. An argument that the approver left unchanged keeps its placeholders."""
    shown = tx.run.shown_to_approver(approval, tx.values)
    same = {name for name in typed.keys() & shown.keys() if same_json(typed[name], shown[name])}
    edited = {name: argument for name, argument in (scanned or typed).items() if name not in same}
    changed = tx.mask_arguments(edited, by_person=True)
    return {name: argument for name, argument in approval.arguments.items() if name in same} | changed


def _edit(tx: KernelTransaction, kernel: Kernel, approval: Approval, user: User, arguments: JsonObject) -> None:
    """Check a call with an approver's edited arguments against policy, and record it as the approval's new revision."""
    call = tx.run.calls[approval.call]
    if call.purpose == "approval":
        message = "This approval has nothing to edit. Reject it, and say in the comment what should change."
        raise InvalidRequest(message, code="edit_not_allowed")
    if call.started:
        message = "This call has been sent before with these arguments, so they cannot change. Reject it instead."
        raise Conflict(message, code="edit_not_allowed")
    judgement = kernel.gate.judge_edit(tx, kernel.snapshot(tx).agent, call, arguments)
    if judgement.request is None:
        message = f"The edit is refused, and the approval is unchanged. {judgement.decision.reason}"
        raise InvalidRequest(message, code="invalid_edit")
    edited = ApprovalEdited(approval=approval.id, by=user.id, arguments=kernel.gate.without_bound(call, arguments))
    tx.append(edited, user.actor)
    tx.append(judgement.decision)
    tx.append(judgement.request)


def _cast(tx: KernelTransaction, approval: Approval, voter: Voter, ballot: Ballot) -> None:
    voted = ApprovalVoted(
        approval=approval.id,
        revision=approval.revision,
        by=voter.name,
        roles=voter.roles,
        attributes=dict(voter.attributes),
        covering=voter.covering,
        decision=ballot.decision,
    )
    # Validation would make a plain text of a comment that has been scanned.
    tx.append(voted.model_copy(update={"comment": ballot.comment}), voter.actor)
    if ballot.decision == "reject":
        comment = approval.votes[voter.actor].comment  # masked by now
        reason = f"Their comment: {comment}" if comment else ""
        tx.append(ApprovalClosed(approval=approval.id, status="rejected", reason=reason))
    elif not approval.open_requirements:
        tx.append(ApprovalClosed(approval=approval.id, status="approved"))
