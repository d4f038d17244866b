"""Agents as tools, so that a delegation passes the gate like any other call."""

from collections.abc import Iterator

from pawl.workspace.agents import Agent
from pawl.workspace.documents import ConfigError
from pawl.workspace.model import Snapshot
from pawl.workspace.references import Found
from pawl.workspace.tools import Tool, tool_model

MAX_TASK_CHARS = 100_000

_TASK = {
    "type": "string",
    "minLength": 1,
    "maxLength": MAX_TASK_CHARS,
    "description": "All that it needs to know. It sees nothing else of your work.",
}


def add_delegates(agents: Found[Agent], tools: Found[Tool], faults: list[ConfigError]) -> dict[str, Snapshot]:
    """Add a tool for each agent that another delegates to, and return those tools' snapshots.

    A delegation is a read, because it changes nothing itself. Each call that the child makes is judged separately.
    """
    snapshots = {}
    for agent in agents.sound.values():
        faults += agents.check(agents.sources[agent.name], "delegates")
        faults += _check_circles(agent.name, agents)
    for name in sorted({name for agent in agents.sound.values() for name in agent.delegates} & agents.sources.keys()):
        if name in tools.sources or "__" in name:
            problem = "a delegate is called like a tool, and this name is, or looks like, a tool's. Rename one."
            faults.append(agents.sources[name].fault(problem, "name"))
            continue
        tools.sources[name] = agents.sources[name]
        if name in agents.sound:
            keys = agents.sound[name].model_dump(
                mode="json", include={"name", "description", "roles", "classification"}
            )
            keys |= {
                "agent": name,
                "effect": "read",
                "parameters": {"properties": {"task": _TASK}, "required": ["task"]},
            }
            tools.sound[name], snapshots[name] = tool_model().model_validate(keys), Snapshot.of("tool", keys)
    return snapshots


def _check_circles(start: str, agents: Found[Agent]) -> Iterator[ConfigError]:
    """Yield an error if an agent can delegate to itself. The search is breadth first, and visits each agent once."""
    chains, seen = [[start]], set()
    for each in chains:
        for name in agents.sound[each[-1]].delegates:
            if name == start:
                problem = f"delegates go in a circle: {' → '.join([*each, name])}. Remove one, or make them a team."
                yield agents.sources[name].fault(problem, "delegates")
                return
            if name in agents.sound and name not in seen:
                seen.add(name)
                chains.append([*each, name])
