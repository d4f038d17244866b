"""Definitions as policy sees them. Nothing is called, so no model's key and no service's credential is needed."""

from dataclasses import replace
from pathlib import Path

from pawl.domain.values import JsonObject
from pawl.workspace.agents import Agent
from pawl.workspace.documents import ConfigError
from pawl.workspace.files import POLICIES, Files
from pawl.workspace.loader import (
    add_members,
    entries_in,
    load_policy,
    load_settings,
    parse_tool,
    split_toolsets,
)
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.references import Found
from pawl.workspace.tool_kind import tool_kinds
from pawl.workspace.tools import Tool, tool_model
from pawl.workspace.toolsets import Presuming, add_delegates
from pawl.workspace.validation import Source


def unreachable(tool: JsonObject) -> JsonObject:
    """Return a tool's definition with its addresses and credentials replaced by harmless stand-ins."""
    for key, kind in tool_kinds().items():
        if key in tool and (section := kind.offline(tool[key])) is not None:
            return tool | {key: section}
    kept = {key: value for key, value in tool.items() if key not in tool_kinds()}
    return {"parameters": Tool.model_fields["parameters"].default, **kept, "python": "unreachable"}


def load_offline(root: Path) -> Workspace:
    """Load a workspace for trying policy on, which needs no credential and contacts no server.

    The pinned tools of MCP servers are not read, so the result is the same on every machine. Raises `WorkspaceError`.
    """
    faults: list[ConfigError] = []
    settings = load_settings(root).require("timezone", "roles", "opa")
    tools: Found[Tool] = Found("tool", "name")
    agents: Found[Agent] = Found("agent", "name")
    for entry in entries_in(Files(root), "tools", tools, faults):
        tools.add(entry, _offline_tool(root, entry, faults), faults)
    add_members(tools, faults)
    for entry in entries_in(Files(root), "agents", agents, faults):
        agents.add(entry, entry.parse(Agent, faults), faults)
    add_delegates(agents, tools, faults)
    if faults:
        raise WorkspaceError(faults)
    callable_tools, toolsets = split_toolsets(tools)
    bare = Workspace(root, settings, agents.sound, callable_tools, rules=(), tool_snapshots={}, toolsets=toolsets)
    workspace = load_policy(replace(bare, agent_sources=agents.sources, tool_sources=tools.sources), root / POLICIES)
    return replace(workspace, tools=Presuming(workspace))


def _offline_tool(root: Path, entry: Source, faults: list[ConfigError]) -> Tool | None:
    reading = {key for key, kind in tool_kinds().items() if kind.reads_parameters}
    if not isinstance(entry.value, dict) or reading & entry.value.keys():
        return parse_tool(Files(root), entry, faults)
    ways_out = [(*entry.path, key) for key, kind in tool_kinds().items() if kind.credential_keys]
    unset = {path: why for path, why in entry.document.unset.items() if path[: len(entry.path) + 1] not in ways_out}
    return Source(replace(entry.document, unset=unset), entry.path).parse(
        tool_model(), faults, unreachable(entry.value)
    )
