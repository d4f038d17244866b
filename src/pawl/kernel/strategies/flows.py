"""The flow strategy: the agent's file decides the order, and a model only fills in values."""

from collections.abc import Sequence
from contextlib import suppress

from pawl.domain.errors import ExpressionError
from pawl.domain.events import Event, RunEnded
from pawl.domain.expressions import scope
from pawl.domain.models import Message, ModelMessage, Prompt, Turn, UserMessage
from pawl.domain.placeholders import Value, lost_fields, placeholders_in
from pawl.domain.run import Call
from pawl.domain.strategy_events import StepBegan, ValueFilled
from pawl.domain.strategy_state import SideQuery
from pawl.domain.values import Json, JsonObject, to_text
from pawl.kernel.moves import Wait
from pawl.kernel.results import selected, shown_metadata
from pawl.kernel.strategies.context import StrategyContext, fail, succeed
from pawl.kernel.strategies.side_queries import SideQueryPrompt, open_side_query
from pawl.kernel.transcript import instructions_for, observe
from pawl.workspace.agents import APPROVAL
from pawl.workspace.flows import FlowStep, compiled, expressions_in, fill_in, unconditional, walk
from pawl.workspace.tools import Tool

CALLED_OFF = "The flow had already failed. "
"""The prefix of the denial reason for a flow's tool call that is cancelled because a parallel branch has failed."""


def next_move(ctx: StrategyContext) -> Event | Wait:
    """Return the flow's next event or a wait. Once every step has ended, return the event that ends the run."""
    return _next_in(ctx, ctx.agent.flow or ()) or _answer(ctx)


def step_named(ctx: StrategyContext, name: str) -> FlowStep:
    return next(step for step, _ in walk(ctx.agent.flow or ()) if step.id == name)


def question(ctx: StrategyContext, side_query: SideQuery) -> SideQueryPrompt:
    """Build the prompt for a flow's `model` step, in which a model produces a value that later steps use."""
    filling = step_named(ctx, side_query.subject).model
    assert filling
    examples: list[Message] = []
    for sample in filling.examples:
        examples += [UserMessage(sample.prompt), ModelMessage(Turn(answer=sample.answer))]
    prompt = Prompt(
        instructions_for(ctx.run, filling.instructions or ctx.agent.instructions),
        (UserMessage(_rebuilt(ctx, filling.prompt) if side_query.prompt is None else side_query.prompt),),
        answer_schema=filling.json_schema,
        examples=tuple(examples),
    )
    return SideQueryPrompt(
        prompt,
        lambda _: ValueFilled(name=side_query.subject),
        lambda why: fail(why.reason, f"The step '{side_query.subject}' failed. {why.detail}"),
    )


def _next_in(ctx: StrategyContext, steps: Sequence[FlowStep]) -> Event | Wait | None:
    """Return the next event or wait for these flow steps, or None once they have all ended."""
    for step in steps:
        try:
            if move := _next_for(ctx, step):
                return move
        except ExpressionError as error:
            return fail("flow_failed", f"The step '{step.id}' could not be evaluated: {error}.")
    return None


def _next_for(ctx: StrategyContext, step: FlowStep) -> Event | Wait | None:
    """Return the next event or wait for one flow step, or None once it has ended."""
    run, state = ctx.run, ctx.run.flow.get(step.id)
    if state is None:
        return StepBegan(step=len(run.steps) + 1, name=step.id, skipped=not _holds(ctx, step.when))
    if state.skipped or state.filled:
        return None
    if step.parallel:
        moves = [move for branch in step.parallel if (move := _next_in(ctx, branch))]
        return min(moves, key=lambda move: (not isinstance(move, RunEnded), isinstance(move, Wait)), default=None)
    if step.model:
        prompt = to_text(_filled(ctx, step.model.prompt))
        opened = open_side_query(ctx, "value", step.model.name, step.id)
        with suppress(ExpressionError):
            if _rebuilt(ctx, step.model.prompt) == prompt:
                return opened
        return opened.model_copy(update={"prompt": prompt})
    if state.call is None:
        literal = tuple(name for name, value in step.arguments.items() if not any(expressions_in(value)))
        tool, arguments = step.tool or step.agent or APPROVAL, _filled(ctx, step.arguments)
        if step.agent:
            arguments = {"task": to_text(arguments["task"])}
        return ctx.propose(tool, arguments, "approval" if step.approval else "flow", step.id, literal)
    call = run.calls[state.call]
    if call.substitute.verdict is None:
        return Wait()
    return None if call.substitute.verdict == "ok" or step.optional else fail("flow_failed", _failure(ctx, call))


def _answer(ctx: StrategyContext) -> RunEnded:
    """End the run with the flow's answer, if that can be evaluated and meets the agent's requirements."""
    run, answer = ctx.run, ctx.agent.answer
    try:
        values = _variables(ctx, whole=False)["steps"]
        named = [step.id for step, _ in walk(ctx.agent.flow or ()) if step.id in values]
        output = _filled(ctx, answer.value) if answer.value is not None else values[named[-1]] if named else None
    except ExpressionError as error:
        return fail("flow_failed", f"The answer could not be evaluated: {error}.")
    if answer.validator and (problems := answer.validator.masked_problems(ctx.real(output), output)):
        return fail("flow_failed", f"The answer does not fit its schema: {'; '.join(problems)}.")
    calls = [run.calls[state.call] for state in run.flow.values() if state.call]
    if missing := set(answer.requires).difference(call.tool for call in calls if call.substitute.verdict == "ok"):
        return fail("flow_failed", f"The answer requires {', '.join(sorted(missing))}, which did not succeed.")
    failed = [call for call in calls if call.substitute.verdict != "ok"]
    detail = " ".join(_failure(ctx, call) for call in failed)
    if answer.value is None and not answer.validator and named and _is_cleanup(ctx, named[-1], failed):
        output = f"{detail} The flow then ran the step '{named[-1]}', which returned: {to_text(output)}"
    return succeed(output, detail)


def _is_cleanup(ctx: StrategyContext, name: str, failed: Sequence[Call]) -> bool:
    """Tell whether a step is a conditional write that followed a failed step, such as cancelling a booking.

    Its result says that the cleanup worked, which a reader could mistake for the success of the whole flow.
    """
    state = ctx.run.flow[name]
    call = ctx.run.calls[state.call] if state.call else None
    is_conditional = all(step.id != name for step in unconditional(ctx.agent.flow or ()))
    return bool(call and call.may_have_acted and is_conditional and any(each.step < call.step for each in failed))


def _failure(ctx: StrategyContext, call: Call) -> str:
    if call.remark.startswith(CALLED_OFF):
        return call.remark.removeprefix(CALLED_OFF)
    why = "; ".join(call.evaluation.problems) + "." if call.evaluation and call.evaluation.problems else None
    return f"The step '{call.subject}' did not succeed. {why or observe(ctx.run, call)}"


def _holds(ctx: StrategyContext, when: str | None) -> bool:
    """Evaluate a step's `when` condition on complete, unmasked results, as a policy rule would."""
    if when is None:
        return True
    condition = compiled(when)
    masked = _variables(ctx, whole=True)
    kept = {
        placeholder: Value(placeholder, placeholder)
        for placeholder in placeholders_in(masked)
        if ctx.real(placeholder) != placeholder
    }
    if lost := condition.names(lost_fields(masked, kept)):
        raise ExpressionError(f"a value in '{lost[0]}' was blocked or erased")
    return condition.holds(scope(ctx.real(masked)))


def _filled(ctx: StrategyContext, template: Json) -> Json:
    """Evaluate the expressions in a flow step's template against earlier steps' results, and mask the outcome.

    The expressions see only the fields that a model may see, and only values that any tool may get are unmasked.
    """
    return ctx.compute(lambda variables: fill_in(template, scope(variables)), _variables(ctx, whole=False))


def _rebuilt(ctx: StrategyContext, prompt: Json) -> str:
    """Render a flow step's prompt template from earlier steps' masked results, which needs no database transaction."""
    return to_text(fill_in(prompt, scope(_variables(ctx, whole=False))))


def _variables(ctx: StrategyContext, *, whole: bool) -> JsonObject:
    """Return the masked variables that a flow's expressions read, such as `input` and `steps`.

    Tool results are complete if `whole`, and otherwise limited to the fields that a model may see.
    """
    run, steps, responses = ctx.run, {}, {}
    for name, state in run.flow.items():
        call = run.calls[state.call].substitute if state.call else None
        if state.filled:
            steps[name] = state.value
        elif call and call.verdict == "ok" and call.purpose == "approval":
            steps[name] = True
        elif call and call.verdict == "ok" and (tool := ctx.tools.get(call.tool)):
            steps[name] = call.result if whole else selected(call.result, tool.result)
            responses[name] = _response(call, tool, whole=whole)
    return {
        "input": run.created.input,
        "context": list(run.created.context),
        "history": [{"input": asked, "answer": answered} for asked, answered in run.created.history],
        "steps": steps,
        "responses": responses,
        "user": run.user.model_dump(mode="json", exclude={"actor"}),
        "today": run.created.today.split()[1],
    }


def _response(call: Call, tool: Tool, *, whole: bool) -> JsonObject:
    """Return the HTTP response headers of a flow step's call, as `{"headers": …}` with names in lower case."""
    metadata = (call.outcome and call.outcome.metadata) or {}
    if metadata and not whole:
        metadata = shown_metadata(metadata, selected(call.result, tool.result), tool)
    return {"headers": metadata.get("headers", {})}
