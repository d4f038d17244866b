"""Adds the accepted (pinned) definitions of MCP tools to a workspace, and checks references to them, offline."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote

from pawl.domain.errors import suggest
from pawl.domain.pins import UNUSABLE, Described, Pin, qualified
from pawl.domain.schemas import KEYWORDS, Schema, SchemaError
from pawl.domain.values import Json, JsonObject
from pawl.tools.mcp.config import Mcp
from pawl.workspace.documents import ConfigError, Source, UnreadableFile, read_documents
from pawl.workspace.fields import NAME, KeyPath
from pawl.workspace.loader import policy_files, policy_folders, rule_entries
from pawl.workspace.model import Workspace
from pawl.workspace.tools import ToolOptions
from pawl.workspace.toolsets import servers_of, with_members

_HELD = {
    "changed": "Its server has changed its definition, and an admin has yet to accept that.",
    "new": "It is new on its server, and an admin has yet to accept it.",
    "withdrawn": "Its server no longer offers it.",
}

MAX_PARTS = 2000
MAX_NESTING = 24

_DATA = {"const", "enum", "default", "example", "examples", "discriminator", "dependentRequired"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_OF_THE_SAME_VALUE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
_FOR_REFERENCES = {"$ref", "$defs", "definitions", "$id", "$anchor", "$dynamicAnchor", "$vocabulary", "$schema"}
_OLDER_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[467]|draft/2019-09)/schema#?")
_NOTES = {"title", "description", "default"}


def with_pins(workspace: Workspace, pins: Mapping[str, Sequence[Pin]]) -> Workspace:
    """Return the workspace with the MCP tools whose definitions are accepted. Others are disabled, with a reason."""
    for server in (server for server in servers_of(workspace) if server in pins):
        described, held = {}, {}
        named = Counter(pin.name for pin in pins[server] if pin.state == "pinned")
        for pin in pins[server]:
            if pin.state != "pinned" or pin.pinned is None:
                held[pin.tool] = _HELD[pin.state]
            elif not NAME.fullmatch(pin.name):
                held[pin.tool] = "Its name, with its server's, must be up to 64 letters, digits, '_', '-' and '.'."
            elif named[pin.name] > 1:
                held[pin.tool] = "Two of its server's tools would go by this name."
            elif UNUSABLE in pin.pinned.definition:
                held[pin.tool] = f"Its definition cannot be used: {pin.pinned.definition[UNUSABLE]}."
            else:
                try:
                    described[pin.tool] = _keys(pin.pinned)
                except UnsupportedSchema as error:
                    held[pin.tool] = f"Its schema cannot be used: {error}."
        workspace = with_members(workspace, server, described, held)
    return _without_circles(workspace)


def _without_circles(workspace: Workspace) -> Workspace:
    """Disable MCP tools whose fallbacks form a cycle. The loader cannot check this, as it does not know the tools."""
    held = {}
    for tool in (tool for tool in workspace.tools.values() if isinstance(tool.config, Mcp) and tool.fallback):
        chain = [tool.name]
        while (last := workspace.tools.get(chain[-1])) and last.fallback and last.fallback not in chain:
            chain.append(last.fallback)
        if last and last.fallback == tool.name:
            held[tool.name] = f"Its fallbacks go in a circle: {' → '.join([*chain, tool.name])}. Remove one."
    tools = {name: tool for name, tool in workspace.tools.items() if name not in held}
    snapshots = {name: workspace.tool_snapshots[name] for name in tools}
    return replace(workspace, tools=tools, tool_snapshots=snapshots, held=workspace.held | held)


def _keys(pinned: Described) -> JsonObject:
    """Return the settings that a tool takes from its MCP server's definition: parameters, description and version."""
    description = pinned.definition.get("description") or pinned.definition.get("title")
    keys = {"parameters": parameters_from(pinned.definition.get("inputSchema")), "mcp": {"pin": pinned.version}}
    return keys | ({"description": description} if description else {})


def mentions(workspace: Workspace) -> Iterator[tuple[str, Source, KeyPath]]:
    """Yield each reference to an MCP server's tool in an agent's or a tool's file, with its location."""
    servers = servers_of(workspace)
    found: list[tuple[str | None, Source, KeyPath]] = []
    for name, agent in workspace.agents.items():
        found += [(tool, workspace.agent_sources[name], ("tools", index)) for index, tool in enumerate(agent.tools)]
        lists = {("groups", key, "tools"): group.tools for key, group in agent.groups.items()}
        for where, names in (*lists.items(), (("answer", "requires"), agent.answer.requires)):
            found += [(tool, workspace.agent_sources[name], where) for tool in names]
    for name, tool in (workspace.toolsets | workspace.tools).items():
        source = workspace.tool_sources[name]
        parts: dict[KeyPath, ToolOptions] = {("tools", member): keys for member, keys in tool.tools.items()}
        for path, keys in (parts | ({} if tool.member else {(): tool})).items():
            found += [(keys.fallback, source, (*path, "fallback"))]
            found += [(keys.lookup.tool if keys.lookup else None, source, (*path, "lookup"))]
        if name in servers and isinstance(tool.config, Mcp):
            refusing = [each for each in tool.config.refusals if each != "*"]
            found += [(qualified(name, member), source, ("tools", member)) for member in tool.tools]
            found += [(qualified(name, each), source, ("mcp", "refusals")) for each in refusing]
    for named, source, path in found:
        if named and "__" in named and named.partition("__")[0] in servers:
            yield named, source, path


def unoffered(workspace: Workspace, pins: Mapping[str, Sequence[Pin]]) -> list[ConfigError]:
    """Find references to tools that their server does not offer.

    A misspelt name leaves a rule with nothing to deny, or a tool with its server's default effect.
    """
    offered = {name: [pin.name for pin in pins[name] if pin.offered] for name in servers_of(workspace) if name in pins}

    def is_missing(name: str) -> bool:
        server, _, tool = name.partition("__")
        return bool(tool) and server in offered and name not in offered[server]

    places = list(mentions(workspace))
    ruled = {rule.id: rule.tools or () for rule in workspace.rules if any(map(is_missing, rule.tools or ()))}
    for source in _rule_sources(workspace) if ruled else ():
        places += [(name, source, ("tools", i)) for i, name in enumerate(ruled.get(str(source.value.get("id")), ()))]
    faults = set()
    for name, source, path in places:
        if is_missing(name):
            server = name.partition("__")[0]
            advice = suggest(name, filter(NAME.fullmatch, offered[server]))
            faults.add(source.error(f"the server '{server}' does not offer '{name}'. {advice}", *path))
    return sorted(faults)


def _rule_sources(workspace: Workspace) -> Iterator[Source]:
    """Reread the policy files, and yield each rule with its position in its file, for error messages."""
    for path in (path for folder in policy_folders(workspace.root) for path in policy_files(folder)):
        if path.suffix.lower() != ".rego":
            with suppress(UnreadableFile):
                entries = rule_entries(read_documents(workspace.root, path), [])
                yield from (entry for entry in entries if isinstance(entry.value, dict))


class UnsupportedSchema(ValueError):
    """Pawl cannot enforce an MCP tool's schema. The message completes "Its schema cannot be used:"."""


def parameters_from(schema: Json) -> JsonObject:
    """Convert an MCP tool's input schema to one that Pawl can offer to a model and enforce.

    References are inlined, which small models follow better, unless they are recursive. Unknown
    keywords, and patterns that need backtracking, are left for the server to check.
    """
    if not isinstance(schema, dict):
        raise UnsupportedSchema("it is not an object")
    inliner = _Inliner(schema)
    parameters = inliner.follow("#", {}, 0, 0)
    if not isinstance(parameters, dict):
        raise UnsupportedSchema("it is not an object")
    dialect = {"$schema": schema["$schema"]} if _OLDER_DRAFT.fullmatch(str(schema.get("$schema"))) else {}
    shared = dialect | ({"$defs": inliner.definitions} if inliner.definitions else {})
    for part in parameters.get("properties", {}).values():
        if isinstance(part, dict) and part.get("default") is not None and not _admits(shared | part, part["default"]):
            del part["default"]  # it would be filled in, and the call then refused for it
    return dialect | parameters | shared


class _Inliner:
    """Replaces each `$ref` in a JSON Schema with its target.

    `level` is the depth in the described value, and `nesting` the depth in the schema. `trail` holds the level of each
    $ref being expanded, to detect recursion.
    """

    def __init__(self, root: JsonObject) -> None:
        self.definitions: JsonObject = {}
        self._root = root
        self._recursive: dict[str, str] = {}
        self._parts = 0

    def follow(self, reference: Json, trail: dict[str, int], level: int, nesting: int) -> Json:
        if not isinstance(reference, str) or reference.partition("/")[0] != "#":
            raise UnsupportedSchema("a $ref is not a path within the schema itself, and nothing is fetched")
        if reference in trail:
            if trail[reference] == level:
                raise UnsupportedSchema("its references go in a circle")
            return {"$ref": f"#/$defs/{self._recursive.setdefault(reference, f'part{len(self._recursive) + 1}')}"}
        written_out = self._write_out(self._target(reference), trail | {reference: level}, level, nesting + 1)
        if reference in self._recursive:
            self.definitions[self._recursive[reference]] = written_out
        return written_out

    def _write_out(self, schema: Json, trail: dict[str, int], level: int, nesting: int) -> Json:
        if not isinstance(schema, dict | list):
            return schema
        self._parts += 1
        if self._parts > MAX_PARTS or nesting > MAX_NESTING:
            raise UnsupportedSchema(f"written out, it has more than {MAX_PARTS} parts or {MAX_NESTING} levels")
        if isinstance(schema, list):
            return [self._write_out(part, trail, level, nesting + 1) for part in schema]
        if "$dynamicRef" in schema:
            raise UnsupportedSchema("it has a $dynamicRef")
        own: JsonObject = {}
        for key, part in schema.items():
            if part is None and key not in ("const", "default"):  # as Go writes an empty map or list
                continue
            where = trail, level + (key not in _OF_THE_SAME_VALUE), nesting + 1
            if key in _BY_NAME:
                if not isinstance(part, dict):
                    raise UnsupportedSchema(f"'{key}' is not an object")
                own[key] = {name: self._write_out(each, *where) for name, each in part.items()}
            elif key in KEYWORDS and key not in _FOR_REFERENCES and (key != "pattern" or _is_linear(part)):
                own[key] = part if key in _DATA else self._write_out(part, *where)
        if "$ref" not in schema:
            return own
        target = self.follow(schema["$ref"], trail, level, nesting)
        if isinstance(target, dict) and all(key in _NOTES or target.get(key, own[key]) == own[key] for key in own):
            return target | own
        return {"allOf": [target, own]}

    def _target(self, reference: str) -> Json:
        target: Json = self._root
        try:
            for step in reference.split("/")[1:]:
                key = unquote(step).replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            raise UnsupportedSchema("a $ref leads nowhere") from None
        return target


def _admits(schema: JsonObject, value: Json) -> bool:
    try:
        return not Schema(schema).problems(value)
    except SchemaError:
        return False


def _is_linear(pattern: Json) -> bool:
    try:
        Schema({"pattern": pattern})
    except SchemaError:
        return False
    return True
