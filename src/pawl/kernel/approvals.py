"""The life of an approval: asking, expiry, and whether the votes still suffice when the call starts."""

import json
from collections.abc import Iterable
from datetime import datetime, timedelta

from pawl.domain.approvals import Approval, Voter, merge
from pawl.domain.events import ApprovalClosed, ApprovalEscalated, ApprovalRequested, Requirement
from pawl.domain.run import Call
from pawl.domain.values import JsonObject, new_id
from pawl.gateway.ledger import Ledger
from pawl.workspace.rules import Quorum, Rule

EXPIRED = "Nobody approved it in time."

_RESEND = "This call was sent before, and may already have taken effect."


def requirements_of(rules: Iterable[Rule], now: datetime) -> tuple[Requirement, ...]:
    quorums = {rule.id: rule.approval or Quorum() for rule in rules if rule.decision == "approve"}
    return tuple(
        Requirement(
            rule=rule,
            role=None if quorum.confirm else quorum.role,
            count=quorum.count,
            window=quorum.expires,
            expires_at=now + timedelta(seconds=quorum.expires),
            escalation_role=quorum.escalate and quorum.escalate.role,
            escalation_window=quorum.escalate.expires if quorum.escalate else 0,
        )
        for rule, quorum in quorums.items()
    )


def outstanding(
    ledger: Ledger, call: Call, arguments: JsonObject, tool_version: str, needs: tuple[Requirement, ...], reason: str
) -> ApprovalRequested | None:
    """What must still be asked before this exact call may start. None if nothing."""
    approval = call.approval
    if approval is None:
        if not needs:
            return None
        return ApprovalRequested(
            approval=new_id("apr"),
            call=call.id,
            revision=1,
            tool_version=tool_version,
            requirements=needs,
            reason=reason,
        )
    needs = merge(approval.requirements, needs)
    changed = not same_arguments(arguments, approval.arguments) or tool_version != approval.tool_version
    used_up = approval.spent or approval.status not in ("pending", "approved")  # an operator's retry asks anew
    revised = changed or used_up
    voters = [] if revised else [_as_of_now(ledger, approval, voter) for voter in approval.approvers]
    unmet = approval.unmet(needs, voters)
    if not unmet:
        return None
    # Whoever is asked again gets the whole window. Only a clock that is still running goes on.
    running = approval.unmet(approval.requirements, approval.approvers) if approval.status == "pending" else []
    renewed = {need: ledger.now + timedelta(seconds=need.window) for need in unmet if need not in running}
    needs = tuple(need.model_copy(update={"expires_at": renewed.get(need, need.expires_at)}) for need in needs)
    return ApprovalRequested(
        approval=approval.id,
        call=call.id,
        revision=approval.revision + revised,
        tool_version=tool_version,
        requirements=needs,
        reason=f"{_RESEND} {reason}".strip() if call.unsure else reason or approval.reason,
        lapsed_votes=tuple(voter.actor for voter in voters if voter.roles != approval.votes[voter.actor].roles),
    )


def same_arguments(one: JsonObject, other: JsonObject) -> bool:
    """Compared as JSON, because to Python true equals 1."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _as_of_now(ledger: Ledger, approval: Approval, voter: Voter) -> Voter:
    return Voter(voter.actor, ledger.still_held(voter.actor, approval.votes[voter.actor].by, voter.roles))


def expire(approval: Approval, now: datetime) -> ApprovalClosed | ApprovalEscalated | None:
    overdue = [need for need in approval.unmet(approval.requirements, approval.approvers) if need.expires_at <= now]
    if not overdue:
        return None
    if any(need.escalated or not need.escalation_role for need in overdue):
        return ApprovalClosed(approval=approval.id, status="expired", reason=EXPIRED)
    requirements = tuple(
        need.model_copy(update={"escalated": True, "expires_at": now + timedelta(seconds=need.escalation_window)})
        if need in overdue
        else need
        for need in approval.requirements
    )
    return ApprovalEscalated(approval=approval.id, requirements=requirements)
