"""Whom an approval concerns, as rows of the table `approval_audience`. `approval_store` searches them."""

from typing import Literal, NamedTuple, TypeAlias

import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.approvals import NAME, Approval, Trait, approver_groups, unresolved
from pawl.domain.values import digest, to_json

Relation: TypeAlias = Literal["asked", "route", "confirmation", "voted", "vote_stands", "service"]
"""
asked          the holders of `role`, or those of them who have the trait `subject`
route          the rule's route `subject`, whomever it has found
confirmation   the requester, who is to confirm
voted          the voter `subject`, who may go on reading the approval though it would not ask them now
vote_stands    the voter `subject`, whose vote on the pending revision stands
service        the service `subject`, which acts for the requester and so is not asked
"""

_approvals, _audience = tables.approvals.c, tables.approval_audience.c


class Member(NamedTuple):
    """One entry in an approval's audience. `subject` is a digest, so the table holds no name or attribute."""

    relation: Relation
    subject: str = ""
    role: str = ""


def audience_of(approval: Approval) -> set[Member]:
    """Derive an approval's audience from its state. Writing and verifying both do it here."""
    members = {Member("service", digest_of_name(service)) for service in approval.interested[1:]}
    for need in approval.requirements:
        for group in approver_groups(need):
            members.add(Member("asked", digest_of(group.trait) if group.trait else "", group.role))
        if need.route:
            members.add(Member("route", digest_of(unresolved(need.route).model_dump())))
        if need.role is None:
            members.add(Member("confirmation"))
    for vote in approval.votes.values():
        if vote.covering or approval.is_routed:
            members.add(Member("voted", digest_of_name(vote.by)))
        if approval.status == "pending":
            members.add(Member("vote_stands", digest_of_name(vote.by)))
    return members


def write_audience(connection: sa.Connection, approval: Approval) -> None:
    """Replace an approval's stored audience with the one that it has."""
    connection.execute(sa.delete(tables.approval_audience).where(_audience.approval_id == approval.id))
    if rows := [{"approval_id": approval.id, **member._asdict()} for member in audience_of(approval)]:
        connection.execute(sa.insert(tables.approval_audience), rows)


def delete_approvals(connection: sa.Connection, run_id: str) -> None:
    """Delete the rows of a run's approvals, with their audiences."""
    of_run = sa.select(_approvals.id).where(_approvals.run_id == run_id)
    connection.execute(sa.delete(tables.approval_audience).where(_audience.approval_id.in_(of_run)))
    connection.execute(sa.delete(tables.approvals).where(_approvals.run_id == run_id))


def digest_of(value: Trait | dict[str, object]) -> str:
    return digest(to_json(value))[:32]


def digest_of_name(name: str) -> str:
    return digest_of((NAME, name))
