"""The ReAct strategy: what a run does once its calls are settled. A pure function of the run."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta

from pawl.domain.events import ContextCut, ModelReplaced, Reason, RunEnded, StepCorrected, StepObserved
from pawl.domain.models import Turn
from pawl.domain.run import Run, Step
from pawl.domain.values import Json, to_json
from pawl.kernel.ceilings import first_cleared
from pawl.kernel.moves import Move, Wait, backoff
from pawl.kernel.transcript import observe
from pawl.workspace.agents import Agent, Limits
from pawl.workspace.settings import Model

_SHORTEST_OBSERVATION = 200


def next_move(run: Run, agent: Agent, models: Mapping[str, Model], now: datetime, real: Callable[[Json], Json]) -> Move:
    step = run.steps[-1] if run.steps else None
    if step and step.turn and not step.calls and not step.corrected:
        objection = step.turn.fault or _objection(run, agent, step.turn, real)
        if objection and run.corrections >= agent.limits.max_corrections:
            hint = f" {step.turn.hint}" if step.turn.hint else ""
            return fail("unusable_replies", f"The model gave no usable reply. The last objection: {objection}{hint}")
        if objection:
            return StepCorrected(step=step.number, message=objection)
        if not run.notes:  # guidance that came while it was answering has to be heard first
            return RunEnded(status="succeeded", reason="answered", output=step.turn.answer)
    if ending := out_of_time(run, agent.limits):
        return ending
    if run.model not in models:
        return fail("model_error", f"The model '{run.model}' is no longer in pawl.yaml.")
    cleared = first_cleared(models, run.model, run.classification)
    if cleared is None:
        return fail("above_ceiling", f"The run is {run.classification}, above the ceiling of the model '{run.model}'.")
    if cleared != run.model:
        return ModelReplaced(model=cleared)
    if step and step.turn is None:
        return _try_again(run, step, models, now)
    calls = tuple(call.id for call in step.calls) if step else ()
    return _at_limit(run, agent.limits) or StepObserved(step=len(run.steps) + 1, model=run.model, calls=calls)


def fail(reason: Reason, detail: str) -> RunEnded:
    return RunEnded(status="failed", reason=reason, detail=detail)


def out_of_time(run: Run, limits: Limits) -> RunEnded | None:
    if run.seconds >= limits.timeout:
        return fail("time_limit", f"The run used up its {limits.timeout:g} seconds.")
    return None


def _objection(run: Run, agent: Agent, turn: Turn, real: Callable[[Json], Json]) -> str | None:
    succeeded = {call.tool for call in run.calls.values() if call.substitute.verdict == "ok"}
    if missing := [tool for tool in agent.answer.requires if tool not in succeeded]:
        return f"You may not answer yet. First call {' and '.join(missing)} successfully."
    if agent.answer.validator and (problems := agent.answer.validator.masked_problems(real(turn.answer), turn.answer)):
        return f"Your answer does not fit its schema: {'; '.join(problems)}. Answer again."
    return None


def _at_limit(run: Run, limits: Limits) -> RunEnded | None:
    recent = run.steps[-limits.max_repeats :]
    if len(recent) == limits.max_repeats and recent[0].calls and len({_gist(step) for step in recent}) == 1:
        tools = ", ".join(dict.fromkeys(call.tool for call in recent[0].calls))
        return fail("repeated_steps", f"The model made the same calls {len(recent)} times in a row: {tools}.")
    if len(run.steps) >= limits.max_steps:
        return fail("step_limit", f"The run used up its {limits.max_steps} steps.")
    if run.tokens >= limits.max_tokens:
        return fail("token_limit", f"The run used {run.tokens} tokens, and its limit is {limits.max_tokens}.")
    return None


def _gist(step: Step) -> frozenset[str]:
    """A step's calls without regard to order, case, spacing or punctuation. Any other word or number differs."""
    return (
        frozenset(to_json([call.tool, _plain(call.arguments)]) for call in step.turn.calls)
        if step.turn
        else frozenset()
    )


def _plain(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, str):
        return re.findall(r"[^\s.,;:!?'\"`。，；：！？、]+", value.casefold())
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _try_again(run: Run, step: Step, models: Mapping[str, Model], now: datetime) -> Move:
    """The step has no turn yet: its request failed or was interrupted."""
    model, failure = models[run.model], run.model_failure
    if failure is None or run.model_failed_at is None:
        return StepObserved(step=step.number, model=run.model)
    if failure.failure == "unavailable" and run.model_failures <= model.retries:
        due = run.model_failed_at + timedelta(seconds=backoff(run.model_failures, failure.retry_after))
        return Wait(due) if due > now else StepObserved(step=step.number, model=run.model)
    if failure.failure == "overflow" and (cut := _deeper_cut(run)):
        return cut
    if fallback := first_cleared(models, model.fallback, run.classification):
        return ModelReplaced(model=fallback)
    return fail("context_overflow" if failure.failure == "overflow" else "model_error", failure.error)


def _deeper_cut(run: Run) -> ContextCut | None:
    """Drop the older half of the steps, or at the last step halve its results. Large cuts spare the cache."""
    cut = run.cut or ContextCut(dropped_steps=0)
    shown = run.steps[cut.dropped_steps : -1]
    if len(shown) > 1:
        return ContextCut(dropped_steps=cut.dropped_steps + len(shown) // 2, max_chars=cut.max_chars)
    longest = max((len(observe(call)) for step in shown for call in step.calls), default=0)
    halved = min(longest, cut.max_chars or longest) // 2
    return ContextCut(dropped_steps=cut.dropped_steps, max_chars=halved) if halved >= _SHORTEST_OBSERVATION else None
