"""The checks that span files, such as that each tool, agent, model and file that a definition names exists."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic

from pawl.domain.classification import exceeds
from pawl.domain.errors import suggest
from pawl.domain.placeholders import ALL_KINDS
from pawl.domain.tools import names_of
from pawl.registry import parts
from pawl.workspace.agents import OWN_TOOLS, USE_GROUP, Agent
from pawl.workspace.documents import ConfigError, D, Source, check_file
from pawl.workspace.fields import KeyPath
from pawl.workspace.flows import FlowStep, walk
from pawl.workspace.rules import Rule
from pawl.workspace.sections.directory import read_directory
from pawl.workspace.sections.opa import OPA_RULE
from pawl.workspace.settings import Settings
from pawl.workspace.tool_kind import tool_kinds
from pawl.workspace.tools import Tool

_KEYS_WITH_A_MODEL = ("plan", "judge", "review", "summaries")


@dataclass
class DefinitionSet(Generic[D]):
    """The tools, agents or rules that a workspace defines, by name.

    An invalid definition still has an entry in `sources`, so that references to it are not reported as errors too.
    """

    kind: str
    name_key: str
    sources: dict[str, Source] = field(default_factory=dict)
    valid: dict[str, D] = field(default_factory=dict)
    complete: bool = True
    """False if a file could not be parsed. That file might define any name, so none is then reported as unknown."""

    def add(self, source: Source, definition: D | None, errors: list[ConfigError]) -> None:
        """Record a definition, or only its name if it is invalid. A name that is already taken is an error."""
        name = source.value.get(self.name_key) if isinstance(source.value, dict) else None
        if not isinstance(name, str):
            return
        if name in self.sources:
            first = self.sources[name].error("")
            message = f"the {self.kind} '{name}' is already defined at {first.file}:{first.line}. Rename one."
            errors.append(source.error(message, self.name_key))
            return
        self.sources[name] = source
        if definition is not None:
            self.valid[name] = definition

    def check(self, source: Source, *path: str | int) -> Iterator[ConfigError]:
        """Yield an error for each tool or agent that `source` names at the key `path`, but that does not exist.

        `source` need not be a valid definition.
        """
        value = source.value
        for key in path:
            value = dict(enumerate(value)) if isinstance(value, list) else value
            value = value.get(key) if isinstance(value, dict) else None
        for index, name in enumerate(value if isinstance(value, list) else [value]):
            if isinstance(name, str) and not self.may_exist(name):
                yield source.error(f"unknown {self.kind} '{name}'. {suggest(name, self.sources)}", *path, index)

    def may_exist(self, name: str) -> bool:
        """Tell whether a tool or agent name is defined, or may be: in an unreadable file, or by an MCP server."""
        if name in self.sources or not self.complete:
            return True
        toolset = self.sources.get(name.partition("__")[0]) if self.kind == "tool" else None
        discovering = (key for key, kind in tool_kinds().items() if kind.discovers_members)
        return toolset is not None and any(key in toolset.value for key in discovering)


@dataclass(frozen=True)
class CheckContext:
    """The rest of the workspace, against which a feature checks its sections of pawl.yaml."""

    root: Path
    source: Source
    """The whole of pawl.yaml, for reporting an error at its line."""
    settings: Settings
    agents: DefinitionSet[Agent]


def check_references(
    root: Path,
    settings_source: Source,
    settings: Settings | None,
    agents: DefinitionSet[Agent],
    tools: DefinitionSet[Tool],
    rules: DefinitionSet[Rule],
) -> Iterator[ConfigError]:
    """Yield an error for each reference in settings, tools and rules to something that is missing or unsuitable."""
    yield from check_rules(agents, tools, rules)
    for name in tools.sources.keys() & set(OWN_TOOLS):
        yield tools.sources[name].error("this name belongs to a built-in tool. Choose another.", "name")
    for source in tools.sources.values():
        yield from tools.check(source, "fallback")
        yield from tools.check(source, "lookup", "tool")
        for section, kind in tool_kinds().items():
            for key in kind.tool_keys:
                yield from tools.check(source, section, key)
    for name, tool in tools.valid.items():
        yield from _check_helpers(tool, tools)
        yield from tool.config.check_references(root, tools.sources[name], settings)
    if settings and tools.complete and tools.valid.keys() == tools.sources.keys():
        yield from _check_kinds(settings_source, settings, agents, kinds_of(settings, tools.valid.values()))
    if settings:
        context = CheckContext(root, settings_source, settings, agents)
        yield from _check_core_sections(root, settings_source, settings)
        for part in parts("settings"):
            yield from part.check(settings, context)


def _check_core_sections(root: Path, source: Source, settings: Settings) -> Iterator[ConfigError]:
    for name, model in settings.models.items():
        yield from check_file(root, model.ca_file, source, "models", name, "ca_file")
    yield from check_file(root, settings.network.ca_file, source, "network", "ca_file")
    yield from check_file(root, settings.issuer.key_file, source, "issuer", "key_file")
    yield from check_file(root, settings.opa.ca_file, source, "opa", "ca_file")
    if error := read_directory(root, settings.directory).error:
        yield error
    if settings.oidc:
        yield from check_file(root, settings.oidc.ca_file, source, "oidc", "ca_file")
        if settings.oidc.client_id and not settings.console.url:
            advice = "Add console: {url: https://pawl.example.com}, with the address that browsers use."
            yield source.error(f"the provider has nowhere to send people back to. {advice}", "oidc", "client_id")


def check_rules(
    agents: DefinitionSet[Agent], tools: DefinitionSet[Tool], rules: DefinitionSet[Rule]
) -> Iterator[ConfigError]:
    """Yield an error for each rule that names an unknown tool or agent, or that uses a reserved id."""
    for name, source in rules.sources.items():
        yield from tools.check(source, "tools")
        yield from agents.check(source, "agents")
        if name == OPA_RULE:
            yield source.error(f"the id '{name}' is kept for Open Policy Agent's answers. Choose another.", "id")


def check_rechecks(tools: DefinitionSet[Tool], rules: DefinitionSet[Rule]) -> Iterator[ConfigError]:
    """Yield an error for each rule whose `recheck` names an unsuitable tool or an unknown argument.

    A recheck is a read-only call that is repeated just before an approved call, to see whether the facts changed.
    """
    for name, source in rules.sources.items():
        yield from tools.check(source, "recheck", "tool")
        recheck = rules.valid[name].recheck if name in rules.valid else None
        if not recheck or (tool := tools.valid.get(recheck.tool)) is None:
            continue
        if tool.effect != "read" or tool.is_toolset or tool.agent:
            yield source.error(f"'{tool.name}' is not a read. Name a tool whose effect is read.", "recheck", "tool")
        for argument in sorted(recheck.arguments.keys() - tool.properties.keys()):
            problem = f"'{tool.name}' has no such argument. {suggest(argument, tool.properties)}"
            yield source.error(problem, "recheck", "arguments", argument)


def kinds_of(settings: Settings, tools: Iterable[Tool]) -> set[str]:
    """Return every kind of data that these settings and tools can mask."""
    kinds = set(settings.masking.kinds)
    for tool in tools:
        kinds.update(tool.result.mask.values(), tool.config.data_kinds)
    return kinds


def _check_kinds(
    settings_source: Source, settings: Settings, agents: DefinitionSet[Agent], kinds: set[str]
) -> Iterator[ConfigError]:
    """Yield an error for each unknown kind of data to mask. A misspelt `crad: block` would let card numbers through."""
    uses = [(agents.sources[name], agent.masking, ("masking",)) for name, agent in agents.valid.items()]
    roles = [(settings_source, role.reveals, ("roles", name, "reveals")) for name, role in settings.roles.items()]
    for source, named, path in (*uses, *roles):
        for kind in sorted(set(named) - kinds - {ALL_KINDS}):
            yield source.error(f"unknown kind of data '{kind}'. {suggest(kind, kinds)}", *path, kind)


def _check_helpers(tool: Tool, tools: DefinitionSet[Tool]) -> Iterator[ConfigError]:
    """Yield an error if a tool's `fallback` or `lookup` names a tool that is not read-only, or fallbacks loop."""
    source = tools.sources[tool.name]
    fallback = tools.valid.get(tool.fallback or "")
    lookup = tools.valid.get(tool.lookup.tool) if tool.lookup else None
    for helper, path in ((fallback, ("fallback",)), (lookup, ("lookup", "tool"))):
        if helper and (helper.effect != "read" or helper.is_toolset or helper.agent):
            yield source.error(f"'{helper.name}' is not a read. Name a tool whose effect is read.", *path)
    chain = [tool.name]
    while fallback and fallback.name not in chain:
        chain.append(fallback.name)
        fallback = tools.valid.get(fallback.fallback or "")
    if fallback is tool:
        yield source.error(f"fallbacks go in a circle: {' → '.join([*chain, tool.name])}. Remove one.", "fallback")


# Agents


def check_agents(
    agents: DefinitionSet[Agent], tools: DefinitionSet[Tool], settings: Settings | None
) -> Iterator[ConfigError]:
    """Yield an error for each tool, delegate or model that an agent names but cannot use."""
    for source in agents.sources.values():
        yield from tools.check(source, "tools")
    for name, agent in agents.valid.items():
        source = agents.sources[name]
        yield from _check_tools(agent, tools, source)
        yield from _check_whitelist(agent, source)
        yield from _check_delegates(agent, source)
        if settings:
            yield from _check_models(agent, source, settings)


def _check_tools(agent: Agent, tools: DefinitionSet[Tool], source: Source) -> Iterator[ConfigError]:
    yield from tools.check(source, "judge", "tools")
    for group in agent.groups:
        yield from tools.check(source, "groups", group, "tools")
    for index, name in enumerate(agent.tools):
        if name in tools.valid and tools.valid[name].agent:
            yield source.error(f"'{name}' is an agent. List it under 'delegates'.", "tools", index)
    for step, path in walk(agent.flow or ()):
        yield from _check_step(step, tools, source, path)


def _check_step(step: FlowStep, tools: DefinitionSet[Tool], source: Source, path: KeyPath) -> Iterator[ConfigError]:
    """Check that a flow step names an existing tool, and gives the arguments that the tool takes."""
    if step.tool and not tools.may_exist(step.tool):
        yield source.error(f"unknown tool '{step.tool}'. {suggest(step.tool, tools.sources)}", *path, "tool")
    if (tool := tools.valid.get(step.tool or "")) is None:
        return
    if tool.is_toolset:
        yield source.error(f"'{tool.name}' has several tools. Name one, like {tool.name}__NAME.", *path, "tool")
        return
    offered = tool.offer.parameters
    for name in step.arguments.keys() - offered.get("properties", {}).keys():
        if offered.get("additionalProperties") is False:
            advice = suggest(name, offered.get("properties", {}))
            yield source.error(f"'{tool.name}' takes no such argument. {advice}", *path, "arguments", name)
    for name in set(offered.get("required", ())) - step.arguments.keys():
        if "default" not in tool.properties.get(name, {}):
            yield source.error(f"'{tool.name}' needs '{name}'. Add it under 'arguments'.", *path, "tool")


def _check_whitelist(agent: Agent, source: Source) -> Iterator[ConfigError]:
    uses: list[tuple[str, KeyPath]] = [(name, ("answer", "requires")) for name in agent.answer.requires]
    for number, example in enumerate(agent.examples):
        uses += [(step.tool, ("examples", number, "steps", index, "tool")) for index, step in enumerate(example.steps)]
    uses += [(name, ("groups", key, "tools")) for key, group in agent.groups.items() for name in group.tools]
    uses += [(step.tool, (*path, "tool")) for step, path in walk(agent.flow or ()) if step.tool]
    for name, path in uses:
        if names_of(name).isdisjoint(agent.whitelist) and not (name == USE_GROUP and agent.groups):
            yield source.error(f"'{name}' is not among the agent's tools. {suggest(name, agent.whitelist)}", *path)


def _check_delegates(agent: Agent, source: Source) -> Iterator[ConfigError]:
    uses: list[tuple[str | None, KeyPath]] = [(step.agent, (*path, "agent")) for step, path in walk(agent.flow or ())]
    uses += [(name, ("answer", "tolerates")) for name in agent.answer.tolerates]
    uses += [(getattr(agent.team, key, None), ("team", key)) for key in ("lead", "supervisor")]
    for name, path in uses:
        if name and name not in agent.delegates:
            yield source.error(f"'{name}' is not among its 'delegates'. {suggest(name, agent.delegates)}", *path)


def _check_models(agent: Agent, source: Source, settings: Settings) -> Iterator[ConfigError]:
    uses: list[tuple[str | None, KeyPath]] = [(agent.model, ("model",))]
    uses += [(step.model.name, (*path, "model", "name")) for step, path in walk(agent.flow or ()) if step.model]
    uses += [(getattr(getattr(agent, key), "model", None), (key, "model")) for key in _KEYS_WITH_A_MODEL]
    for name, path in uses:
        if name and name not in settings.models:
            advice = suggest(name, settings.models) if settings.models else "Add it under models: in pawl.yaml."
            yield source.error(f"unknown model '{name}'. {advice}", *path)
    model = settings.models.get(agent.model)
    if model and exceeds(agent.classification, ceiling := model.ceiling):
        advice = "Choose another model, or raise its 'ceiling' in pawl.yaml."
        yield source.error(f"the model '{agent.model}' may see no more than {ceiling} data. {advice}", "classification")
