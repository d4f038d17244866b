"""The limits on time, tokens and steps, which end a run that has not answered within them."""

import re

from pawl.domain.events import RunEnded
from pawl.domain.run import Run, Step
from pawl.domain.run_ids import is_within
from pawl.domain.values import Json, to_json
from pawl.kernel.protocols import KernelTransaction
from pawl.kernel.strategies.context import fail
from pawl.workspace.agents import Limits


def seconds_allowed(run: Run, limits: Limits) -> float:
    """Return the run's time limit, which for a child is at most what its parent had left."""
    return min(limits.timeout, run.created.parent.seconds) if run.created.parent else limits.timeout


def out_of_time(run: Run, limits: Limits) -> RunEnded | None:
    """Return the event that ends the run if it has used up its time, or else None."""
    if run.usage.seconds >= (allowed := seconds_allowed(run, limits)):
        return fail("time_limit", f"The run used up its {allowed:g} seconds.")
    return None


def budgets_of(run: Run, limits: Limits) -> dict[str, int]:
    """Return the token limit of this run and of each of its ancestors, keyed by run id."""
    return (run.created.parent.budgets if run.created.parent else {}) | {run.id: limits.max_tokens}


def out_of_tokens(tx: KernelTransaction, limits: Limits) -> RunEnded | None:
    """Return the event that ends the run if a token limit or quota forbids another model request.

    A run's limit includes all its descendants, so child runs share what is left.
    """
    run = tx.run
    by_run = tx.tokens_in_tree() if run.created.parent or run.children else {run.id: run.usage.tokens}
    for top, limit in budgets_of(run, limits).items():
        if (used := sum(tokens for each, tokens in by_run.items() if is_within(each, top))) >= limit:
            who = "The run" if len(by_run) == 1 else f"With its children, {top}"
            return fail("token_limit", f"{who} used {used} tokens, and its limit is {limit}.")
    return fail("token_budget", spent) if (spent := tx.over_budget()) else None


def out_of_steps(run: Run, limits: Limits) -> RunEnded | None:
    """Return the event that ends the run if it has used up its steps, or keeps making the same calls."""
    recent = run.steps[-limits.max_repeats :]
    if len(recent) == limits.max_repeats and recent[0].calls and _are_alike(recent):
        tools = ", ".join(dict.fromkeys(call.tool for call in recent[0].calls))
        return fail("repeated_steps", f"The model made the same calls {len(recent)} times in a row: {tools}.")
    if len(run.steps) >= limits.max_steps:
        return fail("step_limit", f"The run used up its {limits.max_steps} steps.")
    return None


def _are_alike(steps: list[Step]) -> bool:
    """Tell whether the steps all make the same tool calls. Numeric arguments are compared first, as that is cheap."""
    if _numeric_arguments(steps[-1]) != _numeric_arguments(steps[-2]):
        return False
    return len({_fingerprint(step) for step in steps}) == 1


def _numeric_arguments(step: Step) -> set[tuple[object, ...]]:
    calls = step.turn.calls if step.turn else ()
    return {
        (call.tool, name, value)
        for call in calls
        for name, value in call.arguments.items()
        if isinstance(value, (int, float))
    }


def _fingerprint(step: Step) -> frozenset[str]:
    """Return a key for comparing steps' tool calls, ignoring order, case, spacing and punctuation."""
    calls = step.turn.calls if step.turn else ()
    return frozenset(to_json([call.tool, _normalized(call.arguments)]) for call in calls)


def _normalized(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _normalized(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_normalized(item) for item in value]
    if isinstance(value, str):
        return re.findall(r"[^\s.,;:!?'\"`。，；：！？、]+", value.casefold())
    return int(value) if isinstance(value, float) and value.is_integer() else value
