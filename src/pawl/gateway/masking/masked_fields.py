"""Where in each event there is text from outside. An event that is not listed here cannot enter a run."""

from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel

from pawl.domain import events as domain_events
from pawl.domain import events as e
from pawl.domain import strategy_events
from pawl.domain.models import Proposal
from pawl.domain.values import Json, JsonObject

E = TypeVar("E", bound=e.Event)
_M = TypeVar("_M", bound=BaseModel)

_MASKED: dict[type[e.Event], tuple[str, ...]] = {
    e.RunCreated: (
        *("input", "context", "conversation", "history", "last_message"),
        *(f"inherited.{name}" for name in e.Inherited.model_fields),
    ),
    e.RunGuided: ("text",),
    e.RunEnded: ("output",),
    e.StepThought: tuple(f"turn.{name}" for name in ("thought", "reasoning", "calls", "answer", "fault", "raw")),
    e.StepFailed: ("error",),
    e.CallFinished: tuple(
        f"outcome.{name}" for name in ("result", "metadata", "error", "copy_of.because", "labels.supplied")
    ),
    e.CallResolved: ("comment", "result"),
    e.CallSupplied: ("result",),
    e.QuestionAnswered: ("text", "context"),
    e.ApprovalVoted: ("comment",),
    strategy_events.ChildChanged: ("question",),
}
# The kernel makes the rest from what is already masked. Where it works on real values, it masks what comes of them.
_MASKED |= dict.fromkeys(
    (
        *(e.RunPaused, e.RunResumed, e.RunHeld, e.RunReleased, e.RunClassified, e.ValuesRevealed, e.ValuesErased),
        *(e.StepObserved, e.StepCorrected, e.ModelReplaced, e.ContextCut, e.QuestionAsked, e.GroupChosen),
        *(e.CallAdded, e.CallDecided, e.CallStarted, e.CallPostponed, e.CallEvaluated, e.CallDoubted),
        *(e.ApprovalRequested, e.ApprovalEdited, e.ApprovalReminded, e.ApprovalEscalated, e.ApprovalClosed),
        *(e.CallWithdrawn, domain_events.OutageWaiting, domain_events.OutageExpired, domain_events.RunSuspended),
        *(
            strategy_events.SideQueryOpened,
            strategy_events.TextSummarised,
            strategy_events.ResultJudged,
            strategy_events.AnswerReviewed,
            strategy_events.ValueFilled,
        ),
        *(
            strategy_events.PlanDrafted,
            strategy_events.PlanAdvanced,
            strategy_events.PlanDropped,
            strategy_events.StepBegan,
            strategy_events.CallProposed,
            strategy_events.CallNoted,
            strategy_events.RunWaiting,
        ),
        *(
            strategy_events.ParentPaused,
            strategy_events.ParentResumed,
            strategy_events.MessageSent,
            strategy_events.BoardPosted,
            strategy_events.TurnClosed,
            e.ReviewNoted,
        ),
    ),
    (),
)
_PATHS = {kind: [(path, path.split(".")) for path in paths] for kind, paths in _MASKED.items()}

_REDACTED: dict[type[e.Event], str] = {
    e.RunPaused: "reason",
    e.RunEnded: "detail",
    e.ValuesRevealed: "reason",
    e.ValuesErased: "reason",
    e.ReviewNoted: "note",
}
"""Why someone stopped a run or looked, and what they saw.

These can do without the vault, which must never stand in the way of a stop.
"""

ALREADY_MASKED = frozenset(kind for kind, paths in _MASKED.items() if not paths and kind not in _REDACTED)


def content_of(event: e.Event) -> JsonObject:
    """What is to be masked, by path."""
    kind, content = type(event), {}
    if kind is e.RunEnded and event.__dict__["reason"] != "taken_over":
        return {}
    for path, names in _PATHS[kind]:
        value: Json = event
        for name in names:
            value = value and value.__dict__[name]
        if value:
            content[path] = [[call.tool, call.arguments] for call in value] if path == "turn.calls" else value
    return content


def with_content(event: E, content: JsonObject) -> E:
    for path, value in content.items():
        if path == "turn.calls":
            value = tuple(Proposal.model_construct(tool=tool, arguments=arguments) for tool, arguments in value)
        event = _replace(event, path, value)
    return event


def with_redacted_reason(event: E, redact: Callable[[str], str]) -> E:
    path = _REDACTED.get(type(event))
    return _replace(event, path, redact(text)) if path and (text := getattr(event, path)) else event


def _replace(model: _M, path: str, value: Json) -> _M:
    name, _, rest = path.partition(".")
    return model.model_copy(update={name: _replace(getattr(model, name), rest, value) if rest else value})
