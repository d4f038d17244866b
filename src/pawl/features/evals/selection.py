"""Choosing what to evaluate: golden sets by name or file, and other versions of an agent."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pawl.audit.definitions import definitions_of_kind
from pawl.domain.errors import InvalidRequest, NotFound, agent_not_found, suggest
from pawl.features.evals.golden_sets import EVALS, GoldenSet, files_of, find_sets, load_set
from pawl.storage.database import Database
from pawl.workspace.agents import Agent
from pawl.workspace.documents import ConfigError, Source, UnreadableFile, YamlDocument, read_documents
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.references import DefinitionSet, check_agents

_SHORTEST_VERSION = 6


def choose_sets(workspace: Workspace, names: Sequence[str], agent: str | None = None) -> list[GoldenSet]:
    """Load the named golden sets, or all of them. `agent` is for cases that name no agent."""
    errors: list[ConfigError] = []
    stems = find_sets(workspace.root, [] if names else errors)
    chosen = dict(_locate(name, stems) for name in names) or stems
    sets = [load_set(workspace, name, stem, errors, agent) for name, stem in chosen.items()]
    if errors:
        raise WorkspaceError(errors)
    if not sets:
        message = f"There is no golden set. Write one in {EVALS}/, or make a case with `pawl eval add RUN`."
        raise NotFound(message, code="golden_set_not_found")
    return sets


def _locate(name: str, stems: dict[str, Path]) -> tuple[str, Path]:
    """Resolve a test set's name or file to its name and its path without a suffix.

    Outside evals/, the path is the name.
    """
    if name in stems:
        return name, stems[name]
    path = Path(name).absolute()
    if path.name and path in files_of(stem := path.with_suffix("")):
        return next((known for known in stems if stems[known].resolve() == stem.resolve()), name), stem
    message = f"There is no golden set, and no .yaml, .jsonl or .csv file, {name[:200]!r}. {suggest(name, stems)}"
    raise NotFound(message, code="golden_set_not_found")


def require_agent(workspace: Workspace, name: str) -> Agent:
    if name not in workspace.agents:
        raise agent_not_found(name, workspace.agents)
    return workspace.agents[name]


def with_model(workspace: Workspace, agent: str, model: str | None) -> Workspace:
    """Return the workspace with another model for one agent."""
    if model is None:
        return workspace
    if model not in workspace.settings.models:
        message = f"There is no model {model[:80]!r} in pawl.yaml. {suggest(model, workspace.settings.models)}"
        raise NotFound(message, code="model_not_found")
    definition = workspace.agents[agent].model_dump(mode="json", exclude_unset=True) | {"model": model}
    return _with_agent(workspace, Source(YamlDocument(f"{agent} on {model}", definition), ()))


def with_version(database: Database, workspace: Workspace, agent: str, version: str) -> tuple[Workspace, str]:
    """Return the workspace with another version of an agent, and the name of the agent to run.

    `version` is another agent's name, a file, or a prefix of a stored version.
    """
    if version in workspace.agents:
        return workspace, version
    path = Path(version).absolute()
    source = _from_file(path, agent) if path.is_file() else _stored_version(database, version, agent)
    return _with_agent(workspace, source), agent


def _from_file(path: Path, agent: str) -> Source:
    try:
        files = [Source(document, ()) for document in read_documents(path.parent, path)]
    except UnreadableFile as error:
        raise WorkspaceError([ConfigError(path.name, error.line, str(error))]) from None
    for file in files:
        for source in map(file.at, range(len(file.value))) if isinstance(file.value, list) else [file]:
            if isinstance(source.value, dict) and source.value.get("name") == agent:
                return source
    message = f"{path} defines no agent '{agent}'. Give it that name, or choose its agent with --agent."
    raise InvalidRequest(message, code="agent_not_found")


def _stored_version(database: Database, version: str, agent: str) -> Source:
    with database.read() as connection:
        stored = definitions_of_kind(connection, "agent", version.lower()) if len(version) >= _SHORTEST_VERSION else []
    bodies = [each.body for each in stored]
    found = [definition for definition in map(json.loads, bodies) if definition["name"] == agent]
    if len(found) != 1:
        raise NotFound(
            f"{version[:200]!r} is no agent, no file, and not one version of '{agent}'. "
            f"Give at least {_SHORTEST_VERSION} characters of a version.",
            code="version_not_found",
        )
    return Source(YamlDocument(f"version {version}", found[0]), ())


def _with_agent(workspace: Workspace, source: Source) -> Workspace:
    """Return a copy of the workspace with this agent definition.

    Raise if the tools or models that it names are missing.
    """
    errors: list[ConfigError] = []
    if agent := source.parse(Agent, errors):
        agents = DefinitionSet("agent", "name", {agent.name: source}, {agent.name: agent})
        tools = DefinitionSet("tool", "name", workspace.tool_sources, workspace.toolsets | workspace.tools)
        errors += check_agents(agents, tools, workspace.settings)
        for name in (name for name in agent.delegates if name not in workspace.tools):
            errors.append(source.error(f"no agent in the workspace delegates to '{name}'. Add it there.", "delegates"))
    if errors or agent is None:
        raise WorkspaceError(errors)
    return replace(workspace, agents=workspace.agents | {agent.name: agent})
