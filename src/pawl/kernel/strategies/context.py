"""The input from which ReAct, a flow or a team chooses a run's next action, and the events that end a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from pawl.domain.events import Reason, RunEnded
from pawl.domain.models import ToolSpec
from pawl.domain.run import Run
from pawl.domain.strategy_events import CallProposed, Purpose
from pawl.domain.switches import Switch
from pawl.domain.values import Json, JsonObject
from pawl.workspace.agents import Agent
from pawl.workspace.settings import Model
from pawl.workspace.tools import Tool


@dataclass(frozen=True, slots=True)
class StrategyContext:
    """All that ReAct, a flow or a team may read to choose a run's next action. Equal contexts give equal choices."""

    run: Run
    agent: Agent
    tool_specs: tuple[ToolSpec, ...]
    models: Mapping[str, Model]
    tools: Mapping[str, Tool]
    now: datetime
    real: Callable[[Json], Json]
    """A function that unmasks data, for evaluating conditions and checks. What it returns is never recorded."""
    compute: Callable[[Callable[[Json], Json], Json], Json]
    """Calls a function on masked data, unmasking only values that any tool may get, such as names. Masks the result."""
    switches: Sequence[Switch] = ()
    outage_wait: timedelta | None = None
    """How long a request may wait for a model or a tool that is down. None if it must fail instead."""

    def propose(
        self, tool: str, arguments: JsonObject, purpose: Purpose, subject: str = "", literal: tuple[str, ...] = ()
    ) -> CallProposed:
        """Return the event that proposes a tool call which the agent's configuration asks for, and no model chose."""
        [call] = self.run.next_call_ids(1)
        return CallProposed(
            call=call, tool=tool, arguments=arguments, purpose=purpose, subject=subject, literal=literal
        )


def fail(reason: Reason, detail: str) -> RunEnded:
    """Return the event that ends a run as failed."""
    return RunEnded(status="failed", reason=reason, detail=detail)


def succeed(output: Json, detail: str = "") -> RunEnded:
    """Return the event that ends a run with its answer."""
    return RunEnded(status="succeeded", reason="answered", output=output, detail=detail)
