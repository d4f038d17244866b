"""What ends a run that finds no answer."""

import re

from pawl.domain.events import RunEnded
from pawl.domain.run import Run, Step
from pawl.domain.trees import is_within
from pawl.domain.values import Json, to_json
from pawl.kernel.protocols import KernelTransaction
from pawl.kernel.strategies.context import fail
from pawl.workspace.agents import Limits


def seconds_allowed(run: Run, limits: Limits) -> float:
    return min(limits.timeout, run.created.parent.seconds) if run.created.parent else limits.timeout


def out_of_time(run: Run, limits: Limits) -> RunEnded | None:
    if run.usage.seconds >= (allowed := seconds_allowed(run, limits)):
        return fail("time_limit", f"The run used up its {allowed:g} seconds.")
    return None


def budgets_of(run: Run, limits: Limits) -> dict[str, int]:
    return (run.created.parent.budgets if run.created.parent else {}) | {run.id: limits.max_tokens}


def out_of_tokens(tx: KernelTransaction, limits: Limits) -> RunEnded | None:
    """Asked before each request to a model. A run's limit covers all below it, so children share what is left."""
    run = tx.run
    by_run = tx.tokens_in_tree() if run.created.parent or run.children else {run.id: run.usage.tokens}
    for top, limit in budgets_of(run, limits).items():
        if (used := sum(tokens for each, tokens in by_run.items() if is_within(each, top))) >= limit:
            who = "The run" if len(by_run) == 1 else f"With its children, {top}"
            return fail("token_limit", f"{who} used {used} tokens, and its limit is {limit}.")
    return fail("token_budget", spent) if (spent := tx.over_budget()) else None


def out_of_steps(run: Run, limits: Limits) -> RunEnded | None:
    recent = run.steps[-limits.max_repeats :]
    if len(recent) == limits.max_repeats and recent[0].calls and _are_alike(recent):
        tools = ", ".join(dict.fromkeys(call.tool for call in recent[0].calls))
        return fail("repeated_steps", f"The model made the same calls {len(recent)} times in a row: {tools}.")
    if len(run.steps) >= limits.max_steps:
        return fail("step_limit", f"The run used up its {limits.max_steps} steps.")
    return None


def _are_alike(steps: list[Step]) -> bool:
    """Most steps already differ from the one before them in a number."""
    if _outline(steps[-1]) != _outline(steps[-2]):
        return False
    return len({_gist(step) for step in steps}) == 1


def _outline(step: Step) -> set[tuple[object, ...]]:
    calls = step.turn.calls if step.turn else ()
    return {
        (call.tool, name, value)
        for call in calls
        for name, value in call.arguments.items()
        if isinstance(value, (int, float))
    }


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
