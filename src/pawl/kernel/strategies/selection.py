"""Choosing what drives a run next: a pending one-off model request, or else the agent's flow, its team or ReAct."""

from collections.abc import Callable

from pawl.domain.events import CallDecided, RunEnded
from pawl.domain.models import Prompt
from pawl.domain.run import Call, Run
from pawl.domain.run_ids import PARTLY_FAILED
from pawl.domain.strategy_events import Topic
from pawl.domain.strategy_state import SideQuery
from pawl.kernel import memory_calls
from pawl.kernel.limits import out_of_time
from pawl.kernel.moves import Move, Wait, waiting
from pawl.kernel.strategies import feedback, flows, plans, react, side_queries, summaries, teams
from pawl.kernel.strategies.context import StrategyContext
from pawl.kernel.transcript import Transcript, build_prompt

_QUESTIONS: dict[Topic, Callable[[StrategyContext, SideQuery], side_queries.SideQueryPrompt]] = {
    "summary": summaries.question,
    "judgement": feedback.judge_question,
    "review": feedback.review_question,
    "plan": plans.question,
    "value": flows.question,
}


def next_move(ctx: StrategyContext) -> Move:
    """Return what the run does next. It ends only after work in flight is done and its summary is saved to memory.

    ReAct is consulted only when no call is open. A flow or a team has branches, so it is also consulted while some are.
    """
    run = ctx.run
    if "history" in run.memory_calls and run.memory_calls["history"].verdict is None:
        return waiting(run)
    move = _choose(ctx)
    if isinstance(move, RunEnded):
        move = _with_failures_below(run, move)
        is_retrying = any(call.outcome_unknown for call in run.open_calls.values())  # ending would put that in doubt
        if run.is_busy or is_retrying:
            return waiting(run)
        return memory_calls.note_history(ctx, move) or move
    return waiting(run) if move == Wait() else move


def _with_failures_below(run: Run, ending: RunEnded) -> RunEnded:
    """Add the failures that child runs reported to the run's final event, since its answer may not mention them."""
    below = [
        f"In '{call.tool}': {call.outcome.metadata[PARTLY_FAILED]}"
        for call in run.children
        if call.outcome and call.outcome.metadata and PARTLY_FAILED in call.outcome.metadata
    ]
    return ending.model_copy(update={"detail": " ".join([ending.detail, *below]).strip()}) if below else ending


def call_off(ctx: StrategyContext, call: Call) -> CallDecided | None:
    """Return the event that denies a flow's unsent tool call if a parallel branch has failed the flow, or else None."""
    is_unsent = not call.started or (call.outage is not None and not call.outcome_unknown)
    if ctx.agent.flow and call.subject and is_unsent and isinstance(ending := _choose(ctx), RunEnded):
        return CallDecided(call=call.id, tool=call.tool, decision="deny", reason=flows.CALLED_OFF + ending.detail)
    return None


def prompt_for(ctx: StrategyContext, transcript: Transcript) -> Prompt:
    """Build the prompt for the pending one-off request, such as a summary, or else for the run's next step."""
    if side_query := ctx.run.side_query:
        return side_queries.prompt_of(side_query, _QUESTIONS[side_query.topic](ctx, side_query))
    return build_prompt(ctx.run, ctx.agent, ctx.tool_specs, transcript)


def _choose(ctx: StrategyContext) -> Move:
    run, agent = ctx.run, ctx.agent
    if side_query := run.side_query:
        ending = None if side_query.turn else out_of_time(run, agent.limits)
        return ending or side_queries.next_move(ctx, side_query, _QUESTIONS[side_query.topic](ctx, side_query))
    if agent.flow:
        return flows.next_move(ctx)
    if agent.team:
        return teams.next_move(ctx)
    return memory_calls.recall_first(ctx) or react.next_move(ctx)
