"""The tools that have no file of their own: the members of a toolset, such as an MCP server, and delegate agents."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pawl.domain.errors import suggest
from pawl.domain.pins import qualified
from pawl.domain.tools import member_name
from pawl.domain.values import Json, JsonObject
from pawl.workspace.agents import Agent
from pawl.workspace.credential_checks import without_credentials
from pawl.workspace.documents import ConfigError, Source
from pawl.workspace.model import Snapshot, Workspace
from pawl.workspace.references import DefinitionSet
from pawl.workspace.tool_kind import tool_kinds
from pawl.workspace.tools import Tool, ToolOptions, tool_model

MAX_TASK_CHARS = 100_000

_TASK = {
    "type": "string",
    "minLength": 1,
    "maxLength": MAX_TASK_CHARS,
    "description": "All that it needs to know. It sees nothing else of your work.",
}


class MemberTool(NamedTuple):
    """One tool of a toolset such as an MCP server, with the definition that the journal stores for it."""

    tool: Tool
    snapshot: Snapshot


def make_member(source: Source, member: str, described: JsonObject, errors: list[ConfigError]) -> MemberTool | None:
    """Build one tool of a toolset such as an MCP server. If it is invalid, add to `errors` and return None.

    `described` is its definition as the toolset gives it. The file's keys for this tool override that, and it overrides
    the file's keys for the whole toolset.
    """

    said = source.value | described | source.value.get("tools", {}).get(member, {})
    is_read = str(said.get("effect")).strip().lower() == "read"

    def keys(toolset: JsonObject) -> JsonObject:
        own = {"name": qualified(toolset["name"], member), "member": member}
        shared = {key: value for key, value in toolset.items() if key != "tools"}
        written = toolset.get("tools", {}).get(member, {})
        merged: JsonObject = {"effect": "write"} | shared | described | written | own
        for kind in described.keys() & tool_kinds():
            merged[kind] = shared[kind] | described[kind]
        if "cache" in shared and "cache" not in written and not is_read:
            del merged["cache"]
        return merged

    tool = source.parse(tool_model(), errors, keys(source.value))
    return MemberTool(tool, Snapshot.of("tool", keys(without_credentials(source)))) if tool else None


def fixed_members(toolset: Tool, source: Source, errors: list[ConfigError]) -> list[MemberTool]:
    """Build the tools of a toolset whose tools Pawl defines itself, such as a browser."""
    members = toolset.config.members
    for name in toolset.tools.keys() - members.keys() if members else ():
        errors.append(source.error(f"a {toolset.kind} has no such tool. {suggest(name, members)}", "tools", name))
    return [made for name, keys in members.items() if (made := make_member(source, name, keys, errors))]


def with_members(
    workspace: Workspace, toolset: str, described: Mapping[str, JsonObject], held: Mapping[str, str]
) -> Workspace:
    """Return the workspace with an MCP server's tools replaced by the `described` ones.

    `held` maps disabled tools to the reason. A tool that conflicts with the server's file is disabled too.
    """
    prefix, source = member_name(toolset, ""), workspace.tool_sources[toolset]
    tools = {name: tool for name, tool in workspace.tools.items() if not name.startswith(prefix)}
    snapshots = {name: workspace.tool_snapshots[name] for name in tools}
    sources = {name: each for name, each in workspace.tool_sources.items() if not name.startswith(prefix)}
    reasons = {name: reason for name, reason in workspace.held.items() if not name.startswith(prefix)}
    reasons |= {qualified(toolset, member): reason for member, reason in held.items()}
    for member in (member for member in described if member not in held):
        errors: list[ConfigError] = []
        if made := make_member(source, member, described[member], errors):
            tools[made.tool.name], snapshots[made.tool.name] = made
            sources[made.tool.name] = source
            reasons.pop(made.tool.name, None)
        else:
            reasons[qualified(toolset, member)] = f"It does not fit its definition: {errors[0]}"
    return replace(workspace, tools=tools, tool_snapshots=snapshots, tool_sources=sources, held=reasons)


def servers_of(workspace: Workspace) -> dict[str, Tool]:
    """Return the definitions of the workspace's MCP servers, by name."""
    return {name: toolset for name, toolset in workspace.toolsets.items() if toolset.config.discovers_members}


def offline_member(toolset: Tool, name: str) -> Tool:
    """Return a stub of an MCP server's tool, built from the server's YAML file alone, for testing policy."""
    own = next((keys for tool, keys in toolset.tools.items() if qualified(toolset.name, tool) == name), ToolOptions())
    keys: JsonObject = {key: getattr(toolset, key) for key in tool_model().model_fields}
    keys |= {key: getattr(own, key) for key in own.model_fields_set}
    keys |= {"name": name, "member": name.partition("__")[2], "tools": {}, "parameters": {"type": "object"}}
    return tool_model().model_construct(**keys)


class OfflineTools(dict[str, Tool]):
    """A workspace's tools by name, in which any name of the form SERVER__TOOL gives a stub of an MCP tool."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace.tools)
        self._servers = servers_of(workspace)

    def __missing__(self, name: str) -> Tool:
        server, _, tool = name.partition("__")
        if not (tool and server in self._servers):
            raise KeyError(name)
        return offline_member(self._servers[server], name)

    def get(self, name: str, default: Json = None, /) -> Json:
        with suppress(KeyError):
            return self[name]
        return default

    def __contains__(self, name: object) -> bool:
        return self.get(str(name)) is not None


def add_delegates(
    agents: DefinitionSet[Agent], tools: DefinitionSet[Tool], errors: list[ConfigError]
) -> dict[str, Snapshot]:
    """Add a tool for each agent that another delegates to, and return those tools' definitions for the journal.

    Such a tool counts as read-only, because it changes nothing itself. Policy checks each of the child's calls.
    """
    snapshots = {}
    for agent in agents.valid.values():
        errors += agents.check(agents.sources[agent.name], "delegates")
        errors += _check_circles(agent.name, agents)
    for name in sorted({name for agent in agents.valid.values() for name in agent.delegates} & agents.sources.keys()):
        if name in tools.sources or "__" in name:
            problem = "a delegate is called like a tool, and this name is, or looks like, a tool's. Rename one."
            errors.append(agents.sources[name].error(problem, "name"))
            continue
        tools.sources[name] = agents.sources[name]
        if name in agents.valid:
            keys = agents.valid[name].model_dump(
                mode="json", include={"name", "description", "roles", "classification"}
            )
            keys |= {
                "agent": name,
                "effect": "read",
                "parameters": {"properties": {"task": _TASK}, "required": ["task"]},
            }
            tools.valid[name], snapshots[name] = tool_model().model_validate(keys), Snapshot.of("tool", keys)
    return snapshots


def _check_circles(start: str, agents: DefinitionSet[Agent]) -> Iterator[ConfigError]:
    """Yield an error if an agent can delegate to itself. The search is breadth first, and visits each agent once."""
    chains, seen = [[start]], set()
    for each in chains:
        for name in agents.valid[each[-1]].delegates:
            if name == start:
                problem = f"delegates go in a circle: {' → '.join([*each, name])}. Remove one, or make them a team."
                yield agents.sources[name].error(problem, "delegates")
                return
            if name in agents.valid and name not in seen:
                seen.add(name)
                chains.append([*each, name])
