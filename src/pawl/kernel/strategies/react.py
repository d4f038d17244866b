"""The ReAct strategy: ask the model, make its calls, show it the results, and repeat until it answers."""

from pawl.domain.events import Event, StepCorrected
from pawl.domain.models import Turn
from pawl.domain.run import Run, Step
from pawl.kernel.limits import out_of_steps, out_of_time
from pawl.kernel.model_requests import NoTurn, ask, has_overflowed
from pawl.kernel.moves import Move
from pawl.kernel.strategies import feedback, plans, summaries
from pawl.kernel.strategies.context import StrategyContext, fail, succeed
from pawl.kernel.strategies.side_queries import schema_objection
from pawl.kernel.transcript import is_last_part, observe

_REMINDER = "If this message asks for something new, first call"


def next_move(ctx: StrategyContext) -> Move:
    """Choose what a ReAct run does next, once all its tool calls have ended."""
    run, limits = ctx.run, ctx.agent.limits
    step = run.steps[-1] if run.steps else None
    has_answered = step and step.turn and not (step.calls or step.corrected or step.superseded)
    if step and step.turn and has_answered and (reaction := _react_to_answer(ctx, step, step.turn)):
        return reaction
    if ending := out_of_time(run, limits):
        return ending
    if step and step.turn is None:  # its request failed, or was interrupted
        if cut := summaries.resume_cut(ctx) or (has_overflowed(ctx) and summaries.deeper_cut(ctx)):
            return cut
        move = ask(ctx, step.number)
    else:
        event = out_of_steps(run, limits) or summaries.before_step(ctx) or feedback.judge(ctx) or plans.before_work(ctx)
        if event:
            return event
        move = ask(ctx, len(run.steps) + 1, tuple(call.id for call in step.calls) if step else ())
    return fail(*move) if isinstance(move, NoTurn) else move


def is_next_answer_final(ctx: StrategyContext) -> bool:
    """Tell whether the next answer will end the run whatever it says, so that it can be streamed to the user."""
    run, agent = ctx.run, ctx.agent
    is_checked = agent.review or agent.answer.json_schema is not None
    return is_last_part(run) and not (run.side_query or is_checked or _missing_calls(ctx) or _fatal_child_failures(ctx))


def _react_to_answer(ctx: StrategyContext, step: Step, turn: Turn) -> Event | None:
    """Return the event that corrects, reviews or accepts a model reply without tool calls.

    Return None if the model has guidance to read first.
    """
    run, is_final = ctx.run, is_last_part(ctx.run)
    objection = turn.fault or (_objection(ctx, turn) if is_final else "")
    if objection and run.prompt.corrections >= ctx.agent.limits.max_corrections:
        hint = f" {turn.hint}" if turn.hint else ""
        return fail("unusable_replies", f"The model gave no usable reply. The last objection: {objection}{hint}")
    if objection:
        return StepCorrected(step=step.number, message=objection)
    if run.prompt.notes:
        return None
    if run.plan and not is_final:
        return plans.advance(run.plan)
    if unexcused := _fatal_child_failures(ctx):
        return fail("child_failed", " ".join(unexcused))
    uncalled = [f"No call to {tool} succeeded for this message." for tool in _unmet_requirements(ctx)]
    return feedback.review(ctx, step) or succeed(turn.answer, " ".join([*_failed_children(run).values(), *uncalled]))


def _objection(ctx: StrategyContext, turn: Turn) -> str:
    """Tell the model why its answer is refused (a required call is missing, or it breaks the schema), or return ""."""
    missing = _missing_calls(ctx)
    if needed := [tool for tool in missing if tool not in ctx.run.created.earlier_effects]:
        return f"You may not answer yet. First call {' and '.join(needed)} successfully."
    if missing:
        return f"{_REMINDER} {' and '.join(missing)}. If it is only about earlier work, give your answer again."
    return schema_objection(ctx, turn.answer, ctx.agent.answer.validator)


def _missing_calls(ctx: StrategyContext) -> list[str]:
    """List the tools in `answer.requires` that the model must still call before it may answer.

    In a chat, "Is it done?" must not force a second refund, so a write made for an earlier message gets one reminder.
    """
    run = ctx.run
    notes = (note for step in run.steps for note in step.notes)
    was_reminded = bool(run.created.earlier_effects) and any(note.startswith(_REMINDER) for note in notes)
    return [tool for tool in _unmet_requirements(ctx) if not (was_reminded and tool in run.created.earlier_effects)]


def _unmet_requirements(ctx: StrategyContext) -> list[str]:
    """List the tools in `answer.requires` to which no call has succeeded."""

    def has_succeeded(tool: str) -> bool:
        calls = (call for call in ctx.run.calls.values() if call.tool == tool and not call.is_recheck)
        return any(call.substitute.verdict == "ok" for call in calls)

    return [tool for tool in ctx.agent.answer.requires if not has_succeeded(tool)]


def _fatal_child_failures(ctx: StrategyContext) -> list[str]:
    """Describe the run's failed delegations that must fail it, as the agent's `answer.tolerates` does not list them."""
    failures = _failed_children(ctx.run)
    return [report for agent, report in failures.items() if agent not in ctx.agent.answer.tolerates]


def _failed_children(run: Run) -> dict[str, str]:
    """Describe the failed delegations, keyed by agent.

    Only a success in a later step cancels a failure. A success in the same step was about another task.
    """
    made_up = {call.tool: call.step for call in run.children if call.verdict == "ok"}
    failed = (call for call in run.children if call.verdict != "ok" and call.step >= made_up.get(call.tool, 0))
    return {call.tool: (call.outcome and call.outcome.error) or observe(run, call) for call in failed}
