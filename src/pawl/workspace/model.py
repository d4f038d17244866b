"""A loaded workspace, and the versions by which the journal refers to its definitions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypeAlias

from pawl.domain.errors import PawlError
from pawl.domain.events import RunCreated
from pawl.domain.placeholders import NAME_AND_ADDRESS
from pawl.domain.tools import names_of
from pawl.domain.values import Json, digest, to_json
from pawl.registry import parts
from pawl.workspace.agents import Agent
from pawl.workspace.documents import ConfigError, Source
from pawl.workspace.files import Edition
from pawl.workspace.flows import walk
from pawl.workspace.references import kinds_of
from pawl.workspace.rules import Rule
from pawl.workspace.sections.opa import Rego
from pawl.workspace.settings import Settings
from pawl.workspace.tools import Tool

Kind: TypeAlias = Literal["agent", "offers", "tool", "policy", "model", "edition"]


class WorkspaceError(PawlError):
    """A workspace's files are invalid. The message lists every error, with its file and line."""

    code = "invalid_workspace"

    def __init__(self, errors: Sequence[ConfigError]) -> None:
        self.errors = sorted(set(errors))
        super().__init__("\n".join(map(str, self.errors)))


@dataclass(frozen=True)
class Snapshot:
    """A definition, such as an agent's, as the journal stores it. Its version is the SHA-256 of `body`."""

    kind: Kind
    body: str
    version: str

    @classmethod
    def of(cls, kind: Kind, value: Json) -> Self:
        body = to_json(value)
        return cls(kind, body, digest(body))

    @classmethod
    def of_edition(cls, edition: Edition) -> Self:
        return cls("edition", edition.body, edition.version)


@dataclass(frozen=True)
class Workspace:
    """The validated settings, agents, tools and policy of a workspace's folder."""

    root: Path
    settings: Settings
    agents: dict[str, Agent]
    tools: dict[str, Tool]
    rules: tuple[Rule, ...]
    tool_snapshots: dict[str, Snapshot]
    """Each tool's definition as written, with variables left in place and literal credentials hidden."""
    warnings: tuple[ConfigError, ...] = ()
    rego: tuple[Rego, ...] = ()
    agent_sources: dict[str, Source] = field(default_factory=dict, repr=False)
    tool_sources: dict[str, Source] = field(default_factory=dict, repr=False)
    """Where each tool is defined. With `agent_sources`, it lets another policy be checked against
    the workspace."""
    toolsets: dict[str, Tool] = field(default_factory=dict)
    """The definitions that each provide several tools, such as MCP servers or a browser, by name.

    The tools that they provide are in `tools`. An MCP server's are added once their definitions are accepted.
    """
    held: dict[str, str] = field(default_factory=dict)
    """The disabled tools of toolsets such as MCP servers, each with the reason. They are missing from `tools`."""
    unavailable: dict[str, str] = field(default_factory=dict)
    """The tools and toolsets left out because this process lacks a variable or a file, each with the reason."""
    files: Edition | None = field(default=None, repr=False)
    """The text of the tool, agent and policy files that the workspace was loaded from, if a server may run it."""
    settings_source: Source | None = field(default=None, repr=False)

    @property
    def edition(self) -> Edition | None:
        """Return the text of the workspace's files if changes to them need a second person's consent, or else None."""
        return self.files if self.files and self.files.role else None

    @cached_property
    def kinds(self) -> set[str]:
        """Return every kind of data that the workspace can mask."""
        return kinds_of(self.settings, self.tools.values())

    @cached_property
    def unrestricted(self) -> tuple[str, ...]:
        """Return the kinds of masked data, such as names, whose real values need no special permission.

        Tools get them without listing the argument under `reveal`, and the requester sees them without a role. A single
        value of such a kind can still need permission: see `Value.unrestricted`.
        """
        masking = self.settings.masking
        by_default = masking.presidio.kinds if masking.presidio else ()
        restricted = by_default if masking.restrict is None else masking.restrict
        return tuple(kind for kind in NAME_AND_ADDRESS if kind not in restricted)

    def unrestricted_for_tools(self, run: RunCreated) -> tuple[str, ...]:
        """Return the kinds of masked data whose real values a run's tools get in any argument, even without `reveal`.

        The settings must have allowed this when the run began, and must still allow it: a new restriction applies at
        once.
        """
        return tuple(kind for kind in self.unrestricted if run.unrestricted is None or kind in run.unrestricted)

    def tree_of(self, agent: str) -> list[Agent]:
        """Return an agent, and every agent that it can delegate to, directly or indirectly."""
        names = [agent]
        for name in names:
            names += [each for each in self.agents[name].delegates if each not in names]
        return [self.agents[name] for name in names]

    def named(self, names: Iterable[str]) -> list[Tool]:
        """Return the tools with these names, in order. A toolset's name, like an MCP server's, gives its tools."""
        found = (tool for name in names for tool in self.tools.values() if name in names_of(tool.name))
        return list({tool.name: tool for tool in found}.values())

    @cached_property
    def agent_snapshots(self) -> dict[str, Snapshot]:
        return {
            name: Snapshot.of("agent", agent.model_dump(mode="json", exclude_none=True))
            for name, agent in self.agents.items()
        }

    @cached_property
    def model_snapshots(self) -> dict[str, Snapshot]:
        """Return each model's settings for the journal, without any that may be secret or that affect no reply."""
        omitted = {"api_key", "base_url", "extra_body", "price", "concurrent"}
        models = self.settings.models.items()
        return {name: Snapshot.of("model", model.model_dump(mode="json", exclude=omitted)) for name, model in models}

    @cached_property
    def policy_snapshot(self) -> Snapshot:
        rules = sorted(self.rules, key=lambda rule: rule.id)
        written = [rule.model_dump(mode="json", exclude_none=True) for rule in rules]
        rego = {"rego": {file.name: file.text for file in self.rego}} if self.rego else {}
        return Snapshot.of("policy", {"rules": written, **rego})

    @property
    def snapshots(self) -> list[Snapshot]:
        return [
            self.policy_snapshot,
            *self.tool_snapshots.values(),
            *self.agent_snapshots.values(),
            *self.model_snapshots.values(),
        ]

    @property
    def roles(self) -> set[str]:
        """Return every role that the workspace's files name."""
        agents = self.agents.values()
        quorums = [rule.approval for rule in self.rules if rule.approval]
        quorums += [agent.plan.approval for agent in agents if agent.plan and agent.plan.approval]
        quorums += [step.approval for agent in agents for step, _ in walk(agent.flow or ()) if step.approval]
        return {
            *self.settings.roles,
            *(role for part in parts("settings") for role in part.named_roles(self.settings)),
            *([self.settings.four_eyes.role] if self.settings.four_eyes else ()),
            *(role for agent in self.agents.values() for role in agent.roles),
            *(role for tool in (self.toolsets | self.tools).values() for role in tool.roles or ()),
            *(quorum.role for quorum in quorums),
            *(quorum.fallback for quorum in quorums if quorum.fallback),
            *(quorum.escalate.role for quorum in quorums if quorum.escalate),
        }


class WorkspaceVersion(NamedTuple):
    """The version of a workspace's agents, tools and policy together."""

    edition: str
    """The digest that identifies this version of the agent, tool and policy files."""
    policy: str | None
    """The version of the rules with their variables filled in. None until a server has loaded these files."""

    @classmethod
    def of(cls, workspace: Workspace) -> "WorkspaceVersion":
        return cls(workspace.files.version if workspace.files else "", workspace.policy_snapshot.version)
