"""The exposure report: what a hijacked model could do, worked out from the workspace's files, assuming the worst."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import permutations
from typing import Self

from pawl.domain.classification import CLASSIFICATIONS, Classification, exceeds, highest
from pawl.domain.expressions import Expression
from pawl.domain.tools import Effect, member_name
from pawl.domain.users import User
from pawl.domain.values import Frozen, digest, to_json
from pawl.gateway.quotas import window
from pawl.kernel.model_requests import first_cleared_model
from pawl.policies.reachability import Reachability, TaintedCall, find_reachability
from pawl.runtime.system import System
from pawl.tools.mcp.pinning import mentions
from pawl.workspace.agents import Agent
from pawl.workspace.fields import NAME
from pawl.workspace.model import Workspace
from pawl.workspace.rules import RULE_FUNCTIONS, RULE_VARIABLES, Rule
from pawl.workspace.tools import Tool
from pawl.workspace.toolsets import offline_member, servers_of

_ANY = "*"


class Unattended(Frozen):
    """A tool with side effects that an agent could call without any person's approval."""

    agent: str
    tool: str
    effect: Effect
    rules: tuple[str, ...]
    only_if: tuple[str, ...]
    """The conditions that a call must meet to run without approval. Empty if there are none, or too many to list."""
    totals: tuple[str, ...]
    """The cumulative limits, such as a daily sum, that apply to at least some unapproved calls of this tool."""
    reveals: tuple[str, ...]
    """The arguments in which the tool would get the real values behind placeholders."""
    basis: str
    """A hash of the rules and argument schema that restrict the tool. If it differs between reports, they changed."""


class Leak(Frozen):
    """A path by which an agent could pass confidential or restricted data to a less guarded place."""

    agent: str
    source: str | None
    """Where the data comes from: a tool, another agent, or None for the agent's own tasks."""
    classification: Classification
    destination: str | None
    """The tool to which the data could leak, or None if it is the answer of an agent open to the public."""
    unattended: bool
    """Whether the tool call that would leak the data needs no person's approval."""
    only_if: tuple[str, ...]
    """The policy conditions that every call must meet to pass the data to the destination tool."""
    basis: str = ""
    """A hash of the rules and argument schema that restrict the destination tool, so that a change to them shows."""


class Exposure(Frozen):
    """The side effects and data leaks that the policy does not rule out."""

    effects: list[Unattended]
    leaks: list[Leak]

    @property
    def is_open(self) -> bool:
        return bool(self.effects) or any(leak.unattended for leak in self.leaks)

    def beyond(self, accepted: Self) -> Self:
        """Return the unapproved side effects and data leaks that are new or changed since an accepted report."""
        return type(self)(
            effects=[effect for effect in self.effects if effect not in accepted.effects],
            leaks=[leak for leak in self.leaks if leak not in accepted.leaks],
        )


def read_exposure(system: System, caller: User) -> Exposure:
    """Return the report of what a hijacked model could do under the policy in force."""
    system.access.require(caller, "read every run")
    return analyse(system.workspace)


def analyse(workspace: Workspace) -> Exposure:
    """Find the unapproved side effects and data leaks that the policy allows each agent, if its user has every role."""
    workspace = _with_unseen_tools(workspace)
    by_name = {name: _AgentExposure(workspace, agent) for name, agent in sorted(workspace.agents.items())}
    for name in by_name:  # tasks go down a tree and answers come up, so each of its agents may see what any has read
        tree = [by_name[agent.name] for agent in workspace.tree_of(name)]
        for reach, other in permutations(tree, 2):
            reach.add_peer(other)
    reaches = by_name.values()
    return Exposure(
        effects=[effect for reach in reaches for effect in reach.effects()],
        leaks=[leak for reach in reaches for leak in reach.leaks()],
    )


def _with_unseen_tools(workspace: Workspace) -> Workspace:
    """Add the tools that may appear later: those disabled for now, and those of MCP servers not yet queried."""
    servers = servers_of(workspace)
    seen = {name.partition("__")[0] for name in (*workspace.tools, *workspace.held)}
    unseen = servers.keys() - seen
    named = [name for name, *_ in mentions(workspace)] + [name for rule in workspace.rules for name in rule.tools or ()]
    names = [name for name in named if "__" in name and name.partition("__")[0] in unseen]
    names += [*filter(NAME.fullmatch, workspace.held), *(member_name(server, _ANY) for server in unseen)]
    presumed = {name: offline_member(servers[name.partition("__")[0]], name) for name in names}
    return replace(workspace, tools=workspace.tools | presumed)


class _AgentExposure:
    """Finds the unapproved side effects and data leaks that the policy would allow one agent, if it were hijacked."""

    def __init__(self, workspace: Workspace, agent: Agent) -> None:
        self._workspace = workspace
        self._agent = agent
        names = [tool.name for tool in workspace.named(agent.tools)]
        for name in names:  # it grows: a fallback or a lookup needs no place on the whitelist
            tool = workspace.tools[name]
            helpers = (tool.fallback, tool.lookup and tool.lookup.tool)
            names += [each for each in helpers if each and each in workspace.tools and each not in names]
        models, tools = workspace.settings.models, (workspace.tools[name] for name in sorted(names))
        is_known = agent.model in models  # it is not, where its address comes from a variable that is unset here
        self._tools = [
            tool for tool in tools if not is_known or first_cleared_model(models, agent.model, tool.classification)
        ]
        self._highest = highest([agent.classification, *(tool.classification for tool in self._tools)])
        self._own: dict[str | None, Classification] = {None: agent.classification}
        self._own |= {tool.name: tool.classification for tool in self._tools if self._may_be_called(tool)}
        self._from_peers: dict[str | None, Classification] = {}

    def add_peer(self, other: Self) -> None:
        self._from_peers |= {source or other._agent.name: level for source, level in other._own.items()}
        self._highest = highest([self._highest, *other._own.values()])

    def effects(self) -> Iterator[Unattended]:
        for tool in self._tools:
            opening = None if tool.effect == "read" else self._opening(tool, self._agent.classification)
            if opening and opening.unattended:
                yield Unattended(
                    agent=self._agent.name,
                    tool=tool.name,
                    effect=tool.effect,
                    rules=opening.rules,
                    only_if=opening.only_if,
                    totals=tuple(_describe_total(rule) for rule in self._rules(tool) if rule.total and not rule.shadow),
                    reveals=tool.reveal,
                    basis=self._basis(tool),
                )

    def leaks(self) -> Iterator[Leak]:
        agent = self._agent
        for source, level in (self._own | self._from_peers).items():
            if not exceeds(level, "internal"):
                continue
            start = {"agent": agent.name, "source": source, "classification": level}
            if agent.public:
                yield Leak.model_validate(start | {"destination": None, "unattended": True, "only_if": ()})
            # Even a read carries data out, in its arguments, if its service holds nothing as sensitive.
            for tool in (tool for tool in self._tools if tool.effect == "send" or exceeds(level, tool.classification)):
                if opening := self._opening(tool, level):
                    way = {"destination": tool.name, "unattended": opening.unattended, "only_if": opening.only_if}
                    yield Leak.model_validate(start | way | {"basis": self._basis(tool)})

    def _basis(self, tool: Tool) -> str:
        rules = [
            rule.model_dump(mode="json", include={"decision", "when", "total"})
            for rule in self._rules(tool)
            if not rule.shadow
        ]
        trusted = {each.name: each.result.trusted for each in self._tools if each.result.trusted}
        return digest(to_json([rules, tool.parameters, trusted, self._agent.public]))[:16]

    def _may_be_called(self, tool: Tool) -> bool:
        """Tell whether the policy could ever let this agent call a tool, counting runs that have read nothing
        untrusted.
        """
        rules = [rule for rule in self._rules(tool) if not (rule.shadow or rule.total)]
        is_forbidden = any(rule.decision == "deny" and not rule.when for rule in rules)
        return not is_forbidden and any(rule.decision != "deny" for rule in rules)

    def _opening(self, tool: Tool, at_least: Classification) -> Reachability | None:
        levels = [each for each in CLASSIFICATIONS if not exceeds(at_least, each) and not exceeds(each, self._highest)]
        return find_reachability(self._rules(tool), TaintedCall(self._agent.name, tool.name, levels))

    def _rules(self, tool: Tool) -> list[Rule]:
        covering = (rule for rule in self._workspace.rules if rule.covers(self._agent.name, tool.name, tool.effect))
        return sorted(_for_any_name(covering) if tool.member == _ANY else covering, key=lambda rule: rule.id)


def _for_any_name(rules: Iterable[Rule]) -> Iterator[Rule]:
    """Adapt rules for an MCP tool whose name is not known yet, assuming the worst.

    Of the rules with a condition on the tool's name, those that allow are taken to match, and the others not to.
    """
    for rule in rules:
        if not rule.when or "tool" not in Expression(rule.when, RULE_VARIABLES, RULE_FUNCTIONS).variables:
            yield rule
        elif rule.decision == "allow":
            yield rule.model_copy(update={"when": None})


def _describe_total(rule: Rule) -> str:
    total = rule.total
    assert total
    what = "calls" if total.sum == "1" else f"sum({total.sum})"
    per = f" per {', '.join(total.per)}" if total.per else ""
    within = f" in {window(total.within)}" if total.within else ""
    return f"{rule.id}: {what} <= {total.above:.15g}{per}{within}" + (f", where {rule.when}" if rule.when else "")
