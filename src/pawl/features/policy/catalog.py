"""The definitions that this process has loaded, as people may read them."""

import json

from pawl.domain.tools import Effect
from pawl.domain.users import User
from pawl.domain.values import Frozen, JsonObject
from pawl.features.policy.status import PolicyStatus, policy_status
from pawl.runtime.system import System
from pawl.tools.mcp.pinning import unoffered
from pawl.workspace.agents import Agent
from pawl.workspace.rules import Rule


class Loaded(Frozen):
    name: str
    version: str
    definition: JsonObject
    """As it is kept in the journal, and so without credentials."""


class Catalog(Frozen):
    agents: list[tuple[Agent, str]]
    """Each with its version."""
    tools: list[tuple[Loaded, Effect]]
    models: list[Loaded]
    rules: list[Rule]
    rego: dict[str, str]
    """Each file's text."""
    policy_version: str
    policy_status: PolicyStatus
    warnings: list[str]


def read_catalog(system: System, caller: User) -> Catalog:
    """An agent's instructions have its class, so one above the caller's clearance is listed without them."""
    system.access.require(caller, "read every run")
    workspace, unread = system.workspace, {"instructions": "", "examples": (), "flow": None, "review": None}
    agents = [
        agent if system.access.clears(caller, agent.classification) else agent.model_copy(update=unread)
        for agent in workspace.agents.values()
    ]
    tools, models = (
        [
            Loaded(name=name, version=kept.version, definition=json.loads(kept.body))
            for name, kept in sorted(kind.items())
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
