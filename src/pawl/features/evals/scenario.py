"""The input of a simulated run, and its result."""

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
    """A tool call, with real values in its arguments, for which a simulation's script must give a result or a vote."""

    agent: str
    tool: str
    arguments: JsonObject


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """The task and user of a simulated run, and the functions that answer for tools and people."""

    agent: str
    input: str
    context: tuple[str, ...] = ()
    history: tuple[tuple[str, str], ...] = ()
    """What was asked and answered earlier in the conversation."""
    tools: tuple[str, ...] | None = None
    """The tools to offer, if fewer than the agent's whitelist."""
    user: str = "tester"
    roles: tuple[str, ...] | None = None
    """The user's roles. By default, those that may start the agent."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    tenant: str = "default"
    now: datetime | None = None
    """When the run begins: the date that the model is told, and `now` in policy."""
    created: JsonObject = field(default_factory=dict)
    """Extra fields for the simulated run's `run.created` event, such as those copied from a run being replayed."""
    classification: Classification = "public"
    """The minimum data classification of the simulated run. The agent's own applies if that is higher."""
    supervised: bool = False
    """Whether the agent is under supervision, which makes every call with side effects need approval."""

    result: Callable[[ScriptedCall], Outcome | None]
    """A function that returns the stubbed outcome of a tool call. None ends the run, except for a memory tool."""
    vote: Callable[[ScriptedCall], Literal["approve", "reject", "expire"] | Ballot | None] = lambda _: "approve"
    """A function that decides each approval request on behalf of all its approvers. Returning None ends the run."""
    reply: Callable[[str], str | None] = lambda _: None
    """A function that answers the agent's questions as the simulated user. Returning None ends the run."""


class ChosenCall(NamedTuple):
    """A tool call that an agent itself chose, as opposed to one that Pawl adds, such as a fallback."""

    run: Run
    call: Call
    arguments: JsonObject
    """The tool call's arguments as policy checked them, with real values in place of placeholders."""


def chosen_calls(run: Run) -> list[Call]:
    """List a run's calls, except those that Pawl adds itself, such as fallbacks and reads that policy needs."""
    return [call for call in run.calls.values() if call.purpose in (None, "flow", "turn", "escalation")]


def ended_by_itself(run: Run) -> bool:
    """Tell whether a run's ending would recur in a simulation, unlike a kill or a timeout."""
    cut_short = ("killed", "taken_over", "model_error", "internal_error", "time_limit", "token_budget")
    return run.ending is not None and run.ending.reason not in cut_short


def calls_in_tree(runs: Mapping[str, Run], values: Mapping[str, Values], top: str) -> Iterator[ChosenCall]:
    """Yield the calls that a run's model or flow chose. A child run's calls follow the call that started it."""
    for call in chosen_calls(runs[top]):
        yield ChosenCall(runs[top], call, restore(call.arguments, values[top]))
        if call.child and call.child in runs:
            yield from calls_in_tree(runs, values, call.child)


@dataclass(frozen=True)
class SimulationResult:
    """What a simulated run and its children did."""

    runs: list[Run]
    """The simulated root run, then its child runs. Sensitive values in them are still placeholders."""
    calls: list[ChosenCall]
    output: Json
    """The simulated root run's final answer, with real values in place of placeholders."""
    unscripted: str | None
    """The call, approval or question that the scenario had no answer for, which ended the run."""
    outage: str | None
    """The model or service outage, if any, that spoiled the simulation, so that the agent cannot be graded on it."""
    seconds: float
    values: Mapping[str, Values] = field(repr=False, default_factory=dict)
    """Each run's real values by placeholder, keyed by run id."""

    @property
    def run(self) -> Run:
        return self.runs[0]

    @property
    def steps(self) -> int:
        return sum(len(run.steps) for run in self.runs)

    @property
    def usage(self) -> dict[str, tuple[int, int]]:
        """The input and output tokens of all the runs, by model."""
        usage: dict[str, tuple[int, int]] = {}
        for model, (read, written) in (each for run in self.runs for each in run.usage.by_model.items()):
            before = usage.get(model, (0, 0))
            usage[model] = before[0] + read, before[1] + written
        return usage
