"""Where versions are found: among the journal's definitions, and in the workspace's files as they are now."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pydantic_core
import sqlalchemy as sa

from pawl.audit.definitions import definitions_of_kind
from pawl.domain.classification import Classification
from pawl.domain.errors import InvalidRequest, NotFound, suggest
from pawl.workspace.agents import Agent
from pawl.workspace.credential_checks import check_credentials
from pawl.workspace.documents import ConfigError
from pawl.workspace.files import Files
from pawl.workspace.loader import entries_in, load_settings
from pawl.workspace.model import Snapshot
from pawl.workspace.references import Found
from pawl.workspace.tools import Tool, tool_model

_PREFIX = re.compile(r"[0-9a-f]{4,64}")


@dataclass(frozen=True)
class VersionStore:
    agents: Found[Agent]
    """In the files, which a server may not have read since they changed."""
    faults: list[ConfigError]
    kept: dict[str, dict[str, str]]
    """By agent and version: the body. Those in the files are among them."""

    @classmethod
    def read(cls, root: Path, connection: sa.Connection) -> Self:
        shelf = cls(Found("agent", "name"), [], {})
        for entry in entries_in(Files(root), "agents", shelf.agents, shelf.faults):
            shelf.agents.add(entry, entry.parse(Agent, shelf.faults), shelf.faults)
        for name in _holding_credentials(root, shelf.agents):
            del shelf.agents.sound[name]
        stored = [(each.version, each.body) for each in definitions_of_kind(connection, "agent")]
        written = [(each.version, each.body) for each in map(snapshot_of, shelf.agents.sound.values())]
        for version, body in (*stored, *written):
            shelf.kept.setdefault(pydantic_core.from_json(body)["name"], {})[version] = body
        return shelf

    def in_file(self, agent: str) -> str | None:
        return snapshot_of(self.agents.sound[agent]).version if agent in self.agents.sound else None

    def bodies(self, agent: str) -> dict[str, str]:
        if agent not in self.kept:
            raise NotFound(f"There is no agent {agent[:80]!r}. {suggest(agent, self.kept)}", code="agent_not_found")
        return self.kept[agent]

    def resolve(self, agent: str, prefix: str) -> str:
        bodies, prefix = self.bodies(agent), prefix.strip().lower()
        if not _PREFIX.fullmatch(prefix):
            raise InvalidRequest(
                f"{prefix[:80]!r} is not a version. Give at least its first 4 hexadecimal digits.", code="invalid_value"
            )
        found = sorted(version for version in bodies if version.startswith(prefix))
        if not found:
            raise NotFound(
                f"'{agent}' has no version {prefix}. `pawl agents history {agent}` lists them.",
                code="version_not_found",
            )
        if len(found) > 1:
            raise InvalidRequest(
                f"Several versions start so. Choose from: {', '.join(each[:12] for each in found)}.",
                code="ambiguous_name",
            )
        return found[0]


def _holding_credentials(root: Path, agents: Found[Agent]) -> list[str]:
    """No server would load these, and as versions they would be shown and kept with the credential filled in."""
    if not (filled := [name for name in agents.sound if agents.sources[name].supplied]):
        return []
    parsed = (
        entry.parse(tool_model(), []) for entry in entries_in(Files(root), "tools", Found[Tool]("tool", "name"), [])
    )
    settings, tools = load_settings(root), [tool for tool in parsed if tool]
    return [name for name in filled if any(check_credentials([agents.sources[name]], settings, tools))]


def snapshot_of(agent: Agent) -> Snapshot:
    return Snapshot.of("agent", agent.model_dump(mode="json", exclude_none=True))


def class_of(body: str) -> Classification:
    classification: Classification = pydantic_core.from_json(body).get("classification", "internal")
    return classification
