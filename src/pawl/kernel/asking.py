"""Getting a turn out of a model, for the loop and for an aside alike: ceilings, retries and fallbacks."""

from datetime import timedelta
from typing import NamedTuple

from pawl.domain.events import ModelReplaced, Reason, StepObserved
from pawl.kernel.ceilings import first_cleared
from pawl.kernel.moves import Wait, backoff
from pawl.kernel.scene import Scene


class NoTurn(NamedTuple):
    """No model is left to try."""

    reason: Reason
    detail: str


def ask(scene: Scene, step: int, calls: tuple[str, ...] = ()) -> StepObserved | ModelReplaced | Wait | NoTurn:
    run, models, name = scene.run, scene.models, scene.run.asked_model
    if name not in models:
        return NoTurn("model_error", f"The model '{name}' is no longer in pawl.yaml.")
    cleared = first_cleared(models, name, run.classification)
    if cleared is None and run.aside:
        cleared = first_cleared(models, run.model, run.classification)
    if cleared is None:
        return NoTurn("above_ceiling", f"The run is {run.classification}, above the ceiling of the model '{name}'.")
    if cleared != name:
        return ModelReplaced(model=cleared)
    model, failure, again = (
        models[name],
        run.model_failure,
        StepObserved(step=step, model=name, calls=calls, aside=run.aside is not None),
    )
    if failure is None or run.model_failed_at is None:
        return again
    if failure.failure == "unavailable" and run.model_failures <= model.retries:
        due = run.model_failed_at + timedelta(seconds=backoff(run.model_failures, failure.retry_after))
        return Wait(due) if due > scene.now else again
    if fallback := first_cleared(models, model.fallback, run.classification):
        return ModelReplaced(model=fallback)
    return NoTurn("context_overflow" if failure.failure == "overflow" else "model_error", failure.error)


def has_overflowed(scene: Scene) -> bool:
    return scene.run.model_failure is not None and scene.run.model_failure.failure == "overflow"
