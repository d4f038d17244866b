"""Keeping past calls counted towards cumulative limits when tools or agents are renamed, so that no limit is reset.

No file says what a thing used to be called, so that is inferred. `Renames` compares each recorded load of the workspace
with the one before, and gives a past call the names and effect that it would have now. `former_names` covers what has
no recognisable successor, such as an MCP tool: it keeps the vanished names in the filters of the rule that used to list
them.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import sqlalchemy as sa

from pawl.audit.definitions import definition_body
from pawl.audit.event_store import EventQuery
from pawl.domain.users import DEFAULT_TENANT
from pawl.domain.values import JsonObject
from pawl.kernel.facts import CallFacts
from pawl.runtime.events import WorkspaceLoaded
from pawl.runtime.totals import RunningTotal
from pawl.workspace.model import Workspace
from pawl.workspace.tool_kind import tool_kinds

_NOT_YET = "~"
"""The time given to a workspace that is not loaded yet. It sorts after every real time."""


class CallLabels(NamedTuple):
    """What decides whether a policy rule applies to a tool call: its agent, delegating agents, tool and effect."""

    agent: str
    callers: tuple[str, ...]
    tool: str
    effect: str


class _Load(NamedTuple):
    time: str
    agents: Mapping[str, str]
    tools: Mapping[str, str]
    """The version of each tool, by name."""
    held: Mapping[str, str]


@dataclass(frozen=True)
class _Relabelling:
    """The agents and tools that seem to have been renamed, or whose `effect` changed, in one workspace reload."""

    time: str
    agents: dict[str, list[str]]
    """The possible new names of each agent that disappeared."""
    tools: dict[str, list[tuple[str, str]]]
    """The possible new names and effects of each tool that disappeared or whose `effect` changed."""

    def successors(self, labels: CallLabels) -> set[CallLabels]:
        chains = {(*labels.callers, labels.agent)}
        for old, names in self.agents.items():
            chains |= {tuple(new if each == old else each for each in chain) for chain in chains for new in names}
        tools = [(labels.tool, labels.effect), *self.tools.get(labels.tool, ())]
        return {CallLabels(chain[-1], chain[:-1], *tool) for chain in chains for tool in tools}


class Renames:
    """Infers which tools and agents were renamed since a given time, or will be by an `upcoming` workspace."""

    def __init__(self, connection: sa.Connection, since: str, upcoming: Workspace | None = None) -> None:
        self._connection = connection
        self._upcoming = {each.version: each.body for each in upcoming.tool_snapshots.values()} if upcoming else {}
        loads = _loads(connection, since)
        if upcoming:
            tools = {name: snapshot.version for name, snapshot in upcoming.tool_snapshots.items()}
            loads.append(_Load(_NOT_YET, dict.fromkeys(upcoming.agents, ""), tools, upcoming.unavailable))
        changes = (self._change(before, after) for before, after in pairwise(loads))
        self._changes = [change for change in changes if change.agents or change.tools]

    @property
    def upcoming(self) -> set[str]:
        """Return whether the workspace about to be loaded renames agents or tools, as a subset of {"agent", "tool"}."""
        changes = (change for change in self._changes if change.time == _NOT_YET)
        return {name for each in changes for name, some in (("agent", each.agents), ("tool", each.tools)) if some}

    def later_labels(self, labels: CallLabels, time: str) -> list[CallLabels]:
        """Return the other agent names, tool names and effects that renames since `time` may have given a call."""
        found = {labels}
        for change in (change for change in self._changes if time <= change.time):
            found = {successor for each in found for successor in change.successors(each)}
        return sorted(found - {labels})

    def names_of_tool(self, tool: str) -> set[str]:
        """Return a tool's name, and each name that it may have been renamed to since."""
        names = {tool}
        for change in self._changes:
            names |= {new for name in names for new, _ in change.tools.get(name, ())}
        return names

    def _change(self, before: _Load, after: _Load) -> _Relabelling:
        """Infer which agents and tools were renamed between two versions of the workspace.

        Any new agent may be a removed one under a new name. A new tool must also resemble the removed one.
        """
        new_agents = sorted(after.agents.keys() - before.agents.keys())
        agents = {name: new_agents for name in before.agents.keys() - after.agents.keys() if new_agents}
        # A toolset's members also come and go with what its server lists, so a rule's filter has to tell of those.
        gone = {name for name in before.tools.keys() - after.tools.keys() - after.held.keys() if "__" not in name}
        new = {name: self._definition(after.tools[name]) for name in after.tools.keys() - before.tools.keys() if gone}
        tools = {}
        for name, version in before.tools.items():
            if name in gone and new:
                old = self._definition(version)
                tools[name] = [(each, _effect(tool)) for each, tool in new.items() if _are_alike(old, tool)]
            elif after.tools.get(name, version) != version:
                effect = _effect(self._definition(after.tools[name]))
                tools[name] = [(name, effect)] if effect != _effect(self._definition(version)) else []
        return _Relabelling(after.time, agents, {name: successors for name, successors in tools.items() if successors})

    def _definition(self, version: str) -> JsonObject:
        body = self._upcoming.get(version) or definition_body(self._connection, version)
        with suppress(ValueError):  # `pawl audit verify` reports a definition that is lost or changed
            if isinstance(tool := json.loads(body or ""), dict):
                return tool
        return {}


def relabelled(facts: CallFacts, labels: CallLabels) -> CallFacts:
    """Return a call's input to policy as it would be under other agent and tool names, or another effect."""
    created = facts.run.created
    parent = created.parent and created.parent.model_copy(update={"callers": labels.callers})
    call = replace(facts.call, tool=labels.tool)
    created = created.model_copy(update={"agent": labels.agent, "parent": parent})
    run = replace(facts.run, created=created, calls=facts.run.calls | {call.id: call})
    tool = facts.definition.model_copy(update={"effect": labels.effect})
    return CallFacts(run, call, tool, facts.arguments, facts.user, facts.values, facts.now, facts.spent)


def former_names(earlier: list[RunningTotal], workspace: Workspace | None) -> dict[str, list[str]]:
    """Return the tools and agents that earlier rules with cumulative limits listed, and that the workspace lacks."""
    if workspace is None:
        return {}
    existing = {"tools": {*workspace.tools, *workspace.toolsets, *workspace.held}, "agents": set(workspace.agents)}
    gone = {
        key: sorted({name for total in earlier for name in getattr(total.rule_for_past_calls, key) or ()} - names)
        for key, names in existing.items()
    }
    return {key: names for key, names in gone.items() if names}


def is_name_reused(total: RunningTotal, workspace: Workspace | None) -> bool:
    """Tell whether a cumulative limit still counts a removed tool or agent whose name has come back into use.

    The calls of the new tool or agent must not count towards that limit.
    """
    gone = former_names([total], workspace)
    return bool(workspace) and any(set(names) - set(gone.get(key, ())) for key, names in total.former_names.items())


def _loads(connection: sa.Connection, since: str) -> list[_Load]:
    """Read the recorded loads of the workspace, oldest first, starting with the one in force at `since`."""
    before = EventQuery(DEFAULT_TENANT, [WorkspaceLoaded.type], until=since).last(connection)
    later = EventQuery(DEFAULT_TENANT, [WorkspaceLoaded.type], since=since).entries(connection)
    loads = ((entry.time, entry.read(WorkspaceLoaded)) for entry in (before, *later) if entry)
    return [_Load(time, load.agents, load.tools, load.held) for time, load in loads]


def _effect(tool: JsonObject) -> str:
    return str(tool.get("effect")).lower()


def _are_alike(old: JsonObject, new: JsonObject) -> bool:
    """Tell whether a new tool may be an old one renamed: same backend settings, or same effect and parameter names."""
    if any(kind in old and old[kind] == new.get(kind) for kind in tool_kinds()):
        return True
    first, second = (set(tool.get("parameters", {}).get("properties", ())) for tool in (old, new))
    return bool(first) and first == second and _effect(old) == _effect(new)
