"""The rows that are derived from a run's events. Writing and verifying both derive them here."""

from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, TypeAlias

import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.approvals import NAME, Approval, Trait, approver_groups, unresolved
from pawl.domain.events import Event
from pawl.domain.run import Run
from pawl.domain.switches import RunScope
from pawl.domain.values import digest, stamp, to_json
from pawl.workspace import fields

Row: TypeAlias = dict[str, Any]


def spaced(names: list[str]) -> str:
    """Join names into a text that SQL can search with LIKE '% name %'."""
    return f" {' '.join(sorted(names))} "


def run_row(run: Run) -> Row:
    return {
        "id": run.id,
        "tenant": run.tenant,
        "actor": run.user.actor,
        "user_id": run.user.id,
        "agent": run.created.agent,
        "model": run.asked_model,
        "classification": run.classification,
        "tools": spaced([name for name in RunScope.of(run).tools if fields.NAME.fullmatch(name)]),
        "status": run.status,
        "reason": run.ending and run.ending.reason,
        "switch": run.ending.switch if run.ending else run.stops.held and run.stops.held.switch,
        "waiting_for": run.waiting_for,
        "cut_short": run.stops.cut_off_request + len(run.stops.cut_off_calls),
        "doubts": len(run.calls_at("in_doubt")),
        "steps": len(run.steps),
        "tokens": run.usage.tokens,
        "seq": run.seq,
        "created_at": stamp(run.created_at),
        "updated_at": stamp(run.updated_at),
        "idempotency_key": run.created.idempotency_key,
        "conversation": run.created.conversation_key if run.created.conversation else None,
    }


def approval_row(run: Run, approval: Approval, changed_at: datetime) -> Row:
    """Build an approval's row. `changed_at` is the time of its latest event."""
    return {
        "id": approval.id,
        "tenant": run.tenant,
        "run_id": run.id,
        "requester": approval.requester,
        "status": approval.status,
        "expires_at": approval.expires_at and stamp(approval.expires_at),
        "changed_at": stamp(changed_at),
        "waited_ms": max(0, (changed_at - approval.created_at) // timedelta(milliseconds=1)),
    }


def search_terms(run: Run, event: Event) -> tuple[str | None, str | None]:
    """Return the tool name and the policy decision or vote by which audit searches find an event.

    Either may be None. The event must already be applied to `run`.
    """
    values = event.__dict__
    call = run.approvals[values["approval"]].call if event.type.startswith("approval.") else values.get("call")
    tool = run.calls[call].tool if call else None
    return tool if tool and fields.NAME.fullmatch(tool) else None, values.get("decision")


Relation: TypeAlias = Literal["asked", "route", "confirmation", "voted", "vote_stands", "service"]
"""How a row of an approval's audience relates to the approval.

- asked: the holders of `role` are asked to vote, or only those with the attribute in `subject`.
- route: a rule looks its approvers up in the directory, by the route in `subject`.
- confirmation: the requester is asked to confirm the call.
- voted: the user in `subject` has voted, and may go on reading the approval even if no longer asked.
- vote_stands: the user in `subject` has voted on the approval's current revision.
- service: the service in `subject` acts for the requester, and so is not asked.
"""

_approvals, _audience = tables.approvals.c, tables.approval_audience.c


class AudienceMember(NamedTuple):
    """A role, person or service involved in an approval, such as a role that is asked or a person who voted.

    `subject` is a digest, so that no name or attribute is stored.
    """

    relation: Relation
    subject: str = ""
    role: str = ""


def audience_of(approval: Approval) -> set[AudienceMember]:
    """Return the roles, voters and services involved in an approval, as rows of `approval_audience`."""
    members = {AudienceMember("service", digest_of_name(service)) for service in approval.interested[1:]}
    for need in approval.requirements:
        for group in approver_groups(need):
            members.add(AudienceMember("asked", digest_of(group.trait) if group.trait else "", group.role))
        if need.route:
            members.add(AudienceMember("route", digest_of(unresolved(need.route).model_dump())))
        if need.role is None:
            members.add(AudienceMember("confirmation"))
    for vote in approval.votes.values():
        if vote.covering or approval.is_routed:
            members.add(AudienceMember("voted", digest_of_name(vote.by)))
        if approval.status == "pending":
            members.add(AudienceMember("vote_stands", digest_of_name(vote.by)))
    return members


def write_audience(connection: sa.Connection, approval: Approval) -> None:
    """Rewrite an approval's rows in `approval_audience`, which say who is asked and who has voted."""
    connection.execute(sa.delete(tables.approval_audience).where(_audience.approval_id == approval.id))
    if rows := [{"approval_id": approval.id, **member._asdict()} for member in audience_of(approval)]:
        connection.execute(sa.insert(tables.approval_audience), rows)


def delete_approvals(connection: sa.Connection, run_id: str) -> None:
    """Delete a run's rows from the tables `approvals` and `approval_audience`."""
    of_run = sa.select(_approvals.id).where(_approvals.run_id == run_id)
    connection.execute(sa.delete(tables.approval_audience).where(_audience.approval_id.in_(of_run)))
    connection.execute(sa.delete(tables.approvals).where(_approvals.run_id == run_id))


def digest_of(value: Trait | dict[str, object]) -> str:
    """Hash a voter's attribute or a rule for finding approvers, so that the table need not store the value."""
    return digest(to_json(value))[:32]


def digest_of_name(name: str) -> str:
    return digest_of((NAME, name))
