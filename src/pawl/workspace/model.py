"""A loaded workspace, and the versions by which the journal refers to its definitions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypeAlias

from pawl.domain.errors import PawlError
from pawl.domain.events import RunCreated
from pawl.domain.findings import NAME_AND_ADDRESS
from pawl.domain.tools import names_of
from pawl.domain.values import Json, digest, to_json
from pawl.registry import parts
from pawl.workspace.agents import Agent
from pawl.workspace.documents import ConfigError
from pawl.workspace.files import Edition
from pawl.workspace.flows import walk
from pawl.workspace.references import kinds_of
from pawl.workspace.rules import Rule
from pawl.workspace.sections.opa import Rego
from pawl.workspace.settings import Settings
from pawl.workspace.tools import Tool
from pawl.workspace.validation import Source

Kind: TypeAlias = Literal["agent", "offers", "tool", "policy", "model", "edition"]


class WorkspaceError(PawlError):
    """The workspace's files have faults."""

    code = "invalid_workspace"

    def __init__(self, faults: Sequence[ConfigError]) -> None:
        self.faults = sorted(set(faults))
        super().__init__("\n".join(map(str, self.faults)))


@dataclass(frozen=True)
class Snapshot:
    """A definition as it is kept for good. Its version is the SHA-256 of `body`."""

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
    root: Path
    settings: Settings
    agents: dict[str, Agent]
    tools: dict[str, Tool]
    rules: tuple[Rule, ...]
    tool_snapshots: dict[str, Snapshot]
    """As written, with `${NAME}` and `${file:PATH}` left in place, and without any credential that is written out."""
    warnings: tuple[ConfigError, ...] = ()
    rego: tuple[Rego, ...] = ()
    agent_sources: dict[str, Source] = field(default_factory=dict, repr=False)
    tool_sources: dict[str, Source] = field(default_factory=dict, repr=False)
    """With `agent_sources`, what another policy is checked against."""
    toolsets: dict[str, Tool] = field(default_factory=dict)
    """MCP servers and browsers. Their members are among `tools`, a server's once they have been pinned."""
    held: dict[str, str] = field(default_factory=dict)
    """Members that are not among `tools` for now, each with the reason."""
    unavailable: dict[str, str] = field(default_factory=dict)
    """Tools and toolsets that are left out because this process lacks a variable or a file, each with the reason."""
    files: Edition | None = field(default=None, repr=False)
    """What it was loaded from, if a server may run it."""
    settings_source: Source | None = field(default=None, repr=False)

    @property
    def edition(self) -> Edition | None:
        """Its files, while four-eyes is on."""
        return self.files if self.files and self.files.role else None

    @cached_property
    def kinds(self) -> set[str]:
        return kinds_of(self.settings, self.tools.values())

    @cached_property
    def unrestricted(self) -> tuple[str, ...]:
        """The kinds whose values tools get without `reveal`, and the requester sees without a role.

        A single value of such a kind can still be restricted: see `Value.unrestricted`.
        """
        masking = self.settings.masking
        by_default = masking.presidio.kinds if masking.presidio else ()
        restricted = by_default if masking.restrict is None else masking.restrict
        return tuple(kind for kind in NAME_AND_ADDRESS if kind not in restricted)

    def unrestricted_for_tools(self, run: RunCreated) -> tuple[str, ...]:
        """Give the kinds that are unrestricted, and were when the run began. A new restriction binds it at once."""
        return tuple(kind for kind in self.unrestricted if run.unrestricted is None or kind in run.unrestricted)

    def tree_of(self, agent: str) -> list[Agent]:
        """It, and all that it can delegate to, however indirectly."""
        names = [agent]
        for name in names:
            names += [each for each in self.agents[name].delegates if each not in names]
        return [self.agents[name] for name in names]

    def named(self, names: Iterable[str]) -> list[Tool]:
        """The tools that a list names, in its order."""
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
        """Without the settings that can hold a secret, or those that change no reply."""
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
        """The roles that its files name."""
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


class Version(NamedTuple):
    """Identifies the agents, tools and policy together."""

    edition: str
    """The digest of their files."""
    policy: str | None
    """The version of the rules with their variables filled in. None until a server has loaded the edition."""

    @classmethod
    def of(cls, workspace: Workspace) -> "Version":
        return cls(workspace.files.version if workspace.files else "", workspace.policy_snapshot.version)
