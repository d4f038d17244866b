"""An agent's versions. All tenants share the definitions; the runs and the scores are the caller's tenant's."""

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
from pawl.workspace.references import Found
from pawl.workspace.tools import Tool, tool_model

_NEVER = datetime.min.replace(tzinfo=UTC)

_PREFIX = re.compile(r"[0-9a-f]{4,64}")


class Term(Frozen):
    """From when a server put a version in force until one put another there, whether or not it ran all that time."""

    since: datetime
    until: datetime | None


class Score(Frozen):
    id: str
    """The evaluation's."""
    set_name: str
    set_digest: str
    """Scores are comparable only where this is the same."""
    model: str
    cases: int
    score: float
    low: float
    high: float
    created_at: datetime


class Version(Frozen):
    version: str
    classification: Classification
    first_seen: datetime | None
    """Null if nothing that the caller may read names it."""
    in_force: bool
    in_file: bool
    terms: list[Term]
    runs: int
    succeeded: int
    """With `runs`: less those that have been erased."""
    scores: list[Score]
    """The latest for each set and model, newest first."""
    previous: str | None
    """The version that was first seen before it."""
    changed: list[str]
    """The keys in which it differs from that one."""


class History(Page[Version]):
    """Newest first."""

    agent: str
    file: str | None
    """Null if no file defines it now."""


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
    """Each behind '+', '-' or a space, or else '…'."""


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
            raise agent_not_found(agent, self.kept)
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


def list_agents(gateway: Gateway, root: Path, caller: User) -> Page[AgentState]:
    """Those that have since been removed too."""
    shelf = _read_store(gateway, root, caller)
    with gateway.database.read() as connection:
        loaded = load.agents if (load := last_load(connection)) else {}
    states = [
        AgentState(agent=agent, versions=len(kept), in_force=loaded.get(agent), in_file=shelf.in_file(agent))
        for agent, kept in sorted(shelf.kept.items())
    ]
    return Page(items=states)


def get_history(gateway: Gateway, root: Path, caller: User, agent: str) -> History:
    shelf = _read_store(gateway, root, caller)
    bodies, in_file = shelf.bodies(agent), shelf.in_file(agent)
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
    source = shelf.agents.sources.get(agent)
    return History(agent=agent, file=source.document.file if source else None, items=versions[::-1])


def get_text(gateway: Gateway, root: Path, caller: User, agent: str, version: str) -> Text:
    shelf = _read_store(gateway, root, caller)
    version = shelf.resolve(agent, version)
    body = shelf.bodies(agent)[version]
    gateway.access.require_clearance(caller, classification_of(body), "This version")
    return Text(agent=agent, version=version, yaml=rendering.as_yaml(rendering.without_defaults(body)))


def compare(
    gateway: Gateway, root: Path, caller: User, agent: str, before: str, after: str | None = None
) -> Difference:
    """By default with what its file says now."""
    shelf = _read_store(gateway, root, caller)
    before, after = shelf.resolve(agent, before), shelf.resolve(agent, after) if after else shelf.in_file(agent)
    if after is None:
        raise Conflict(
            f"No file has a sound definition of '{agent}'. Name a second version to compare with.",
            code="invalid_workspace",
        )
    bodies = [shelf.bodies(agent)[version] for version in (before, after)]
    gateway.access.require_clearance(caller, highest(map(classification_of, bodies)), "One of these versions")
    return Difference(agent=agent, before=before, after=after, lines=rendering.diff(*bodies))


def _read_store(gateway: Gateway, root: Path, caller: User) -> VersionStore:
    gateway.access.require(caller, "read every run")
    with gateway.database.read() as connection:
        return VersionStore.read(root, connection)


def _default_tenant_payloads(connection: sa.Connection, kind: str) -> list[tuple[datetime, str]]:
    """The default tenant is told of every load, and a younger one only of those since it began."""
    entries = sorted(EventQuery(DEFAULT_TENANT, [kind]).entries(connection), key=attrgetter("time"))
    return [(entry.moment, entry.payload or "") for entry in entries]


def _terms(connection: sa.Connection, agent: str) -> dict[str, list[Term]]:
    terms: dict[str, list[Term]] = defaultdict(list)
    standing = None
    for time, payload in _default_tenant_payloads(connection, WorkspaceLoaded.type):
        if (version := WorkspaceLoaded.model_validate_json(payload).agents.get(agent)) != standing:
            if standing:
                terms[standing][-1] = Term(since=terms[standing][-1].since, until=time)
            if standing := version:
                terms[standing].append(Term(since=time, until=None))
    return terms


def _restores(connection: sa.Connection, agent: str) -> list[tuple[datetime, str]]:
    """When each was replaced, which may be all that is known of it."""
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


def classification_of(body: str) -> Classification:
    classification: Classification = pydantic_core.from_json(body).get("classification", "internal")
    return classification
