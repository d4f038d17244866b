"""Definitions as policy sees them. Nothing is called, so no model's key and no service's credential is needed."""

from dataclasses import replace
from pathlib import Path

from pawl.domain.values import JsonObject
from pawl.workspace.agents import Agent
from pawl.workspace.delegates import add_delegates
from pawl.workspace.documents import ConfigError
from pawl.workspace.files import POLICIES, Files
from pawl.workspace.loader import (
    add_members,
    entries_in,
    load_policy,
    load_settings,
    parse_tool,
    split_families,
)
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.pinning import Presuming
from pawl.workspace.references import Found
from pawl.workspace.tools import KINDS, Tool
from pawl.workspace.validation import Source

_WAYS_OUT = ("http", "sql", "python", "query", "mcp")


def unreachable(tool: JsonObject) -> JsonObject:
    """A tool's definition without its way out, which is where addresses and credentials are."""
    if isinstance(tool.get("query"), dict):
        return tool | {"query": tool["query"] | {"url": "sqlite:///unreachable"}}
    if isinstance(tool.get("mcp"), dict):
        return tool | {"mcp": {"command": "unreachable"}}
    if tool.keys().isdisjoint(_WAYS_OUT) and not tool.keys().isdisjoint(KINDS):
        return tool
    kept = {key: value for key, value in tool.items() if key not in _WAYS_OUT}
    return {"parameters": Tool.model_fields["parameters"].default, **kept, "python": "unreachable"}


def load_offline(root: Path) -> Workspace:
    """No pins are read, so that it is the same on every machine. Raises `WorkspaceError`."""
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
    callable_tools, families = split_families(tools)
    bare = Workspace(root, settings, agents.sound, callable_tools, rules=(), tool_snapshots={}, families=families)
    workspace = load_policy(replace(bare, agent_sources=agents.sources, tool_sources=tools.sources), root / POLICIES)
    return replace(workspace, tools=Presuming(workspace))


def _offline_tool(root: Path, entry: Source, faults: list[ConfigError]) -> Tool | None:
    if not isinstance(entry.value, dict) or "python" in entry.value:  # its parameters come from its signature
        return parse_tool(Files(root), entry, faults)
    ways_out = [(*entry.path, key) for key in _WAYS_OUT]
    unset = {path: why for path, why in entry.document.unset.items() if path[: len(entry.path) + 1] not in ways_out}
    return Source(replace(entry.document, unset=unset), entry.path).parse(Tool, faults, unreachable(entry.value))
