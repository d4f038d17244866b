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
    call: Call


@dataclass(frozen=True, slots=True)
class Wait:
    """For work in flight, for a person, until a backoff is over, or for the answer to an policy_query."""

    until: datetime | None = None
    policy_query: ExternalPolicyQuery | None = None


Move: TypeAlias = Event | list[Event] | Admit | Wait


def waiting(run: Run) -> RunWaiting | Wait:
    """A run with branches says that they all wait, or it would be looked at again and again."""
    return RunWaiting() if run.may_branch and not run.calls_at("running", "ready") else Wait()


def once_idle(run: Run, ending: RunEnded) -> Move:
    """Cutting a call or a child short could put an effect in doubt."""
    return waiting(run) if run.is_busy else ending
