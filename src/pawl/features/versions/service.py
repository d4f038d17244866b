"""Listing, showing and comparing agents' versions, from the journal and the workspace's files.

All tenants share the definitions. The runs and the scores are those of the caller's tenant.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from typing import Self

import pydantic_core
import sqlalchemy as sa

from pawl.audit.definitions import definitions_of_kind
from pawl.audit.event_store import EventQuery
from pawl.audit.statistics import VersionUse, use_by_version
from pawl.domain.classification import Classification, highest
from pawl.domain.errors import Conflict, InvalidRequest, NotFound, agent_not_found
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.domain.values import Frozen
from pawl.domain.views import Page
from pawl.features.evals.queries import evaluations_of
from pawl.features.versions import rendering
from pawl.features.versions.events import AgentRestored
from pawl.gateway.gateway import Gateway
from pawl.runtime.editions import last_load
from pawl.runtime.events import WorkspaceLoaded
from pawl.workspace.agents import Agent
from pawl.workspace.credential_checks import check_credentials
from pawl.workspace.documents import ConfigError
from pawl.workspace.files import Files
from pawl.workspace.loader import entries_in, load_settings
from pawl.workspace.model import Snapshot
from pawl.workspace.references import DefinitionSet
from pawl.workspace.tools import Tool, tool_model

_NEVER = datetime.min.replace(tzinfo=UTC)

_PREFIX = re.compile(r"[0-9a-f]{4,64}")


class Term(Frozen):
    """A period in which one version of an agent was the loaded one, whether or not a server ran all that time."""

    since: datetime
    until: datetime | None


class Score(Frozen):
    """The result of one evaluation of an agent's version."""

    id: str
    """The id of the evaluation."""
    set_name: str
    set_digest: str
    """A hash of the test cases that the agent was evaluated on. Scores are comparable only if it is the same."""
    model: str
    cases: int
    score: float
    """The share of the evaluation's runs that passed. `low` and `high` bound its 95% confidence interval."""
    low: float
    high: float
    created_at: datetime


class Version(Frozen):
    """One version of an agent: when it was in force, how its runs went, and its scores."""

    version: str
    classification: Classification
    first_seen: datetime | None
    """When this version of the agent was first loaded, run or evaluated, as far as the caller can see."""
    in_force: bool
    in_file: bool
    """Whether the agent's file holds this version."""
    terms: list[Term]
    """The periods in which this version of the agent was the one in use."""
    runs: int
    succeeded: int
    """How many of the version's runs succeeded. Like `runs`, this leaves out erased ones."""
    scores: list[Score]
    """This agent version's latest evaluation score for each set of test cases and model, newest first."""
    previous: str | None
    """The id of the agent's version before this one, or null for the first."""
    changed: list[str]
    """The top-level YAML keys in which this version of the agent differs from the previous one."""


class History(Page[Version]):
    """The versions of one agent, newest first."""

    agent: str
    file: str | None
    """The file that defines the agent. Null if none does any more."""


class AgentState(Frozen):
    agent: str
    versions: int
    in_force: str | None
    in_file: str | None


class Text(Frozen):
    agent: str
    version: str
    yaml: str


class Difference(Frozen):
    agent: str
    before: str
    after: str
    lines: list[str]
    """The lines of the diff, each after '+', '-' or a space. '…' stands for unchanged lines."""


@dataclass(frozen=True)
class VersionStore:
    """Every known version of every agent: those in the journal, and those in the files."""

    agents: DefinitionSet[Agent]
    """The agents in the files on disk, which a server may not have loaded yet."""
    faults: list[ConfigError]
    by_agent: dict[str, dict[str, str]]
    """The JSON of each version, by agent and then by version."""

    @classmethod
    def read(cls, root: Path, connection: sa.Connection) -> Self:
        store = cls(DefinitionSet("agent", "name"), [], {})
        for entry in entries_in(Files(root), "agents", store.agents, store.faults):
            store.agents.add(entry, entry.parse(Agent, store.faults), store.faults)
        for name in _holding_credentials(root, store.agents):
            del store.agents.valid[name]
        stored = [(each.version, each.body) for each in definitions_of_kind(connection, "agent")]
        written = [(each.version, each.body) for each in map(snapshot_of, store.agents.valid.values())]
        for version, body in (*stored, *written):
            store.by_agent.setdefault(pydantic_core.from_json(body)["name"], {})[version] = body
        return store

    def in_file(self, agent: str) -> str | None:
        return snapshot_of(self.agents.valid[agent]).version if agent in self.agents.valid else None

    def bodies(self, agent: str) -> dict[str, str]:
        if agent not in self.by_agent:
            raise agent_not_found(agent, self.by_agent)
        return self.by_agent[agent]

    def resolve(self, agent: str, prefix: str) -> str:
        """Expand the prefix of one of an agent's versions to the whole version."""
        bodies, prefix = self.bodies(agent), prefix.strip().lower()
        if not _PREFIX.fullmatch(prefix):
            message = f"{prefix[:80]!r} is not a version. Give at least its first 4 hexadecimal digits."
            raise InvalidRequest(message, code="invalid_value")
        found = sorted(version for version in bodies if version.startswith(prefix))
        if not found:
            message = f"'{agent}' has no version {prefix}. `pawl agents history {agent}` lists them."
            raise NotFound(message, code="version_not_found")
        if len(found) > 1:
            message = f"Several versions start so. Choose from: {', '.join(each[:12] for each in found)}."
            raise InvalidRequest(message, code="ambiguous_name")
        return found[0]


def list_agents(gateway: Gateway, root: Path, caller: User) -> Page[AgentState]:
    """List the agents with their current versions, including agents that have been removed."""
    store = _read_store(gateway, root, caller)
    with gateway.database.read() as connection:
        loaded = load.agents if (load := last_load(connection)) else {}
    states = [
        AgentState(agent=agent, versions=len(bodies), in_force=loaded.get(agent), in_file=store.in_file(agent))
        for agent, bodies in sorted(store.by_agent.items())
    ]
    return Page(items=states)


def get_history(gateway: Gateway, root: Path, caller: User, agent: str) -> History:
    store = _read_store(gateway, root, caller)
    bodies, in_file = store.bodies(agent), store.in_file(agent)
    with gateway.database.read() as connection:
        terms, scores = _terms(connection, agent), _scores(connection, caller.tenant, agent)
        used, sightings = use_by_version(connection, caller.tenant, agent), _restores(connection, agent)
    sightings += [(term.since, version) for version in terms for term in terms[version]]
    sightings += [(score.created_at, version) for version in scores for score in scores[version]]
    sightings += [(datetime.fromisoformat(use.first_at), version) for version, use in used.items()]
    seen = {version: time for time, version in sorted(sightings, reverse=True)}
    order = sorted(bodies, key=lambda each: (each == in_file and each not in seen, seen.get(each, _NEVER), each))
    versions = [
        Version(
            version=version,
            classification=classification_of(bodies[version]),
            first_seen=seen.get(version),
            in_force=any(term.until is None for term in terms[version]),
            in_file=version == in_file,
            terms=terms[version],
            runs=used.get(version, VersionUse()).runs,
            succeeded=used.get(version, VersionUse()).succeeded,
            scores=_latest(scores[version]),
            previous=previous,
            changed=rendering.changed_keys(bodies[previous], bodies[version]) if previous else [],
        )
        for previous, version in zip([None, *order], order, strict=False)
    ]
    source = store.agents.sources.get(agent)
    return History(agent=agent, file=source.document.file if source else None, items=versions[::-1])


def get_text(gateway: Gateway, root: Path, caller: User, agent: str, version: str) -> Text:
    store = _read_store(gateway, root, caller)
    version = store.resolve(agent, version)
    body = store.bodies(agent)[version]
    gateway.access.require_clearance(caller, classification_of(body), "This version")
    return Text(agent=agent, version=version, yaml=rendering.as_yaml(rendering.without_defaults(body)))


def compare(
    gateway: Gateway, root: Path, caller: User, agent: str, before: str, after: str | None = None
) -> Difference:
    """Compare two versions of an agent. The second is by default the one in its file."""
    store = _read_store(gateway, root, caller)
    before, after = store.resolve(agent, before), store.resolve(agent, after) if after else store.in_file(agent)
    if after is None:
        message = f"No file has a sound definition of '{agent}'. Name a second version to compare with."
        raise Conflict(message, code="invalid_workspace")
    bodies = [store.bodies(agent)[version] for version in (before, after)]
    gateway.access.require_clearance(caller, highest(map(classification_of, bodies)), "One of these versions")
    return Difference(agent=agent, before=before, after=after, lines=rendering.diff(*bodies))


def _read_store(gateway: Gateway, root: Path, caller: User) -> VersionStore:
    gateway.access.require(caller, "read every run")
    with gateway.database.read() as connection:
        return VersionStore.read(root, connection)


def _default_tenant_payloads(connection: sa.Connection, kind: str) -> list[tuple[datetime, str]]:
    """Read the default tenant's events of one type. Only that tenant records every load of the workspace."""
    entries = sorted(EventQuery(DEFAULT_TENANT, [kind]).entries(connection), key=attrgetter("time"))
    return [(entry.moment, entry.payload or "") for entry in entries]


def _terms(connection: sa.Connection, agent: str) -> dict[str, list[Term]]:
    terms: dict[str, list[Term]] = defaultdict(list)
    current = None
    for time, payload in _default_tenant_payloads(connection, WorkspaceLoaded.type):
        if (version := WorkspaceLoaded.model_validate_json(payload).agents.get(agent)) != current:
            if current:
                terms[current][-1] = Term(since=terms[current][-1].since, until=time)
            current = version
            if current:
                terms[current].append(Term(since=time, until=None))
    return terms


def _restores(connection: sa.Connection, agent: str) -> list[tuple[datetime, str]]:
    """List when each version of an agent was overwritten by restoring another. That may be its only record."""
    restores = _default_tenant_payloads(connection, AgentRestored.type)
    events = ((time, AgentRestored.model_validate_json(payload)) for time, payload in restores)
    return [(time, event.replaced) for time, event in events if event.agent == agent and event.replaced]


def _scores(connection: sa.Connection, tenant: str, agent: str) -> dict[str, list[Score]]:
    scores = defaultdict(list)
    for row in evaluations_of(connection, tenant, agent):
        scores[row["agent_version"]].append(Score(**row))
    return scores


def _latest(scores: list[Score]) -> list[Score]:
    latest = {(score.set_digest, score.model): score for score in scores}
    return sorted(latest.values(), key=lambda score: score.created_at, reverse=True)


def _holding_credentials(root: Path, agents: DefinitionSet[Agent]) -> list[str]:
    """Name the agents whose definitions read a credential, which must not be shown or stored."""
    if not (filled := [name for name in agents.valid if agents.sources[name].supplied]):
        return []
    parsed = (
        entry.parse(tool_model(), [])
        for entry in entries_in(Files(root), "tools", DefinitionSet[Tool]("tool", "name"), [])
    )
    settings, tools = load_settings(root), [tool for tool in parsed if tool]
    return [name for name in filled if any(check_credentials([agents.sources[name]], settings, tools))]


def snapshot_of(agent: Agent) -> Snapshot:
    return Snapshot.of("agent", agent.model_dump(mode="json", exclude_none=True))


def classification_of(body: str) -> Classification:
    classification: Classification = pydantic_core.from_json(body).get("classification", "internal")
    return classification
