"""The table of event handlers, and the changes of state that several handlers share."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar, get_type_hints

from pawl.domain import events as e
from pawl.domain.placeholders import placeholders_in, plain_placeholder
from pawl.domain.run import Call, Run, Verdict
from pawl.domain.values import Json

_Handler = TypeVar("_Handler", bound=Callable[[Run, Any, str], None])


class Handlers(dict[type[e.Event], Callable[[Run, Any, str], None]]):
    """The functions that apply events to a run, by the class of event."""

    def add(self, handler: _Handler) -> _Handler:
        """Register a function for the class of event that its `event` parameter is annotated with."""
        self[get_type_hints(handler)["event"]] = handler
        return handler


def open_call(run: Run, call: Call) -> Call:
    """Add a new tool call to the run's state, as one that has not ended yet."""
    call.proposed = call.requested
    run.calls[call.id] = run.open_calls[call.id] = call
    return call


def lapse(run: Run, call: Call) -> None:
    """Close the approval of a call that will not be sent, so that a late vote cannot start the call."""
    approval = call.approval
    is_unsent = not call.started or (call.outage is not None and call.stage == "ready" and not call.outcome_unknown)
    if approval and (approval.status == "pending" or (approval.status == "approved" and is_unsent)):
        approval.status, approval.changed_seq = "lapsed", run.seq


def make_ready(call: Call, not_before: datetime) -> None:
    """Schedule a tool call's next attempt. It needs no new approval, as it failed or is safe to repeat."""
    call.stage, call.not_before = "ready", not_before
    if call.approval:
        call.approval.spent = False


def close_model_request(run: Run) -> None:
    """Reset the retry state of the run's model request, once it is answered or replaced by another request."""
    run.request.failure, run.request.failures, run.request.own_failures = None, 0, 0
    run.request.outage = run.request.retry_at = run.request.unavailable_model = None


def settle(run: Run, call: Call, verdict: Verdict, remark: str = "") -> None:
    """End a tool call with a verdict, such as `ok` or `denied`. If its outcome is unknown, mark it `in_doubt`."""
    lapse(run, call)
    call.outage = None
    if call.outcome_unknown:
        call.stage = "in_doubt"
        return
    call.stage, call.verdict, call.remark = "settled", verdict, remark or call.remark
    del run.open_calls[call.id]
    run.may_branch = bool(run.flow or run.team.tasks)
    if verdict == "ok" and not call.is_recheck:
        run.results[call.tool] = call.result


def charge(run: Run, seconds: float) -> None:
    """Add a just-finished request's duration to the run's time used, counting concurrent requests only once."""
    if run.usage.charged_until:
        seconds = min(seconds, max(0, (run.updated_at - run.usage.charged_until).total_seconds()))
    run.usage.seconds += seconds
    run.usage.charged_until = run.updated_at


def supply(run: Run, actor: str, *content: Json) -> None:
    """Record that a user typed the values behind the placeholders in some masked content.

    A placeholder that a person types literally is escaped, so each unescaped one stands for a value that they gave.
    """
    if placeholders := placeholders_in(content):
        run.placeholders.supplied.setdefault(actor, set()).update(map(plain_placeholder, placeholders))
