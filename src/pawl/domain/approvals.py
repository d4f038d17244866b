"""An approval: who must agree to one call, and who has."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypeAlias

from pawl.domain.events import ApprovalVoted, Origin, Requirement
from pawl.domain.values import JsonObject

ApprovalStatus: TypeAlias = Literal["pending", "approved", "rejected", "expired", "lapsed"]


@dataclass(frozen=True, slots=True)
class Voter:
    actor: str
    roles: tuple[str, ...]


@dataclass(slots=True)
class Approval:
    id: str
    call: str
    requester: str
    """The actor who started the run."""
    created_at: datetime
    status: ApprovalStatus = "pending"
    revision: int = 0
    """Covers `arguments` and `tool_version`."""
    arguments: JsonObject = field(default_factory=dict)
    tool_version: str = ""
    requirements: tuple[Requirement, ...] = ()
    reason: str = ""
    origins: tuple[Origin, ...] = ()
    votes: dict[str, ApprovalVoted] = field(default_factory=dict)
    """On this revision, by actor, so that nobody counts twice."""
    spent: bool = False
    """It has let out an attempt that is not safe to repeat."""
    changed: int = 0
    """The sequence number of the last event that touched it."""

    @property
    def approvers(self) -> list[Voter]:
        return [Voter(actor, vote.roles) for actor, vote in self.votes.items() if vote.decision == "approve"]

    def counts(self, voter: Voter, requirement: Requirement) -> bool:
        if voter.actor == self.requester:
            return requirement.role is None
        return any(role in voter.roles for role in roles_asked(requirement))

    def may_decide(self, voter: Voter) -> bool:
        return any(self.counts(voter, requirement) for requirement in self.requirements)

    def unmet(self, requirements: Iterable[Requirement], voters: list[Voter]) -> list[Requirement]:
        return [need for need in requirements if sum(self.counts(voter, need) for voter in voters) < need.count]

    @property
    def expires_at(self) -> datetime | None:
        if self.status != "pending":
            return None
        return min((need.expires_at for need in self.unmet(self.requirements, self.approvers)), default=None)

    @property
    def audience(self) -> list[str]:
        """The roles that are asked."""
        return sorted({role for requirement in self.requirements for role in roles_asked(requirement)})


def roles_asked(requirement: Requirement) -> list[str]:
    """Escalation adds a role. Those who were asked first may still answer."""
    roles = (requirement.role, requirement.escalation_role if requirement.escalated else None)
    return [role for role in roles if role]


def merge(standing: tuple[Requirement, ...], current: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
    """Requirements only accumulate: neither an edit nor a change of policy lowers the quorum."""
    known = {(need.rule, need.role, need.count) for need in standing}
    return standing + tuple(need for need in current if (need.rule, need.role, need.count) not in known)
