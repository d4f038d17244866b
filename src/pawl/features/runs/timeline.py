"""A run's events, gathered into steps, and within each step into calls."""

from dataclasses import dataclass, field
from datetime import datetime

from pawl.console.context import PageContext
from pawl.domain import events as e
from pawl.domain import strategy_events
from pawl.domain.models import Turn
from pawl.domain.tools import Artifact, artifact_id
from pawl.domain.values import JsonObject
from pawl.features.runs import service

_CLOSING_AN_ASIDE = (
    strategy_events.TextSummarised,
    strategy_events.ResultJudged,
    strategy_events.AnswerReviewed,
    strategy_events.ValueFilled,
    strategy_events.PlanDrafted,
)


@dataclass(frozen=True)
class Entry:
    time: datetime
    event: e.Event
    artifacts: dict[str, Artifact] = field(default_factory=dict)


@dataclass
class Aside:
    topic: strategy_events.Topic
    time: datetime
    model: str
    turn: Turn | None = None
    tokens: int = 0
    entries: list[Entry] = field(default_factory=list)
    """What went wrong on the way, and what came of it."""


@dataclass
class Call:
    id: str
    tool: str
    arguments: JsonObject
    purpose: str | None = None
    entries: list[Entry] = field(default_factory=list)
    artifacts: int = 0


@dataclass
class Step:
    number: int
    """0 holds what happened before the model was first asked."""
    time: datetime
    model: str = ""
    began: strategy_events.StepBegan | None = None
    """For one that a flow or a team took."""
    thought: e.StepThought | None = None
    thinking: bool = False
    seconds: float = 0
    """On the model and on tools."""
    parts: list[Call | Aside | Entry] = field(default_factory=list)

    def has(self, call_id: str) -> bool:
        return any(isinstance(part, Call) and part.id == call_id for part in self.parts)


@dataclass
class Timeline:
    created: e.RunCreated
    steps: list[Step]
    looks: list[Entry] = field(default_factory=list)
    """Who has seen or erased masked values. That is about the run, and no part of what it did."""
    _calls: dict[str, tuple[Step, Call]] = field(default_factory=dict)
    """By the id of the call, and by that of its approval."""
    _aside: Aside | None = None

    def before(self, call_id: str) -> list[Step]:
        return self.steps[: next(index for index, step in enumerate(self.steps) if step.has(call_id))]

    def step_of(self, call_id: str) -> Step:
        return self._calls[call_id][0]

    def add(self, entry: Entry) -> None:
        event, step = entry.event, self.steps[-1]
        match event:
            case _ if self._aside and isinstance(event, _CLOSING_AN_ASIDE):
                self._aside.entries.append(entry)
                self._aside = None
            case strategy_events.SideQueryOpened():
                self._aside = Aside(event.topic, entry.time, event.model)
                step.parts.append(self._aside)
            case e.StepObserved() if self._aside:
                self._aside.model, step.thinking = event.model, True
            case e.StepThought(turn=turn) if self._aside:
                self._aside.turn, step.thinking, step.seconds = turn, False, step.seconds + event.seconds
                self._aside.tokens += turn.input_tokens + turn.output_tokens
            case e.StepFailed() | e.StepCorrected() | e.ModelReplaced() if self._aside:
                self._aside.entries.append(entry)
                step.thinking = False
            case strategy_events.StepBegan():
                self.steps.append(Step(event.step, entry.time, began=event))
            case e.StepObserved():
                if event.step > step.number:
                    self.steps.append(step := Step(event.step, entry.time))
                step.model, step.thinking = event.model, True
            case e.StepThought():
                step.thought, step.thinking, step.seconds = event, False, step.seconds + event.seconds
                for call_id, proposal in zip(event.calls, event.turn.calls, strict=True):
                    self._open(step, Call(call_id, proposal.tool, proposal.arguments))
            case e.StepFailed():
                step.thinking, step.seconds = False, step.seconds + event.seconds
                step.parts.append(entry)
            case e.CallAdded() | strategy_events.CallProposed():
                self._open(step, Call(event.call, event.tool, event.arguments, event.purpose))
            case e.ValuesErased() | e.ValuesRevealed(call=None):
                self.looks.append(entry)
            case e.RunSuspended():
                pass
            case e.OutageWaiting(call=None):
                _add_wait(self._aside.entries if self._aside else step.parts, entry)
            case e.OutageWaiting(call=str(call_id)):
                _add_wait(self._calls[call_id][1].entries, entry)
            case e.ReviewNoted():
                pass  # it is shown with its verdict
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

    def _open(self, step: Step, call: Call) -> None:
        step.parts.append(call)
        self._calls[call.id] = step, call


def _add_wait(entries: list[Entry] | list[Call | Aside | Entry], wait: Entry) -> None:
    """Keep only the last of the waits that follow each other without an attempt in between."""
    if entries and isinstance(last := entries[-1], Entry) and isinstance(last.event, e.OutageWaiting):
        entries.pop()
    entries.append(wait)


def read_timeline(ctx: PageContext, run_id: str) -> Timeline:
    entries: list[Entry] = []
    after: str | None = "0"
    while after:
        page = service.list_events(ctx.system, ctx.user, run_id, int(after))
        entries += [Entry(view.time, e.event_types()[view.type].model_validate(view.payload)) for view in page.items]
        after = page.next
    first, *rest = entries
    assert isinstance(first.event, e.RunCreated)
    timeline = Timeline(first.event, [Step(0, first.time)])
    for entry in rest:
        timeline.add(entry)
    return timeline
