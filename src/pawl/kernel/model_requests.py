"""Getting a reply from a model: checking its clearance for the data, retries, fallback models and outages."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from pawl.domain.classification import Classification, exceeds
from pawl.domain.events import Event, ModelReplaced, Reason, StepFailed, StepObserved
from pawl.domain.outages import Service
from pawl.kernel.moves import Wait
from pawl.kernel.outages import backoff, may_retry_soon, put_off
from pawl.kernel.strategies.context import StrategyContext
from pawl.workspace.settings import Model


class NoTurn(NamedTuple):
    """The reason why the run cannot get a model's reply, after every fallback model has been tried."""

    reason: Reason
    detail: str


def ask(ctx: StrategyContext, step: int, calls: tuple[str, ...] = ()) -> Event | Wait | NoTurn:
    """Return the next action towards a model's reply: send the request, wait to retry, switch model or give up."""
    run, models, name = ctx.run, ctx.models, ctx.run.asked_model
    if name not in models:
        return NoTurn("model_error", f"The model '{name}' is no longer in pawl.yaml.")
    cleared = first_cleared_model(models, name, run.classification)
    if cleared is None and run.side_query:
        cleared = first_cleared_model(models, run.model, run.classification)
    if cleared is None:
        return NoTurn("above_ceiling", f"The run is {run.classification}, above the ceiling of the model '{name}'.")
    if cleared != name:
        return ModelReplaced(model=cleared)
    model, failure = models[name], run.request.failure
    request = StepObserved(step=step, model=name, calls=calls, aside=run.side_query is not None)
    if failure is None or run.request.failed_at is None:
        return Wait(run.request.retry_at) if run.request.retry_at and run.request.retry_at > ctx.now else request
    if _gets_quick_retry(ctx, failure, model.retries):
        due = run.request.failed_at + timedelta(seconds=backoff(run.request.failures, failure.retry_after))
        return Wait(due) if due > ctx.now else request
    is_down = failure.failure == "unavailable" and failure.cause != "request"
    if event := fall_back_or_wait(ctx, is_down=is_down, retry_after=failure.retry_after):
        return event
    detail = failure.error
    if f"model:{run.request.unavailable_model or name}" in run.given_up:
        detail = f"Pawl waited for the model, and it did not come back. {detail}"
    return NoTurn("context_overflow" if failure.failure == "overflow" else "model_error", detail)


def fall_back_or_wait(ctx: StrategyContext, *, is_down: bool, retry_after: float | None = None) -> Event | None:
    """Switch to the next fallback model or, if none is left, wait and then try the models that were down again.

    Each retry starts at the first model that was down, so the run continues with whichever comes back first.
    """
    run, name = ctx.run, ctx.run.asked_model
    if fallback := first_cleared_model(ctx.models, ctx.models[name].fallback, run.classification):
        return ModelReplaced(model=fallback, unavailable=is_down)
    if not (is_down or run.request.unavailable_model):
        return None
    return put_off(ctx, Service(kind="model", name=run.request.unavailable_model or name), None, retry_after)


def _gets_quick_retry(ctx: StrategyContext, failure: StepFailed, retries: int) -> bool:
    run = ctx.run
    if failure.cause == "request":
        return run.request.own_failures <= retries
    is_soon = may_retry_soon(failure.retry_after, waits_out_outages=ctx.outage_wait is not None)
    return failure.failure == "unavailable" and is_soon and not run.request.outage and run.request.failures <= retries


def has_overflowed(ctx: StrategyContext) -> bool:
    """Tell whether the last request failed because the prompt did not fit the model's context."""
    return ctx.run.request.failure is not None and ctx.run.request.failure.failure == "overflow"


def first_cleared_model(models: Mapping[str, Model], name: str | None, classification: Classification) -> str | None:
    """Return the first of a model and its fallbacks that may see data of this classification, or None."""
    while name and name in models:
        if not exceeds(classification, models[name].ceiling):
            return name
        name = models[name].fallback
    return None
