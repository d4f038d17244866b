"""Requesting approvals, reminding approvers, expiry, and checking that the votes still suffice when a call starts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from pawl.domain.approvals import Approval, Voter, merge_requirements
from pawl.domain.events import (
    ApprovalClosed,
    ApprovalEscalated,
    ApprovalReminded,
    ApprovalRequested,
    Reading,
    Requirement,
    Route,
)
from pawl.domain.run import Call
from pawl.domain.values import JsonObject, new_id, same_json
from pawl.kernel.protocols import KernelTransaction
from pawl.workspace.rules import Quorum, Rule

EXPIRED = "Nobody approved it in time."

_RESEND = "This call was sent before, and may already have taken effect."
_CHANGED = "The facts have changed since this was approved."


@dataclass(frozen=True)
class ApprovalTerms:
    """What approvers agree to: a call's arguments, its tool's version and the data read for them from tools.

    A change to any of these makes a new revision of the approval, which needs new votes.
    """

    arguments: JsonObject
    tool_version: str = ""
    readings: tuple[Reading, ...] = ()


def requirements_of(rules: Iterable[Rule], now: datetime) -> tuple[Requirement, ...]:
    """Return who must approve, how many and by when, for each rule that asks for approval. No user is looked up yet."""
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
            route=_route_of(quorum),
            remind_every=quorum.remind.every if quorum.remind else 0,
            reminders=quorum.remind.times if quorum.remind else 0,
        )
        for rule, quorum in quorums.items()
    )


def _route_of(quorum: Quorum) -> Route | None:
    return Route(who=quorum.who, same=quorum.same, fallback=quorum.fallback) if quorum.who or quorum.same else None


def approval_needed(
    tx: KernelTransaction, call: Call, terms: ApprovalTerms, needs: tuple[Requirement, ...], reason: str
) -> ApprovalRequested | None:
    """Return the event that asks approvers about this exact call, or None if the votes so far suffice."""
    approval = call.approval
    if approval is None:
        if not needs:
            return None
        return ApprovalRequested(
            approval=new_id("apr"),
            call=call.id,
            revision=1,
            tool_version=terms.tool_version,
            requirements=with_resolved_routes(needs, tx.resolve_route),
            reason=reason,
            readings=terms.readings,
        )
    needs = with_resolved_routes(merge_requirements(approval.requirements, needs), tx.resolve_route)
    is_outdated = has_new_facts(approval, terms.readings)
    changed = not same_json(terms.arguments, approval.arguments) or terms.tool_version != approval.tool_version
    used_up = approval.spent or approval.status not in ("pending", "approved")  # an operator's retry asks again
    revised = changed or used_up or is_outdated
    voters = [] if revised else [as_recorded(tx.refresh_voter(voter), needs) for voter in approval.approvers]
    if not (unmet := approval.unmet(needs, voters)):
        return None
    # Whoever is asked again gets the whole window. Only a clock that is still running goes on.
    running = approval.open_requirements if approval.status == "pending" else []
    warnings = [_RESEND] if call.outcome_unknown else []
    if is_outdated:
        warnings.append(_CHANGED)
    return ApprovalRequested(
        approval=approval.id,
        call=call.id,
        revision=approval.revision + 1 if revised else approval.revision,
        tool_version=terms.tool_version,
        requirements=_with_new_deadlines(needs, [need for need in unmet if need not in running], tx.now),
        reason=" ".join([*warnings, reason]).strip() or approval.reason,
        lapsed_votes=_lapsed_votes(approval, voters),
        readings=terms.readings,
        facts_changed=is_outdated,
    )


def has_new_facts(approval: Approval, readings: Iterable[Reading]) -> bool:
    """Tell whether the data just read from tools for a call's approval differs from what approvers were shown."""
    agreed = {reading.rule: reading.model_dump() for reading in approval.readings}
    return not all(same_json(reading.model_dump(), agreed.get(reading.rule)) for reading in readings)


def reroute(tx: KernelTransaction, approval: Approval) -> bool:
    """Look up a pending approval's approvers again, such as a new manager. Return whether they changed."""
    if approval.status != "pending" or not tx.is_directory_readable():
        return False
    needs = with_resolved_routes(approval.requirements, tx.resolve_route)
    if needs == approval.requirements:
        return False
    moved = [need for need in needs if need not in approval.requirements]
    restated = ApprovalRequested(
        approval=approval.id,
        call=approval.call,
        revision=approval.revision,
        tool_version=approval.tool_version,
        requirements=_with_new_deadlines(needs, moved, tx.now),
        reason=approval.reason,
        origins=approval.origins,
        readings=approval.readings,
    )
    tx.append(restated)
    if not approval.open_requirements:  # the new approvers had already agreed, for another rule
        tx.append(ApprovalClosed(approval=approval.id, status="approved"))
    return True


def as_recorded(voter: Voter, needs: Iterable[Requirement]) -> Voter:
    """Return a voter with only the attributes that decide who may approve, so that the journal stores no others."""
    asked = {need.route.same for need in needs if need.route}
    return replace(voter, attributes={name: value for name, value in voter.attributes.items() if name in asked})


def with_resolved_routes(needs: Iterable[Requirement], follow: Callable[[Route], Route]) -> tuple[Requirement, ...]:
    """Return the requirements with each one's approvers looked up by `follow`, such as the requester's manager."""
    return tuple(need.model_copy(update={"route": follow(need.route)}) if need.route else need for need in needs)


def _with_new_deadlines(
    needs: Iterable[Requirement], renewed: list[Requirement], now: datetime
) -> tuple[Requirement, ...]:
    return tuple(
        need.model_copy(update={"expires_at": now + timedelta(seconds=need.window)}) if need in renewed else need
        for need in needs
    )


def _lapsed_votes(approval: Approval, voters: Iterable[Voter]) -> tuple[str, ...]:
    """Return the ids of the voters whose roles or attributes have changed since they voted on the approval."""
    return tuple(voter.actor for voter in voters if voter != Voter.of(voter.actor, approval.votes[voter.actor]))


def expire(approval: Approval, now: datetime) -> ApprovalClosed | ApprovalEscalated | None:
    """Return the event that expires or escalates an overdue approval, or None if it is not overdue."""
    overdue = [need for need in approval.open_requirements if need.expires_at <= now]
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


def remind(approval: Approval, now: datetime) -> ApprovalReminded | None:
    """Return the event that reminds approvers, if one is due. Reminders missed during downtime become one."""
    due = approval.remind_at
    return ApprovalReminded(approval=approval.id) if due and due <= now else None
