"""Deriving a run's state by applying its events in order. The same events always give the same state."""

from datetime import datetime

from pawl.domain import events as e
from pawl.domain.fold.base import supply
from pawl.domain.fold.loop import LOOP_HANDLERS
from pawl.domain.fold.strategies import STRATEGY_HANDLERS
from pawl.domain.placeholders import placeholders_in, plain_placeholder
from pawl.domain.run import Run

HANDLERS = LOOP_HANDLERS | STRATEGY_HANDLERS
_NO_ACTIVITY = {e.ValuesRevealed, e.ValuesErased, e.ReviewNoted}
_PLAIN_STEP = {
    e.StepObserved,
    e.StepThought,
    e.CallDecided,
    e.ValuesRevealed,
    e.CallStarted,
    e.CallFinished,
    e.CallEvaluated,
}
"""The events that never alter the prompt's messages for earlier steps, so that cached messages stay valid."""


def begin(run_id: str, event: e.RunCreated, time: datetime) -> Run:
    """Return the state of a run after its first event."""
    run = Run(run_id, event, time, time, event.model, event.classification)
    if event.parent:  # a model wrote its task, so nobody has supplied the values in that
        run.tainted = event.parent.tainted
    else:
        run.tainted = bool(event.context) or not event.trusted_input or event.tainted_history
        run.tainted |= event.last_message is not None
        inherited = event.inherited or e.Inherited()
        typed = sorted(placeholders_in([event.input]) - placeholders_in(inherited.quoted))
        asked = [question for question, _ in event.history]
        supply(run, event.user.actor, typed, event.context, event.conversation, asked, inherited.supplied)
        run.placeholders.written.update(map(plain_placeholder, placeholders_in(inherited.written)))
    return run


def fold(run: Run, event: e.Event, time: datetime, actor: str) -> None:
    """Apply the run's next event to its state, in place."""
    run.seq += 1
    kind = type(event)
    if kind not in _PLAIN_STEP:
        run.prompt.transcript_version += 1
    # Being read or reviewed, or losing a value, is no activity of the run's, and must not put off its retention.
    if kind not in _NO_ACTIVITY:
        run.updated_at, run.suspended_until = time, None
        HANDLERS[kind](run, event, actor)
    elif isinstance(event, e.ValuesRevealed):
        run.placeholders.revealed |= {
            (actor, placeholder): time for placeholder in (*event.tokens, event.artifact) if placeholder
        }
    elif isinstance(event, e.ValuesErased):
        run.placeholders.erased.update(event.tokens, event.artifacts)
