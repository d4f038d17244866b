"""Loading a workspace: every file is read, and all errors are reported together."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from pawl.domain.errors import NotFound
from pawl.domain.values import Json, JsonObject
from pawl.workspace.advice import find_warnings, warn_of_routes
from pawl.workspace.agents import Agent
from pawl.workspace.credential_checks import check_credentials, warn_of_credentials, without_credentials
from pawl.workspace.documents import ConfigError, D, Source, UnreadableFile, YamlDocument, read_documents
from pawl.workspace.fields import BrokenSection, KeyPath
from pawl.workspace.files import POLICIES, Files, files_in, folders_named
from pawl.workspace.model import Snapshot, Workspace, WorkspaceError
from pawl.workspace.references import DefinitionSet, check_agents, check_rechecks, check_references, check_rules
from pawl.workspace.rules import PolicyFile, Rule
from pawl.workspace.sections.network import share_network
from pawl.workspace.sections.opa import Rego, read_rego
from pawl.workspace.settings import Settings, settings_model
from pawl.workspace.tool_kind import tool_kinds
from pawl.workspace.tools import Tool, tool_model
from pawl.workspace.toolsets import OfflineTools, add_delegates, fixed_members

SETTINGS_FILE = "pawl.yaml"
TEST_SUFFIXES = (".test.yaml", ".test.yml")
YAML_SUFFIXES = (".yaml", ".yml")

_STAND_INS: dict[str | int, str] = {
    "url": "https://unset.invalid",
    "base_url": "https://unset.invalid",
    "secret": "whsec_" + "A" * 32,
}
"""Dummy values, by YAML key, that replace unset variables so that the rest of pawl.yaml can be validated.

Other keys get "1". The dummy values are never used.
"""


def load_workspace(root: Path, files: Files | None = None, running: Workspace | None = None) -> Workspace:
    """Load and check every file. Python tools are imported, which runs their modules. Raises `WorkspaceError`.

    On a reload (`running` is given), the process cannot get new environment variables. So a tool that needs one is left
    out, and the rest is loaded: a new tool must not delay a stricter rule that came with it.
    """
    errors: list[ConfigError] = []
    files, source = files or Files(root), _settings_source(root, errors)
    if running and running.settings_source and not errors:
        source = _without_unset_variables(source, running.settings_source)
    settings = None if errors else source.parse(settings_model(), errors)
    tools: DefinitionSet[Tool] = DefinitionSet("tool", "name")
    agents: DefinitionSet[Agent] = DefinitionSet("agent", "name")
    unavailable: dict[str, str] = {}
    for entry in entries_in(files, "tools", tools, errors):
        if running and (unset := _unset_in(entry)) and isinstance(entry.value, dict):
            unavailable[str(entry.value.get("name"))] = f"{unset[0]} A server needs a restart to see a new variable."
            tools.add(entry, None, errors)
        else:
            tools.add(entry, parse_tool(files, entry, errors), errors)
    members = add_members(tools, errors)
    for entry in entries_in(files, "agents", agents, errors):
        agents.add(entry, entry.parse(Agent, errors), errors)
    members |= add_delegates(agents, tools, errors)
    rules, rego = _read_policy(files, _policy_in(files), errors)
    errors += check_agents(agents, tools, settings)
    errors += check_references(root, source, settings, agents, tools, rules)
    errors += check_rechecks(tools, rules)
    definitions = [*tools.sources.values(), *agents.sources.values(), *rules.sources.values()]
    errors += check_credentials(definitions, settings, tools.valid.values())
    if errors or settings is None:
        raise WorkspaceError(errors)
    callable_tools, toolsets = split_toolsets(tools)
    return Workspace(
        root=root,
        settings=settings,
        agents=agents.valid,
        tools=callable_tools,
        toolsets=toolsets,
        rules=tuple(rules.valid.values()),
        tool_snapshots={
            name: members.get(name) or _snapshot(tool, tools.sources[name]) for name, tool in callable_tools.items()
        },
        warnings=tuple(_warnings(root, settings, agents, tools, rules)),
        rego=rego,
        agent_sources=agents.sources,
        tool_sources=tools.sources,
        unavailable=unavailable,
        settings_source=source,
    )


def _without_unset_variables(source: Source, running: Source) -> Source:
    """Return a reloaded pawl.yaml in which each section that needs an unset variable keeps its running value.

    The exception is a model's `api_key`: the model's new settings are used, without the key.
    """
    if not isinstance(source.value, dict):
        return source
    stale = {path[0] for path in source.document.unset if not (path[0] == "models" and path[-1] == "api_key")}
    value = {key: item for key, item in source.value.items() if key not in stale}
    value |= {key: item for key, item in running.value.items() if key in stale}
    return Source(replace(source.document, value=value, unset={}), ())


def _unset_in(source: Source) -> list[ConfigError]:
    depth, unset = len(source.path), source.document.unset
    return [source.error(why, *path[depth:]) for path, why in unset.items() if path[:depth] == source.path]


def add_members(tools: DefinitionSet[Tool], errors: list[ConfigError]) -> dict[str, Snapshot]:
    """Add the tools of each built-in toolset, such as a browser's, and return their snapshots.

    An MCP server's tools are added later, once the server has listed them.
    """
    for name, source in tools.sources.items():
        if (prefix := name.partition("__")[0]) != name and prefix in tools.sources:
            errors.append(source.error(f"this would be taken for one of the tools of '{prefix}'. Rename it.", "name"))
    snapshots = {}
    for toolset in list(tools.valid.values()):
        source = tools.sources[toolset.name]
        for tool, snapshot in fixed_members(toolset, source, errors):
            tools.sources[tool.name], tools.valid[tool.name], snapshots[tool.name] = source, tool, snapshot
    return snapshots


def split_toolsets(tools: DefinitionSet[Tool]) -> tuple[dict[str, Tool], dict[str, Tool]]:
    """Separate the tools that can be called from the toolsets, such as MCP servers, which each define several tools."""
    toolsets = {name: tool for name, tool in tools.valid.items() if tool.is_toolset}
    return {name: tool for name, tool in tools.valid.items() if name not in toolsets}, toolsets


def load_policy(workspace: Workspace, folder: Path) -> Workspace:
    """Return the workspace with its policy replaced by the one in `folder`. Raises `WorkspaceError`."""
    root, folder = workspace.root.absolute(), folder.absolute()
    folders = (policy_folders(root) if folder == root / POLICIES and root.is_dir() else []) or [folder]
    base = root if folder.is_relative_to(root) and folder != root else folder.parent
    try:
        paths = [(top, path) for top in folders for path in policy_files(top)]
    except OSError as error:
        problem = f"this folder cannot be read: {error.strerror}. Put it back, or check its name and permissions."
        raise WorkspaceError([ConfigError(folder.relative_to(base).as_posix(), 1, problem)]) from None
    return _with_policy(workspace, Files(base), paths)


def _with_policy(workspace: Workspace, files: Files, paths: list[tuple[Path, Path]]) -> Workspace:
    errors: list[ConfigError] = []
    rules, rego = _read_policy(files, paths, errors)
    agents = DefinitionSet("agent", "name", workspace.agent_sources, workspace.agents)
    tools = DefinitionSet("tool", "name", workspace.tool_sources, workspace.toolsets | workspace.tools)
    errors += check_rules(agents, tools, rules)
    errors += check_rechecks(tools, rules)
    definitions = [*tools.sources.values(), *agents.sources.values(), *rules.sources.values()]
    errors += check_credentials(definitions, workspace.settings, tools.valid.values())
    if errors:
        raise WorkspaceError(errors)
    warnings = tuple(_warnings(workspace.root, workspace.settings, agents, tools, rules))
    return replace(workspace, rules=tuple(rules.valid.values()), rego=rego, warnings=warnings)


def _warnings(
    root: Path, settings: Settings, agents: DefinitionSet[Agent], tools: DefinitionSet[Tool], rules: DefinitionSet[Rule]
) -> Iterator[ConfigError]:
    yield from find_warnings(settings, agents, tools, rules)
    yield from warn_of_credentials(tools.sources.values())
    yield from warn_of_routes(root, settings, rules)


def policy_folders(root: Path) -> list[Path]:
    return folders_named(root, POLICIES)


def policy_files(folder: Path) -> Iterator[Path]:
    return filter(is_policy, files_in(folder))


def is_policy(path: Path) -> bool:
    """Tell whether a file under policies/ is read as policy. All are, except tests and Markdown files."""
    return not path.name.lower().endswith((*TEST_SUFFIXES, "_test.rego", ".md"))


def _policy_in(files: Files) -> list[tuple[Path, Path]]:
    """List each policy file, paired with the policies/ folder that it is in."""
    paths = filter(is_policy, files.under(POLICIES))
    return [(files.root / path.relative_to(files.root).parts[0], path) for path in paths]


def load_settings(root: Path) -> Settings:
    """Load pawl.yaml, even if parts of it are broken. Reading a broken part raises `WorkspaceError`.

    An operator must be able to stop a run from a shell that lacks the model's key, or while the file is half edited.
    Loading itself raises only if it is unclear which database to use. Within the settings of a server, a missing
    variable breaks only its own key: a model's price can be read without the model's key.
    """
    errors: list[ConfigError] = []
    source, model = _settings_source(root, errors), settings_model()
    if settings := source.parse(model, errors):
        if errors:
            raise WorkspaceError(errors)
        return settings
    if not isinstance(source.value, dict):
        raise WorkspaceError(errors)
    sections = _with_stand_ins(source.value, source.document.unset)
    valid = {
        key: value for key, value in sections.items() if Source(YamlDocument("", {key: value}), ()).parse(model, [])
    }
    unreadable: list[KeyPath] = [(key,) for key in sections if key not in valid]
    unreadable += source.document.unset
    keys = {path[0] for path in unreadable}
    if keys & {"database", "version"} or not keys <= model.model_fields.keys():
        raise WorkspaceError(errors)
    settings, broken = model.model_validate(valid), BrokenSection(partial(WorkspaceError, errors))
    if "network" in keys:  # the default would go round the proxy, and distrust the company's CA
        share_network(broken, settings)
    for path in unreadable:
        settings.mark_broken(path, broken)
    return settings


def _with_stand_ins(sections: JsonObject, unset: Iterable[KeyPath]) -> JsonObject:
    """Put a dummy value wherever pawl.yaml needs an unset variable, so that the other keys can be validated."""
    sections = copy.deepcopy(sections)
    for *parents, key in unset:
        parent: Json = sections
        for name in parents:
            parent = parent[name]
        parent[key] = _STAND_INS.get(key, "1")
    return sections


def settings_error(root: Path, message: str, *path: str) -> ConfigError:
    """Return an error that points at the line of a key in pawl.yaml."""
    return _settings_source(root, []).error(message, *path)


def _settings_source(root: Path, errors: list[ConfigError]) -> Source:
    if not (root / SETTINGS_FILE).is_file():
        message = f"{root} has no {SETTINGS_FILE}. Run `pawl init` there, or name a folder with --workspace."
        raise NotFound(message, code="workspace_not_found")
    documents = _read(Files(root), root / SETTINGS_FILE, errors) or []
    if len(documents) > 1:
        errors.append(documents[1].error((), "a second document starts here. Remove the '---' line."))
    return Source(documents[0] if documents else YamlDocument(SETTINGS_FILE, {}, {}), ())


def _read(files: Files, path: Path, errors: list[ConfigError]) -> list[YamlDocument] | None:
    try:
        return read_documents(files.root, path, files.text(path))
    except UnreadableFile as error:
        errors.append(ConfigError(files.name(path), error.line, str(error)))
        return None


def entries_in(files: Files, folder: str, found: DefinitionSet[D], errors: list[ConfigError]) -> Iterator[Source]:
    """Yield each definition, such as a tool, in a folder's YAML files.

    If a file is unreadable, `found` is marked incomplete, so that names it may define are not reported as unknown.
    """
    for path in files.under(folder):
        if path.suffix.lower() in YAML_SUFFIXES:
            documents = _read(files, path, errors)
            found.complete &= documents is not None
            yield from _definitions(documents or [])


def _definitions(documents: list[YamlDocument]) -> Iterator[Source]:
    """Yield each definition, such as a tool, in these YAML documents. A document holds one, or a list of them."""
    for document in documents:
        source = Source(document, ())
        yield from _items(source) if isinstance(source.value, list) else [source]


def _read_policy(
    files: Files, paths: list[tuple[Path, Path]], errors: list[ConfigError]
) -> tuple[DefinitionSet[Rule], tuple[Rego, ...]]:
    rules: DefinitionSet[Rule] = DefinitionSet("rule", "id")
    rego = []
    for folder, path in paths:
        name = files.name(path)
        if path.suffix.lower() in YAML_SUFFIXES:
            documents = _read(files, path, errors)
            if documents == []:
                errors.append(ConfigError(name, 1, "this file is empty. If that is meant, write 'rules: []' in it."))
            for entry in rule_entries(documents or [], errors):
                rules.add(entry, entry.parse(Rule, errors), errors)
        elif path.suffix.lower() == ".rego":
            try:
                rego.append(read_rego(files.root, folder, path, files.text(path)))
            except UnreadableFile as error:
                errors.append(ConfigError(name, error.line, str(error)))
        else:
            # Passing over a misnamed file would silently drop its deny rules.
            errors.append(ConfigError(name, 1, "this file is not read as policy. Rename it to .yaml, or move it out."))
    return rules, tuple(rego)


def _items(source: Source) -> Iterator[Source]:
    return (source.at(index) for index, item in enumerate(source.value) if item is not None)


def rule_entries(documents: list[YamlDocument], errors: list[ConfigError]) -> Iterator[Source]:
    """Yield each rule of a policy file separately, so that one invalid rule does not hide errors in the others."""
    for entry in _definitions(documents):
        value = entry.value
        if isinstance(value, dict) and "rules" not in value and value.keys() & Rule.model_fields.keys():
            yield entry
        elif isinstance(value, dict) and isinstance(value.get("rules"), list):
            if value.keys() != {"rules"}:
                entry.parse(PolicyFile, errors, {**value, "rules": []})
            yield from _items(entry.at("rules"))
        else:
            entry.parse(PolicyFile, errors)


def parse_tool(files: Files, source: Source, errors: list[ConfigError]) -> Tool | None:
    """Parse a tool's definition, and import its Python function if any. If invalid, add to `errors` and return None."""
    tool = source.parse(tool_model(), errors)
    if tool and (keys := tool.model_fields_set & {"member", "agent"}):
        errors.append(source.error("unknown key. Remove it.", min(keys)))
        return None
    return tool.config.load(tool, source, files, errors) if tool else None


def _snapshot(tool: Tool, source: Source) -> Snapshot:
    return Snapshot.of("tool", without_credentials(source) | tool.config.snapshot_fields())


# Loading without credentials, for trying policy


def unreachable(tool: JsonObject) -> JsonObject:
    """Return a tool's definition with its addresses and credentials replaced by harmless dummy values."""
    for key, kind in tool_kinds().items():
        if key in tool and (section := kind.offline(tool[key])) is not None:
            return tool | {key: section}
    kept = {key: value for key, value in tool.items() if key not in tool_kinds()}
    return {"parameters": Tool.model_fields["parameters"].default, **kept, "python": "unreachable"}


def load_offline(root: Path) -> Workspace:
    """Load a workspace for testing policy, without needing any credential or contacting any server.

    Stored definitions of MCP tools are not read, so the result is the same on every machine. Raises `WorkspaceError`.
    """
    errors: list[ConfigError] = []
    settings = load_settings(root).require("timezone", "roles", "opa")
    tools: DefinitionSet[Tool] = DefinitionSet("tool", "name")
    agents: DefinitionSet[Agent] = DefinitionSet("agent", "name")
    for entry in entries_in(Files(root), "tools", tools, errors):
        tools.add(entry, _offline_tool(root, entry, errors), errors)
    add_members(tools, errors)
    for entry in entries_in(Files(root), "agents", agents, errors):
        agents.add(entry, entry.parse(Agent, errors), errors)
    add_delegates(agents, tools, errors)
    if errors:
        raise WorkspaceError(errors)
    callable_tools, toolsets = split_toolsets(tools)
    bare = Workspace(root, settings, agents.valid, callable_tools, rules=(), tool_snapshots={}, toolsets=toolsets)
    workspace = load_policy(replace(bare, agent_sources=agents.sources, tool_sources=tools.sources), root / POLICIES)
    return replace(workspace, tools=OfflineTools(workspace))


def _offline_tool(root: Path, entry: Source, errors: list[ConfigError]) -> Tool | None:
    reading = {key for key, kind in tool_kinds().items() if kind.reads_parameters}
    if not isinstance(entry.value, dict) or reading & entry.value.keys():
        return parse_tool(Files(root), entry, errors)
    ways_out = [(*entry.path, key) for key, kind in tool_kinds().items() if kind.credential_keys]
    unset = {path: why for path, why in entry.document.unset.items() if path[: len(entry.path) + 1] not in ways_out}
    return Source(replace(entry.document, unset=unset), entry.path).parse(
        tool_model(), errors, unreachable(entry.value)
    )
