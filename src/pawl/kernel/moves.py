"""What the kernel can do next: record an event, put a call to the gate, or wait."""

from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

from pawl.domain.events import Event, RunEnded
from pawl.domain.run import Call, Run
from pawl.domain.strategy_events import RunWaiting
from pawl.kernel.external_policy import ExternalPolicyQuery


@dataclass(frozen=True, slots=True)
class Admit:
    """The move of putting a call to the gate."""

    call: Call


@dataclass(frozen=True, slots=True)
class Wait:
    """The move of waiting: for work in flight, a person, the time `until`, or the external policy's answer."""

    until: datetime | None = None
    policy_query: ExternalPolicyQuery | None = None


Move: TypeAlias = Event | list[Event] | Admit | Wait


def waiting(run: Run) -> RunWaiting | Wait:
    """Wait. If all branches of a flow or a team wait, record that first, or the run would stay due."""
    return RunWaiting() if run.may_branch and not run.calls_at("running", "ready") else Wait()


def once_idle(run: Run, ending: RunEnded) -> Move:
    """End the run unless a call or a child is at work, since cutting that short could put an effect in doubt."""
    return waiting(run) if run.is_busy else ending
