"""Showing a model few tools at a time. Groups are a convenience; only the whitelist is a security boundary."""

from collections.abc import Iterable, Sequence

from pawl.domain.events import GroupChosen
from pawl.domain.models import ToolSpec
from pawl.domain.run import Call, Run
from pawl.domain.tools import names_of
from pawl.workspace.agents import USE_GROUP, Agent


def group_chooser(agent: Agent, tools: Sequence[str]) -> list[ToolSpec]:
    """Return the specification of the built-in tool by which a model picks a group of tools to be shown.

    The list is empty if none of the agent's groups holds any of `tools`.
    """
    groups = {name: group for name, group in agent.groups.items() if _among(tools, group.tools)}
    lines = (f"{name}: {group.description}" for name, group in groups.items())
    description = "\n".join(["Get the tools of one group, in place of those of the group before. Groups:", *lines])
    choice = {"group": {"type": "string", "enum": list(groups)}}
    parameters = {"type": "object", "properties": choice, "required": ["group"], "additionalProperties": False}
    return [ToolSpec(name=USE_GROUP, description=description, parameters=parameters)] if groups else []


def choose(run: Run, agent: Agent, call: Call) -> GroupChosen:
    """Return the event for a call by which the model picks the group of tools that it wants to see."""
    name = call.requested["group"]
    return GroupChosen(call=call.id, group=name, tools=_among(run.created.tools, agent.groups[name].tools))


def visible_tools(run: Run, agent: Agent, tool_specs: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
    """Return the tools that the model is shown: the ungrouped ones, then those of the group that it chose."""
    if not agent.groups:
        return tool_specs
    grouped = _among(run.created.tools, (name for group in agent.groups.values() for name in group.tools))
    chosen = run.prompt.tool_group.tools if run.prompt.tool_group else ()
    return (
        *(each for each in tool_specs if each.name not in grouped),
        *(each for each in tool_specs if each.name in chosen),
    )


def _among(tools: Sequence[str], named: Iterable[str]) -> tuple[str, ...]:
    names = set(named)
    return tuple(tool for tool in tools if names & names_of(tool))
