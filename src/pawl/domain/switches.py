"""Switches, by which an operator pauses, kills or supervises many runs at once."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias

from pawl.domain.run import Run
from pawl.domain.tools import names_of
from pawl.domain.values import Frozen

Scope: TypeAlias = Literal["all", "tenant", "agent", "tool", "model", "user"]
Mode: TypeAlias = Literal["pause", "kill", "supervise"]
"""What an operator's switch does to runs. `supervise` stops none, but makes calls with side effects need approval."""

SWITCH_RULE = "switch:"
"""The id prefix of the approval rule added when an operator supervises runs. No policy file's rule can use it."""


@dataclass(frozen=True, slots=True)
class RunScope:
    """A run's tenant, user, agent, model and tools, which an operator's pause or kill switch is matched against.

    A switch on a tool applies to a run only when the run calls that tool, not when it merely may.
    """

    tenant: str
    user: str
    agent: str
    model: str
    tools: frozenset[str] = frozenset()
    callers: tuple[str, ...] = ()
    """The agents that delegated down to this run. A switch on an agent also applies to the runs it delegated."""

    @classmethod
    def of(cls, run: Run) -> "RunScope":
        created, callers = run.created, run.callers
        tools = set((*callers, created.agent)[1:])  # its work is part of the calls that delegated it
        for call in run.open_calls.values():
            if call.stage != "finished":
                tools |= names_of(call.tool)
        return cls(created.user.tenant, created.user.id, created.agent, run.asked_model, frozenset(tools), callers)


class Switch(Frozen):
    """An operator's order to pause, kill or supervise every run in a scope."""

    id: str
    tenant: str
    scope: Scope
    target: str | None
    """The name of the agent, tool, model or user whose runs the switch applies to. None for wider scopes."""
    mode: Mode
    reason: str
    set_by: str
    set_at: datetime
    lifted_by: str | None = None
    lifted_at: datetime | None = None

    def reaches(self, run: RunScope) -> bool:
        if self.scope == "all":
            return True
        if self.tenant != run.tenant:
            return False
        names = {"user": [run.user], "agent": [run.agent, *run.callers], "model": [run.model], "tool": run.tools}
        return self.scope == "tenant" or self.target in names[self.scope]


def strongest(switches: Iterable[Switch], run: RunScope) -> Switch | None:
    """Return the operator's kill or pause switch that applies to a run, or None. A kill wins, then the oldest."""
    reaching = (switch for switch in switches if switch.mode != "supervise" and switch.reaches(run))
    return min(reaching, key=lambda switch: (switch.mode != "kill", switch.id), default=None)
