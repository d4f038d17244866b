"""An approval: who must agree to one call, and who has."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Self, TypeAlias

from pawl.domain.events import ApprovalVoted, Covering, Origin, Reading, Requirement, Route
from pawl.domain.values import JsonObject

ApprovalStatus: TypeAlias = Literal["pending", "approved", "rejected", "expired", "lapsed"]

Trait: TypeAlias = tuple[str, str]
"""An attribute with its value. `NAME` stands for who someone is."""

NAME = ""

_PROBLEMS = {
    "unknown": "the requester's {} is not known",
    "requester": "the requester's {} is the requester, or the service that acts for them",
    "unreadable": "the directory cannot be read",
}


def comparable(value: str) -> str:
    """One system's `Sales  EMEA` is another's `sales emea`."""
    return " ".join(value.casefold().split())


class ApproverGroup(NamedTuple):
    """The holders of a role, or those of them who have a trait."""

    role: str
    trait: Trait | None = None


@dataclass(frozen=True, slots=True)
class Voter:
    """A person with one say: their own, or that of someone whom they cover for."""

    actor: str
    name: str
    roles: tuple[str, ...]
    attributes: Mapping[str, str] = field(default_factory=dict)
    covering: Covering | None = None
    """With it, `roles` and `attributes` are the absent person's."""

    @classmethod
    def of(cls, actor: str, vote: ApprovalVoted) -> Self:
        return cls(actor, vote.by, vote.roles, vote.attributes, vote.covering)

    @property
    def represents(self) -> str:
        return self.covering.user if self.covering else self.name

    @property
    def traits(self) -> set[Trait]:
        return {(NAME, self.represents), *((name, comparable(value)) for name, value in self.attributes.items())}

    def belongs_to(self, ask: ApproverGroup) -> bool:
        return ask.role in self.roles and (ask.trait is None or ask.trait in self.traits)


@dataclass(slots=True)
class Approval:
    id: str
    call: str
    requester: str
    """The actor who started the run."""
    created_at: datetime
    interested: tuple[str, ...] = ()
    """The names of the requester, and of a service that acts for them."""
    status: ApprovalStatus = "pending"
    revision: int = 0
    """Covers `arguments`, `tool_version` and `readings`."""
    arguments: JsonObject = field(default_factory=dict)
    tool_version: str = ""
    requirements: tuple[Requirement, ...] = ()
    reason: str = ""
    origins: tuple[Origin, ...] = ()
    readings: tuple[Reading, ...] = ()
    outdated: list[tuple[Reading, ...]] = field(default_factory=list)
    """The readings that people had agreed to, each time that they were asked again because those had changed."""
    votes: dict[str, ApprovalVoted] = field(default_factory=dict)
    """On this revision, by actor, so that nobody counts twice."""
    spent: bool = False
    """It has let out an attempt that is not safe to repeat."""
    notified_at: datetime | None = None
    """When people were last asked or reminded."""
    reminded: int = 0
    changed_seq: int = 0
    """The sequence number of the last event that touched it."""

    @property
    def approvers(self) -> list[Voter]:
        return [Voter.of(actor, vote) for actor, vote in self.votes.items() if vote.decision == "approve"]

    def counts(self, voter: Voter, requirement: Requirement) -> bool:
        if voter.actor == self.requester:
            return requirement.role is None and not voter.covering
        if voter.name in self.interested or voter.represents in self.interested:
            return False
        return any(map(voter.belongs_to, approver_groups(requirement)))

    def tally(self, requirement: Requirement, voters: Iterable[Voter]) -> int:
        """Someone who is absent and all who cover for them count once, even if the absent one votes for another."""
        counted = [voter for voter in voters if self.counts(voter, requirement)]
        present = {voter.name for voter in counted}
        return len({voter.represents for voter in counted if not (voter.covering and voter.represents in present)})

    def unmet(self, requirements: Iterable[Requirement], voters: list[Voter]) -> list[Requirement]:
        return [need for need in requirements if self.tally(need, voters) < need.count]

    @property
    def open_requirements(self) -> list[Requirement]:
        return self.unmet(self.requirements, self.approvers)

    def best_identity(self, says: Sequence[Voter]) -> Voter | None:
        """Of one person's says, the one that helps most, or else the first. None if they may not decide."""
        needs, approvers = self.open_requirements, self.approvers

        def helps(voter: Voter) -> int:
            return sum(self.tally(need, [*approvers, voter]) for need in needs)

        asked = [voter for voter in says if any(self.counts(voter, need) for need in self.requirements)]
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
        """The roles that are asked."""
        return sorted({role for requirement in self.requirements for role in roles_asked(requirement)})

    @property
    def is_routed(self) -> bool:
        return any(need.route for need in self.requirements)


def approver_groups(requirement: Requirement) -> list[ApproverGroup]:
    """Escalation adds a role, whatever the route. Those who were asked first may still answer."""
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
    return [ask.role for ask in approver_groups(requirement)]


def approver_label(requirement: Requirement) -> str | None:
    """Whom its rule names, whoever that comes to. None when the requester is to confirm."""
    if (route := requirement.route) is None:
        return requirement.role
    return f"{requirement.role} ({route.who or f'same {route.same}'})"


def describe_approvers(requirement: Requirement) -> str:
    """Who is asked, and why them."""
    route, everyone = requirement.route, approver_groups(requirement)
    roles = [ask.role for ask in everyone if not ask.trait]
    if route is None:
        return " or ".join(roles) or "the requester"
    attribute = (route.who or route.same or "").replace(".", "'s ")
    if route.problem:
        return f"{' or '.join(roles) or 'nobody'}, because {_PROBLEMS[route.problem].format(attribute)}"
    named = f"{route.found}, the requester's {attribute}, as {requirement.role}"
    sharing = f"{requirement.role} of the requester's {attribute} ({route.found})"
    return ", or ".join([named if route.who else sharing, *roles])


def unresolved(route: Route) -> Route:
    """As its rule has it."""
    return route.model_copy(update={"found": None, "problem": None})


def merge_requirements(standing: tuple[Requirement, ...], current: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
    """Requirements only accumulate: neither an edit nor a change of policy lowers the quorum."""

    def terms(need: Requirement) -> object:
        return need.rule, need.role, need.count, need.route and unresolved(need.route)

    known = set(map(terms, standing))
    return standing + tuple(need for need in current if terms(need) not in known)
