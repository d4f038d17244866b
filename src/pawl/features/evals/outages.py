"""Whether a play says anything about the agent, or only that something it depends on was down.

It takes the events, because a run forgets a failure that it has got round: a judge's, a summary's, a fallback's.
"""

import re
from collections.abc import Iterator, Sequence

from pawl.domain import events as e
from pawl.domain.strategy_events import ResultJudged, TextSummarised

_OPA_IS_DOWN = re.compile(
    r"Open Policy Agent (?:cannot be reached|did not answer|has lost|has not loaded|answered with HTTP"
    r"|refuses Pawl's token|sent a malformed reply|has a certificate)[^\n]*"
)
"""Its other denials are the Rego's own doing."""


def outage(streams: Sequence[Sequence[e.Event]]) -> str | None:
    """Of the events of each run, the top one's first."""
    return next((why for events in streams for why in _failures(events)), None) or _silence(streams[0])


def _failures(events: Sequence[e.Event]) -> Iterator[str]:
    """Not one that a retry made good, nor a prompt that did not fit, which is the agent's own."""
    model, error = "", None
    for event in events:
        match event:
            case e.StepObserved():
                model = event.model
            case e.StepFailed(failure="unavailable" | "refused"):
                error = event.error
            case e.StepThought() | e.StepFailed(failure="overflow"):
                error = None
            case e.ModelReplaced() if error is not None:
                yield f"The model '{model}' failed, and its fallback '{event.model}' was asked in its place. {error}"
            case ResultJudged() | TextSummarised() | e.RunEnded() if error is not None:
                yield f"The model '{model}' gave no reply. {error}"
            case e.RunEnded(reason="model_error" | "internal_error"):
                yield event.detail
            case e.CallDecided(decision="deny") if down := _OPA_IS_DOWN.search(event.reason):
                yield down[0]


def _silence(events: Sequence[e.Event]) -> str | None:
    """A server that hangs raises no error of its own if the run's limit comes first."""
    asked = [event.model for event in events if isinstance(event, e.StepObserved)]
    is_late = any(isinstance(event, e.RunEnded) and event.reason == "time_limit" for event in events)
    if asked and is_late and not any(isinstance(event, e.StepThought) for event in events):
        return f"The model '{asked[0]}' gave no reply within the run's time limit."
    return None
