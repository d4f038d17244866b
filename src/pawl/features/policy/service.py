"""The policy's status, reloads on request, the catalog of loaded definitions, and starter policies.

Status and reloads go through the journal, which is all that the CLI and a server are sure to share.
"""

import json
import time
from datetime import datetime
from importlib import resources
from pathlib import Path

import sqlalchemy as sa

from pawl.audit.actors import known_tenants
from pawl.audit.admin_events import admin_stream
from pawl.audit.event_store import EventQuery
from pawl.audit.journal import Journal
from pawl.domain.errors import Conflict, NotFound, PawlError, Unavailable, suggest
from pawl.domain.events import Event
from pawl.domain.tools import Effect
from pawl.domain.users import DEFAULT_TENANT, KERNEL, User
from pawl.domain.values import Frozen, JsonObject
from pawl.features.policy.events import PolicyMended, PolicyRefused, ReloadAnswered, ReloadRequested
from pawl.gateway.gateway import Gateway
from pawl.runtime.editions import last_accepted, last_load
from pawl.runtime.events import WorkspaceLoaded
from pawl.runtime.lease import is_taken
from pawl.runtime.system import System
from pawl.storage.database import Database, Transaction
from pawl.tools.mcp.pinning import unoffered
from pawl.workspace.agents import Agent
from pawl.workspace.documents import ConfigError
from pawl.workspace.loader import SETTINGS_FILE, load_settings
from pawl.workspace.model import Workspace
from pawl.workspace.rules import Rule

_RELOAD_TIMEOUT = 30.0

PACKS = ("read-only", "four-eyes-payments", "outbound-messages", "business-hours")


class PolicyStatus(Frozen):
    """Which version of the policy is in force, and whether the files on disk have errors."""

    version: str | None
    """The policy in force, or last in force if no server runs. Absent if none has ever run."""
    since: datetime | None
    served: bool
    """Whether a server is running."""
    faults: tuple[str, ...] = ()
    """The errors in the workspace's files that keep a server from loading them."""
    refused_at: datetime | None = None
    four_eyes: bool = False
    """Whether two-person review is on, so that the files in force are the accepted ones, whatever is on disk."""
    held: dict[str, str] = {}
    """The tools that the server cannot use for lack of a variable or a file, with the reason."""


class Reload(PolicyStatus):
    """The policy's status after a reload."""

    changed: bool
    """Whether the reload changed the agents, tools or policy in force."""


class LoadedDefinition(Frozen):
    """A tool or a model as the journal stores it, which is without credentials."""

    name: str
    version: str
    definition: JsonObject


class Catalog(Frozen):
    """The agents, tools, models and rules that this process has loaded, for people to read."""

    agents: list[tuple[Agent, str]]
    """Each agent with its version."""
    tools: list[tuple[LoadedDefinition, Effect]]
    models: list[LoadedDefinition]
    rules: list[Rule]
    rego: dict[str, str]
    """The text of each Rego file, by name."""
    policy_version: str
    policy_status: PolicyStatus
    warnings: list[str]


def policy_status(gateway: Gateway, state: Path, caller: User) -> PolicyStatus:
    """Return the status of the policy, which all tenants share."""
    gateway.access.require(caller, "read every run")
    return _status(gateway.database, state)


def reload_policy(system: System, caller: User) -> Reload:
    """Ask the running server to reread its files, and wait until it has or has found errors."""
    system.access.require_default_admin(
        caller, f"All tenants share the policy. Reloading it takes an admin of the tenant '{DEFAULT_TENANT}'."
    )
    before = system.loaded.version_in_force()
    if not is_taken(system.state, system.database):
        message = "No server is running. The next one loads the files as they are; `pawl check` tries them."
        raise Conflict(message, code="no_server")
    event, deadline = ReloadRequested(by=caller.id), time.monotonic() + _RELOAD_TIMEOUT
    request = system.database.write(lambda tx: system.journal.append_admin(tx, caller.tenant, event, caller.actor)).seq
    while True:
        with system.database.read() as connection:
            if is_answered(connection, request):
                break
        if time.monotonic() > deadline:
            message = "The server has not answered. See its log, and `pawl policy status` for what is in force."
            raise Unavailable(message, code="server_not_ready")
        time.sleep(0.05)
    return Reload(**dict(_status(system.database, system.state)), changed=system.loaded.version_in_force() != before)


def server_warnings(workspace: Workspace) -> list[ConfigError]:
    """Return a running server's errors about the workspace's files. They may load here, as environments can differ."""
    if not (workspace.settings.database or (workspace.root / ".pawl" / "pawl.db").exists()):
        return []  # checking files makes no database
    try:
        with System(workspace.root) as system:
            status = _status(system.database, system.state)
    except PawlError:
        return []
    warnings = [f"the running server last refused the files: {fault}" for fault in status.faults]
    warnings += [f"the running server holds the tool '{name}': {why}" for name, why in status.held.items()]
    return [ConfigError(SETTINGS_FILE, 1, f"{each} See `pawl policy reload`.") for each in warnings if status.served]


def announce_load(journal: Journal, transaction: Transaction, loaded: WorkspaceLoaded) -> None:
    """Record which agent, tool and policy versions are loaded, in the audit log of each tenant that lacks this."""
    for tenant in sorted(known_tenants(transaction.connection)):
        if last_load(transaction.connection, tenant) != loaded:
            journal.append_admin(transaction, tenant, loaded, KERNEL)


def current_errors(connection: sa.Connection) -> tuple[tuple[str, ...], datetime | None]:
    """Return the errors for which a server last refused the workspace's files, and when, unless fixed since."""
    last = default_tenant_events(PolicyRefused, PolicyMended).last(connection)
    if last is None or last.type == PolicyMended.type:
        return (), None
    return last.read(PolicyRefused).faults, last.moment


def default_tenant_events(*kinds: type[Event], after: int = 0) -> EventQuery:
    """Select the default tenant's administrative events of these types, after a position in their stream."""
    types = [kind.type for kind in kinds]
    return EventQuery(DEFAULT_TENANT, types, stream=admin_stream(DEFAULT_TENANT), after_seq=after)


def _status(database: Database, state: Path) -> PolicyStatus:
    version, since = None, None
    with database.read() as connection:
        faults, refused_at = current_errors(connection)
        four_eyes = last_accepted(connection) is not None
        held = last.held if (last := last_load(connection)) else {}
        for load in reversed(default_tenant_events(WorkspaceLoaded).entries(connection)):
            if version not in (None, policy := json.loads(load.payload or "")["policy"]):
                break
            version, since = policy, load.time
    served = is_taken(state, database)
    return PolicyStatus(
        version=version,
        since=since,
        served=served,
        faults=faults,
        refused_at=refused_at,
        four_eyes=four_eyes,
        held=held,
    )


def is_answered(connection: sa.Connection, request: int) -> bool:
    """Tell whether a server has answered the reload request with this `seq`."""
    last = default_tenant_events(ReloadAnswered, after=request).last(connection)
    return last is not None and last.read(ReloadAnswered).request >= request


def read_catalog(system: System, caller: User) -> Catalog:
    """List the loaded definitions, omitting the instructions of agents above the caller's clearance."""
    system.access.require(caller, "read every run")
    workspace, unread = system.workspace, {"instructions": "", "examples": (), "flow": None, "review": None}
    agents = [
        agent if system.access.clears(caller, agent.classification) else agent.model_copy(update=unread)
        for agent in workspace.agents.values()
    ]
    tools, models = (
        [
            LoadedDefinition(name=name, version=snapshot.version, definition=json.loads(snapshot.body))
            for name, snapshot in sorted(kind.items())
        ]
        for kind in (workspace.tool_snapshots, workspace.model_snapshots)
    )
    return Catalog(
        agents=[(agent, workspace.agent_snapshots[agent.name].version) for agent in agents],
        tools=[(tool, workspace.tools[tool.name].effect) for tool in tools],
        models=models,
        rules=sorted(workspace.rules, key=lambda rule: rule.id),
        rego={file.name: file.text for file in workspace.rego},
        policy_version=workspace.policy_snapshot.version,
        policy_status=policy_status(system.gateway, system.state, caller),
        warnings=[
            str(warning) for warning in (*workspace.warnings, *unoffered(workspace, system.loaded.pins().by_server))
        ],
    )


def add_pack(root: Path, name: str) -> list[Path]:
    """Copy a starter policy and its tests into policies/, and return the new files."""
    load_settings(root)
    if name not in PACKS:
        raise NotFound(f"There is no pack {name[:80]!r}. {suggest(name, PACKS)}", code="pack_not_found")
    paths = [root / "policies" / f"{name}{suffix}" for suffix in (".yaml", ".test.yaml")]
    for path in paths:
        if path.exists():
            raise Conflict(f"{path} already exists. Rename or remove it to add the pack afresh.", code="file_exists")
    (root / "policies").mkdir(exist_ok=True)
    for path in paths:
        path.write_bytes((resources.files("pawl.workspace") / "packs" / path.name).read_bytes())
    return paths
