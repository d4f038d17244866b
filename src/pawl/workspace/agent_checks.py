"""What an agent's file names: tools, delegates and models."""

from collections.abc import Iterator

from pawl.domain.classification import exceeds
from pawl.domain.errors import suggest
from pawl.domain.tools import names_of
from pawl.workspace.agents import USE_GROUP, Agent
from pawl.workspace.documents import ConfigError
from pawl.workspace.fields import KeyPath
from pawl.workspace.flows import Step, walk
from pawl.workspace.references import Found
from pawl.workspace.settings import Settings
from pawl.workspace.tools import Tool
from pawl.workspace.validation import Source

_KEYS_WITH_A_MODEL = ("plan", "judge", "review", "summaries")


def check_agents(agents: Found[Agent], tools: Found[Tool], settings: Settings | None) -> Iterator[ConfigError]:
    """Yield an error for each tool, delegate or model that an agent names but cannot use."""
    for source in agents.sources.values():
        yield from tools.check(source, "tools")
    for name, agent in agents.sound.items():
        source = agents.sources[name]
        yield from _check_tools(agent, tools, source)
        yield from _check_whitelist(agent, source)
        yield from _check_delegates(agent, source)
        if settings:
            yield from _check_models(agent, source, settings)


def _check_tools(agent: Agent, tools: Found[Tool], source: Source) -> Iterator[ConfigError]:
    yield from tools.check(source, "judge", "tools")
    for group in agent.groups:
        yield from tools.check(source, "groups", group, "tools")
    for index, name in enumerate(agent.tools):
        if name in tools.sound and tools.sound[name].agent:
            yield source.fault(f"'{name}' is an agent. List it under 'delegates'.", "tools", index)
    for step, path in walk(agent.flow or ()):
        yield from _check_step(step, tools, source, path)


def _check_step(step: Step, tools: Found[Tool], source: Source, path: KeyPath) -> Iterator[ConfigError]:
    """Check that a flow step names an existing tool, and gives the arguments that the tool takes."""
    if step.tool and not tools.may_exist(step.tool):
        yield source.fault(f"unknown tool '{step.tool}'. {suggest(step.tool, tools.sources)}", *path, "tool")
    if (tool := tools.sound.get(step.tool or "")) is None:
        return
    if tool.is_toolset:
        yield source.fault(f"'{tool.name}' has several tools. Name one, like {tool.name}__NAME.", *path, "tool")
        return
    offered = tool.offer.parameters
    for name in step.arguments.keys() - offered.get("properties", {}).keys():
        if offered.get("additionalProperties") is False:
            advice = suggest(name, offered.get("properties", {}))
            yield source.fault(f"'{tool.name}' takes no such argument. {advice}", *path, "arguments", name)
    for name in set(offered.get("required", ())) - step.arguments.keys():
        if "default" not in tool.properties.get(name, {}):
            yield source.fault(f"'{tool.name}' needs '{name}'. Add it under 'arguments'.", *path, "tool")


def _check_whitelist(agent: Agent, source: Source) -> Iterator[ConfigError]:
    uses: list[tuple[str, KeyPath]] = [(name, ("answer", "requires")) for name in agent.answer.requires]
    for number, example in enumerate(agent.examples):
        uses += [(step.tool, ("examples", number, "steps", index, "tool")) for index, step in enumerate(example.steps)]
    uses += [(name, ("groups", key, "tools")) for key, group in agent.groups.items() for name in group.tools]
    uses += [(step.tool, (*path, "tool")) for step, path in walk(agent.flow or ()) if step.tool]
    for name, path in uses:
        if names_of(name).isdisjoint(agent.whitelist) and not (name == USE_GROUP and agent.groups):
            yield source.fault(f"'{name}' is not among the agent's tools. {suggest(name, agent.whitelist)}", *path)


def _check_delegates(agent: Agent, source: Source) -> Iterator[ConfigError]:
    uses: list[tuple[str | None, KeyPath]] = [(step.agent, (*path, "agent")) for step, path in walk(agent.flow or ())]
    uses += [(name, ("answer", "tolerates")) for name in agent.answer.tolerates]
    uses += [(getattr(agent.team, key, None), ("team", key)) for key in ("lead", "supervisor")]
    for name, path in uses:
        if name and name not in agent.delegates:
            yield source.fault(f"'{name}' is not among its 'delegates'. {suggest(name, agent.delegates)}", *path)


def _check_models(agent: Agent, source: Source, settings: Settings) -> Iterator[ConfigError]:
    uses: list[tuple[str | None, KeyPath]] = [(agent.model, ("model",))]
    uses += [(step.model.name, (*path, "model", "name")) for step, path in walk(agent.flow or ()) if step.model]
    uses += [(getattr(getattr(agent, key), "model", None), (key, "model")) for key in _KEYS_WITH_A_MODEL]
    for name, path in uses:
        if name and name not in settings.models:
            advice = suggest(name, settings.models) if settings.models else "Add it under models: in pawl.yaml."
            yield source.fault(f"unknown model '{name}'. {advice}", *path)
    model = settings.models.get(agent.model)
    if model and exceeds(agent.classification, ceiling := model.ceiling):
        advice = "Choose another model, or raise its 'ceiling' in pawl.yaml."
        yield source.fault(f"the model '{agent.model}' may see no more than {ceiling} data. {advice}", "classification")
