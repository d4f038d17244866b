"""The tools that one definition stands for: an MCP server's, a browser's or a memory's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from pawl.domain.errors import suggest
from pawl.domain.pins import qualified
from pawl.domain.tools import member_name
from pawl.domain.values import JsonObject
from pawl.workspace.credential_checks import without_credentials
from pawl.workspace.documents import ConfigError
from pawl.workspace.model import Snapshot, Workspace
from pawl.workspace.tools import Tool
from pawl.workspace.validation import Source


class Made(NamedTuple):
    tool: Tool
    snapshot: Snapshot


def make_member(source: Source, member: str, described: JsonObject, faults: list[ConfigError]) -> Made | None:
    """What the file says of this tool outranks how it is `described`, and that outranks what it says of them all."""

    said = source.value | described | source.value.get("tools", {}).get(member, {})
    is_read = str(said.get("effect")).strip().lower() == "read"

    def keys(family: JsonObject) -> JsonObject:
        own = {"name": qualified(family["name"], member), "member": member}
        shared = {key: value for key, value in family.items() if key != "tools"}
        written = family.get("tools", {}).get(member, {})
        merged: JsonObject = {"effect": "write"} | shared | described | written | own
        if "mcp" in described:
            merged["mcp"] = shared["mcp"] | described["mcp"]
        if "cache" in shared and "cache" not in written and not is_read:
            del merged["cache"]
        return merged

    tool = source.parse(Tool, faults, keys(source.value))
    return Made(tool, Snapshot.of("tool", keys(without_credentials(source)))) if tool else None


def fixed_members(family: Tool, source: Source, faults: list[ConfigError]) -> list[Made]:
    """Of a family whose tools are Pawl's own."""
    section = family.browser or family.memory
    members = section.members if section else {}
    for name in family.tools.keys() - members.keys() if members else ():
        faults.append(source.fault(f"a {family.kind} has no such tool. {suggest(name, members)}", "tools", name))
    return [made for name, keys in members.items() if (made := make_member(source, name, keys, faults))]


def with_members(
    workspace: Workspace, family: str, described: Mapping[str, JsonObject], held: Mapping[str, str]
) -> Workspace:
    """With these as a server's tools, in place of any that it had. `held` says why some of them may not be called.

    One that does not fit what the file says of it is held too.
    """
    prefix, source = member_name(family, ""), workspace.tool_sources[family]
    tools = {name: tool for name, tool in workspace.tools.items() if not name.startswith(prefix)}
    snapshots = {name: workspace.tool_snapshots[name] for name in tools}
    sources = {name: each for name, each in workspace.tool_sources.items() if not name.startswith(prefix)}
    reasons = {name: reason for name, reason in workspace.held.items() if not name.startswith(prefix)}
    reasons |= {qualified(family, member): reason for member, reason in held.items()}
    for member in (member for member in described if member not in held):
        faults: list[ConfigError] = []
        if made := make_member(source, member, described[member], faults):
            tools[made.tool.name], snapshots[made.tool.name] = made
            sources[made.tool.name] = source
            reasons.pop(made.tool.name, None)
        else:
            reasons[qualified(family, member)] = f"It does not fit its definition: {faults[0]}"
    return replace(workspace, tools=tools, tool_snapshots=snapshots, tool_sources=sources, held=reasons)
