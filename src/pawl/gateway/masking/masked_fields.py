"""Lists each event type's fields that hold text from users, models or tools, to be masked.

An event of an unlisted type cannot be added to a run.
"""

from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel

from pawl.domain import events as e
from pawl.domain import strategy_events as s
from pawl.domain.models import ProposedCall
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
    s.ChildChanged: ("question",),
}
# The kernel makes the rest from what is already masked. Where it works on real values, it masks what comes of them.
_MASKED |= dict.fromkeys(
    (
        *(e.RunPaused, e.RunResumed, e.RunHeld, e.RunReleased, e.RunClassified, e.ValuesRevealed, e.ValuesErased),
        *(e.StepObserved, e.StepCorrected, e.ModelReplaced, e.ContextCut, e.QuestionAsked, e.GroupChosen),
        *(e.CallAdded, e.CallDecided, e.CallStarted, e.CallPostponed, e.CallEvaluated, e.CallDoubted),
        *(e.ApprovalRequested, e.ApprovalEdited, e.ApprovalReminded, e.ApprovalEscalated, e.ApprovalClosed),
        *(e.CallWithdrawn, e.OutageWaiting, e.OutageExpired, e.RunSuspended),
        *(s.SideQueryOpened, s.TextSummarised, s.ResultJudged, s.AnswerReviewed, s.ValueFilled),
        *(s.PlanDrafted, s.PlanAdvanced, s.PlanDropped, s.StepBegan, s.CallProposed, s.CallNoted, s.RunWaiting),
        *(s.ParentPaused, s.ParentResumed, s.MessageSent, s.BoardPosted, s.TurnClosed, e.ReviewNoted),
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
"""The field of each event in which a person gives a reason or a note.

These are redacted without using the vault, so that a vault failure can never block a pause or a kill.
"""

ALREADY_MASKED = frozenset(kind for kind, paths in _MASKED.items() if not paths and kind not in _REDACTED)


def content_of(event: e.Event) -> JsonObject:
    """Return the fields of an event that are to be masked, keyed by dotted path."""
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
    """Return a copy of an event with the fields at these dotted paths replaced."""
    for path, value in content.items():
        if path == "turn.calls":
            value = tuple(ProposedCall.model_construct(tool=tool, arguments=arguments) for tool, arguments in value)
        event = _replace(event, path, value)
    return event


def with_redacted_reason(event: E, redact: Callable[[str], str]) -> E:
    path = _REDACTED.get(type(event))
    return _replace(event, path, redact(text)) if path and (text := getattr(event, path)) else event


def _replace(model: _M, path: str, value: Json) -> _M:
    name, _, rest = path.partition(".")
    return model.model_copy(update={name: _replace(getattr(model, name), rest, value) if rest else value})
