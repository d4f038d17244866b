"""Reads a run's events for people: picks those worth showing, and groups them into steps and calls.

`timeline_text` words each event for the terminal, and templates/timeline.html for the console.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from pawl.domain import events as e
from pawl.domain import strategy_events
from pawl.domain.models import Turn
from pawl.domain.tools import Artifact, artifact_id
from pawl.domain.users import User
from pawl.domain.values import JsonObject
from pawl.domain.views import EventView
from pawl.features.runs import service
from pawl.runtime.system import System

BOOKKEEPING = (
    e.ReviewNoted,  # the review page shows it with its verdict
    e.RunErased,
    e.RunSuspended,
    strategy_events.CallNoted,
    strategy_events.RunWaiting,
    strategy_events.TurnClosed,
)
"""The internal event types that are left out when a run's history is shown to a person."""

_SIDE_QUERY_RESULTS = (
    strategy_events.TextSummarised,
    strategy_events.ResultJudged,
    strategy_events.AnswerReviewed,
    strategy_events.ValueFilled,
    strategy_events.PlanDrafted,
)


@dataclass(frozen=True)
class TimelineEntry:
    """One event in a run's history as shown to a person, with its time and any files that it produced."""

    time: datetime
    event: e.Event
    artifacts: dict[str, Artifact] = field(default_factory=dict)


@dataclass
class TimelineSideQuery:
    """A request to a model outside the agent's own steps, such as for a summary or a second opinion."""

    topic: strategy_events.Topic
    time: datetime
    model: str
    turn: Turn | None = None
    tokens: int = 0
    entries: list[TimelineEntry] = field(default_factory=list)
    """The events of an auxiliary model request, such as for a summary: its failures, retries and result."""


@dataclass
class TimelineCall:
    """A tool call, with the events about it and its approval."""

    id: str
    tool: str
    arguments: JsonObject
    purpose: str | None = None
    entries: list[TimelineEntry] = field(default_factory=list)
    artifacts: int = 0


@dataclass
class TimelineStep:
    """One step of the run, with its calls, auxiliary model requests and other events in order."""

    number: int
    """The step's number. Step 0 holds what happened before the model was first asked."""
    time: datetime
    model: str = ""
    began: strategy_events.StepBegan | None = None
    """The event that began the step, if a predefined flow or a team of agents chose it instead of the model."""
    thought: e.StepThought | None = None
    thinking: bool = False
    seconds: float = 0
    """The seconds that this step of the run spent on model requests and tool calls."""
    parts: list[TimelineCall | TimelineSideQuery | TimelineEntry] = field(default_factory=list)

    def has(self, call_id: str) -> bool:
        return any(isinstance(part, TimelineCall) and part.id == call_id for part in self.parts)


@dataclass
class Timeline:
    """A run's events grouped into steps, built by adding them in order."""

    created: e.RunCreated
    steps: list[TimelineStep]
    reveals: list[TimelineEntry] = field(default_factory=list)
    """The events in which people revealed or erased masked values. They belong to no step."""
    _calls: dict[str, tuple[TimelineStep, TimelineCall]] = field(default_factory=dict)
    """Each call and its step, by the id of the call and by that of its approval."""
    _side_query: TimelineSideQuery | None = None

    def before(self, call_id: str) -> list[TimelineStep]:
        """Return the steps before the one that made a call."""
        return self.steps[: next(index for index, step in enumerate(self.steps) if step.has(call_id))]

    def step_of(self, call_id: str) -> TimelineStep:
        return self._calls[call_id][0]

    def add(self, entry: TimelineEntry) -> None:
        event, step = entry.event, self.steps[-1]
        match event:
            case _ if self._side_query and isinstance(event, _SIDE_QUERY_RESULTS):
                self._side_query.entries.append(entry)
                self._side_query = None
            case strategy_events.SideQueryOpened():
                self._side_query = TimelineSideQuery(event.topic, entry.time, event.model)
                step.parts.append(self._side_query)
            case e.StepObserved() if self._side_query:
                self._side_query.model, step.thinking = event.model, True
            case e.StepThought(turn=turn) if self._side_query:
                self._side_query.turn, step.thinking, step.seconds = turn, False, step.seconds + event.seconds
                self._side_query.tokens += turn.input_tokens + turn.output_tokens
            case e.StepFailed() | e.StepCorrected() | e.ModelReplaced() if self._side_query:
                self._side_query.entries.append(entry)
                step.thinking = False
            case strategy_events.StepBegan():
                self.steps.append(TimelineStep(event.step, entry.time, began=event))
            case e.StepObserved():
                if event.step > step.number:
                    self.steps.append(step := TimelineStep(event.step, entry.time))
                step.model, step.thinking = event.model, True
            case e.StepThought():
                step.thought, step.thinking, step.seconds = event, False, step.seconds + event.seconds
                for call_id, proposal in zip(event.calls, event.turn.calls, strict=True):
                    self._open(step, TimelineCall(call_id, proposal.tool, proposal.arguments))
            case e.StepFailed():
                step.thinking, step.seconds = False, step.seconds + event.seconds
                step.parts.append(entry)
            case e.CallAdded() | strategy_events.CallProposed():
                self._open(step, TimelineCall(event.call, event.tool, event.arguments, event.purpose))
            case e.ValuesErased() | e.ValuesRevealed(call=None):
                self.reveals.append(entry)
            case e.OutageWaiting(call=None):
                _add_wait(self._side_query.entries if self._side_query else step.parts, entry)
            case e.OutageWaiting(call=str(call_id)):
                _add_wait(self._calls[call_id][1].entries, entry)
            case _ if subject := getattr(event, "call", None) or getattr(event, "approval", None):
                step, call = self._calls[subject]
                call.entries.append(entry)
                if isinstance(event, e.CallFinished):
                    step.seconds += event.seconds
                    for artifact in event.outcome.artifacts:
                        call.artifacts += 1
                        entry.artifacts[artifact_id(call.id, call.artifacts)] = artifact
                if isinstance(event, e.ApprovalRequested):
                    self._calls[event.approval] = step, call
            case _:
                step.parts.append(entry)

    def _open(self, step: TimelineStep, call: TimelineCall) -> None:
        step.parts.append(call)
        self._calls[call.id] = step, call


def _add_wait(
    entries: list[TimelineEntry] | list[TimelineCall | TimelineSideQuery | TimelineEntry], wait: TimelineEntry
) -> None:
    """Add a "waiting for an outage to end" entry to a run's timeline, replacing the last entry if it is one too."""
    if entries and isinstance(last := entries[-1], TimelineEntry) and isinstance(last.event, e.OutageWaiting):
        entries.pop()
    entries.append(wait)


def interpret(views: Iterable[EventView]) -> Iterator[TimelineEntry]:
    """Yield the events to show to a person, parsed. Those that are withheld, erased or bookkeeping are left out."""
    for view in views:
        if view.payload is not None:
            event = e.event_types()[view.type].model_validate(view.payload)
            if not isinstance(event, BOOKKEEPING):
                yield TimelineEntry(view.time, event)


def read_entries(system: System, caller: User, run_id: str) -> Iterator[TimelineEntry]:
    """Yield all of a run's events that the caller is shown, oldest first."""
    after: str | None = "0"
    while after:
        page = service.list_events(system, caller, run_id, int(after))
        yield from interpret(page.items)
        after = page.next


def read_timeline(system: System, caller: User, run_id: str) -> Timeline:
    """Return a run's events, grouped for the console. The caller must be cleared to read the run."""
    first, *rest = read_entries(system, caller, run_id)
    assert isinstance(first.event, e.RunCreated)
    timeline = Timeline(first.event, [TimelineStep(0, first.time)])
    for entry in rest:
        timeline.add(entry)
    return timeline
