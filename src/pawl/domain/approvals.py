"""The state of an approval: who must agree to one tool call, and who has voted so far."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Self, TypeAlias

from pawl.domain.events import ApprovalVoted, Covering, Origin, Reading, Requirement, Route
from pawl.domain.values import JsonObject

ApprovalStatus: TypeAlias = Literal["pending", "approved", "rejected", "expired", "lapsed"]

Trait: TypeAlias = tuple[str, str]
"""A user attribute as a (name, value) pair. The attribute `NAME` is the user's own name."""

NAME = ""

_PROBLEMS = {
    "unknown": "the requester's {} is not known",
    "requester": "the requester's {} is the requester, or the service that acts for them",
    "unreadable": "the directory cannot be read",
}


def comparable(value: str) -> str:
    """Normalise an attribute's case and spacing, so that one system's `Sales  EMEA` equals another's `sales emea`."""
    return " ".join(value.casefold().split())


class ApproverGroup(NamedTuple):
    """A set of approvers: everyone with a role, optionally narrowed to those with one attribute value."""

    role: str
    trait: Trait | None = None


@dataclass(frozen=True, slots=True)
class Voter:
    """A person voting on an approval, either as themselves or as the deputy of an absent colleague."""

    actor: str
    name: str
    roles: tuple[str, ...]
    attributes: Mapping[str, str] = field(default_factory=dict)
    covering: Covering | None = None
    """The absent person for whom a deputy votes. If set, `roles` and `attributes` are the absent person's."""

    @classmethod
    def of(cls, actor: str, vote: ApprovalVoted) -> Self:
        return cls(actor, vote.by, vote.roles, vote.attributes, vote.covering)

    @property
    def represents(self) -> str:
        """The name of the user whose vote this counts as: the absent approver if a deputy votes, or else the voter."""
        return self.covering.user if self.covering else self.name

    @property
    def traits(self) -> set[Trait]:
        """The voter's name and attributes, for matching against approver criteria such as "same department"."""
        return {(NAME, self.represents), *((name, comparable(value)) for name, value in self.attributes.items())}

    def belongs_to(self, group: ApproverGroup) -> bool:
        return group.role in self.roles and (group.trait is None or group.trait in self.traits)


@dataclass(slots=True)
class Approval:
    """The requirements that one call must meet before it starts, and the votes cast on it."""

    id: str
    call: str
    requester: str
    """The actor who started the run."""
    created_at: datetime
    interested: tuple[str, ...] = ()
    """The names of those who may not act as approvers: the run's user, and any service acting on that user's behalf."""
    status: ApprovalStatus = "pending"
    revision: int = 0
    """A counter that goes up whenever the arguments, the tool's version or the facts shown to approvers change."""
    arguments: JsonObject = field(default_factory=dict)
    tool_version: str = ""
    requirements: tuple[Requirement, ...] = ()
    reason: str = ""
    origins: tuple[Origin, ...] = ()
    readings: tuple[Reading, ...] = ()
    outdated: list[tuple[Reading, ...]] = field(default_factory=list)
    """Earlier tool data, such as a balance, that approvers agreed to but that changed before the call started."""
    votes: dict[str, ApprovalVoted] = field(default_factory=dict)
    """The votes on the approval's current revision, keyed by the voter's actor id so that nobody counts twice."""
    spent: bool = False
    """Whether an attempt at the call has used up the approval, so that sending the call again needs new votes."""
    notified_at: datetime | None = None
    """When approvers were last notified or reminded."""
    reminded: int = 0
    changed_seq: int = 0
    """The sequence number of the last event that changed this approval."""

    @property
    def approvers(self) -> list[Voter]:
        return [Voter.of(actor, vote) for actor, vote in self.votes.items() if vote.decision == "approve"]

    def counts(self, voter: Voter, requirement: Requirement) -> bool:
        """Tell whether a person's vote counts towards one rule's required approvals.

        The vote of the user who started the run counts only if the rule asks that user to confirm.
        """
        if voter.actor == self.requester:
            return requirement.role is None and not voter.covering
        if voter.name in self.interested or voter.represents in self.interested:
            return False
        return any(map(voter.belongs_to, approver_groups(requirement)))

    def tally(self, requirement: Requirement, voters: Iterable[Voter]) -> int:
        """Count the votes towards a requirement.

        An absent person and all their deputies count once, even if the absent person is also someone else's deputy.
        """
        counted = [voter for voter in voters if self.counts(voter, requirement)]
        present = {voter.name for voter in counted}
        return len({voter.represents for voter in counted if not (voter.covering and voter.represents in present)})

    def unmet(self, requirements: Iterable[Requirement], voters: list[Voter]) -> list[Requirement]:
        """List the approval requirements that would still lack votes if exactly these voters approved."""
        return [need for need in requirements if self.tally(need, voters) < need.count]

    @property
    def open_requirements(self) -> list[Requirement]:
        """The approval's requirements, such as two votes from finance, that do not have enough votes yet."""
        return self.unmet(self.requirements, self.approvers)

    def best_identity(self, identities: Sequence[Voter]) -> Voter | None:
        """Pick the identity, a person's own or as someone's deputy, that adds most votes. None if none may vote."""
        needs, approvers = self.open_requirements, self.approvers

        def helps(voter: Voter) -> int:
            return sum(self.tally(need, [*approvers, voter]) for need in needs)

        asked = [voter for voter in identities if any(self.counts(voter, need) for need in self.requirements)]
        return max(asked, key=helps, default=None)

    @property
    def expires_at(self) -> datetime | None:
        if self.status != "pending":
            return None
        return min((need.expires_at for need in self.open_requirements), default=None)

    @property
    def remind_at(self) -> datetime | None:
        pauses = [need.remind_every for need in self.open_requirements if self.reminded < need.reminders]
        if not (self.status == "pending" and self.notified_at and pauses):
            return None
        return self.notified_at + timedelta(seconds=min(pauses))

    @property
    def audience(self) -> list[str]:
        """The roles whose holders are asked to vote on this approval."""
        return sorted({role for requirement in self.requirements for role in roles_asked(requirement)})

    @property
    def is_routed(self) -> bool:
        return any(need.route for need in self.requirements)


def approver_groups(requirement: Requirement) -> list[ApproverGroup]:
    """List the groups who may vote on an approval requirement. Escalation adds a role, and removes none."""
    role, route, found = requirement.role, requirement.route, []
    if role and not route:
        found.append(ApproverGroup(role))
    elif role and route and route.found:
        found.append(ApproverGroup(role, (route.same, comparable(route.found)) if route.same else (NAME, route.found)))
    elif route and route.fallback and route.problem != "unreadable":  # a broken file must not widen who may approve
        found.append(ApproverGroup(route.fallback))
    if requirement.escalated and requirement.escalation_role:
        found.append(ApproverGroup(requirement.escalation_role))
    return found


def roles_asked(requirement: Requirement) -> list[str]:
    return [group.role for group in approver_groups(requirement)]


def approver_label(requirement: Requirement) -> str | None:
    """Return a label for a requirement's approvers, such as `finance (manager)`. None if the requester confirms."""
    if (route := requirement.route) is None:
        return requirement.role
    return f"{requirement.role} ({route.who or f'same {route.same}'})"


def describe_approvers(requirement: Requirement) -> str:
    """Return a phrase that says who must approve a requirement, and why they were chosen."""
    route, everyone = requirement.route, approver_groups(requirement)
    roles = [group.role for group in everyone if not group.trait]
    if route is None:
        return " or ".join(roles) or "the requester"
    attribute = (route.who or route.same or "").replace(".", "'s ")
    if route.problem:
        return f"{' or '.join(roles) or 'nobody'}, because {_PROBLEMS[route.problem].format(attribute)}"
    named = f"{route.found}, the requester's {attribute}, as {requirement.role}"
    sharing = f"{requirement.role} of the requester's {attribute} ({route.found})"
    return ", or ".join([named if route.who else sharing, *roles])


def unresolved(route: Route) -> Route:
    """Return a rule's way of finding an approver, such as `manager`, without the person whom it found."""
    return route.model_copy(update={"found": None, "problem": None})


def merge_requirements(standing: tuple[Requirement, ...], current: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
    """Add new requirements to an approval's existing ones. No edit or policy change lowers the votes needed."""

    def terms(need: Requirement) -> object:
        return need.rule, need.role, need.count, need.route and unresolved(need.route)

    known = set(map(terms, standing))
    return standing + tuple(need for need in current if terms(need) not in known)
