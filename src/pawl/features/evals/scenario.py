"""What a run on the stage is given in place of the world, and what came of it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from pawl.domain.classification import Classification
from pawl.domain.placeholders import Values, restore
from pawl.domain.run import Call, Run
from pawl.domain.tools import Outcome
from pawl.domain.values import Json, JsonObject
from pawl.kernel.voting import Ballot


class ScriptedCall(NamedTuple):
    """A call, as its tool or an approver would get it."""

    agent: str
    tool: str
    arguments: JsonObject
    """With the real value for every placeholder."""


@dataclass(frozen=True, kw_only=True)
class Scenario:
    agent: str
    input: str
    context: tuple[str, ...] = ()
    history: tuple[tuple[str, str], ...] = ()
    """What was asked and answered earlier in the conversation."""
    tools: tuple[str, ...] | None = None
    """Narrows the whitelist."""
    user: str = "tester"
    roles: tuple[str, ...] | None = None
    """By default, those that may start the agent."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    tenant: str = "default"
    now: datetime | None = None
    """When it begins: the date that the model is told, and `now` in policy."""
    created: JsonObject = field(default_factory=dict)
    """Further fields of `run.created`."""
    classification: Classification = "public"
    """The least that it begins with, whatever the agent's."""
    supervised: bool = False
    """A switch puts each effect to `vote`."""

    result: Callable[[ScriptedCall], Outcome | None]
    """For each admitted call, in place of its tool. None ends the run as `unscripted`, except for a call to memory."""
    vote: Callable[[ScriptedCall], Literal["approve", "reject", "expire"] | Ballot | None] = lambda _: "approve"
    """For each approval, in place of all who are asked. None ends the run as `unscripted`."""
    reply: Callable[[str], str | None] = lambda _: None
    """To a question of the agent's. None ends the run as `unscripted`."""


class ChosenCall(NamedTuple):
    """A call that a model, a flow or a team asked for."""

    run: Run
    call: Call
    arguments: JsonObject
    """As judged, with the real value for every placeholder."""


def chosen_calls(run: Run) -> list[Call]:
    """Without those that Pawl adds itself: fallbacks, lookups, rechecks, a step's approval, memory's chores."""
    return [call for call in run.calls.values() if call.purpose in (None, "flow", "turn", "escalation")]


def ended_by_itself(run: Run) -> bool:
    """So the same agent, in the same world, would end there again. On the stage no tool takes any time."""
    cut_short = ("killed", "taken_over", "model_error", "internal_error", "time_limit", "token_budget")
    return run.ending is not None and run.ending.reason not in cut_short


def calls_in_tree(runs: Mapping[str, Run], values: Mapping[str, Values], top: str) -> Iterator[ChosenCall]:
    for call in chosen_calls(runs[top]):
        yield ChosenCall(runs[top], call, restore(call.arguments, values[top]))
        if call.child and call.child in runs:
            yield from calls_in_tree(runs, values, call.child)


@dataclass(frozen=True)
class SimulationResult:
    runs: list[Run]
    """The top one, then its children. They hold placeholders, as in any journal."""
    calls: list[ChosenCall]
    """Of the whole tree, in order. A child's follow the call that started it."""
    output: Json
    """With real values."""
    unscripted: str | None
    """What the script had no answer for. The run was ended there."""
    outage: str | None
    """Why it says nothing about the agent, if it does not."""
    seconds: float
    values: Mapping[str, Values] = field(repr=False, default_factory=dict)
    """By run."""

    @property
    def run(self) -> Run:
        return self.runs[0]

    @property
    def steps(self) -> int:
        return sum(len(run.steps) for run in self.runs)

    @property
    def usage(self) -> dict[str, tuple[int, int]]:
        """For `Settings.cost`."""
        usage: dict[str, tuple[int, int]] = {}
        for model, (read, written) in (each for run in self.runs for each in run.usage.by_model.items()):
            before = usage.get(model, (0, 0))
            usage[model] = before[0] + read, before[1] + written
        return usage
