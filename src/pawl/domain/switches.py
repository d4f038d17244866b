"""Switches, and which runs each one reaches."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias

from pawl.domain.run import Run
from pawl.domain.tools import names_of
from pawl.domain.values import Frozen

Scope: TypeAlias = Literal["all", "tenant", "agent", "tool", "model", "user"]
Mode: TypeAlias = Literal["pause", "kill", "supervise"]
"""`supervise` stops nothing: it puts every effect in its scope to an approver."""

SWITCH_RULE = "switch:"
"""With its id: how such a switch is named among rules. No file can name a rule so."""


@dataclass(frozen=True, slots=True)
class RunScope:
    """What a run is using now. It comes within a tool's scope by calling the tool, not by listing it."""

    tenant: str
    user: str
    agent: str
    model: str
    tools: frozenset[str] = frozenset()
    callers: tuple[str, ...] = ()
    """A switch on an agent also reaches all that it has delegated."""

    @classmethod
    def of(cls, run: Run) -> "RunScope":
        created, callers = run.created, run.callers
        tools = set((*callers, created.agent)[1:])  # its work is part of the calls that delegated it
        for call in run.open_calls.values():
            if call.stage != "finished":
                tools |= names_of(call.tool)
        return cls(created.user.tenant, created.user.id, created.agent, run.asked_model, frozenset(tools), callers)


class Switch(Frozen):
    id: str
    tenant: str
    scope: Scope
    target: str | None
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
    """The switch that stops a run: a kill before a pause, then the oldest."""
    reaching = (switch for switch in switches if switch.mode != "supervise" and switch.reaches(run))
    return min(reaching, key=lambda switch: (switch.mode != "kill", switch.id), default=None)
