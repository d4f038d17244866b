"""Side queries: single questions to a model, without tools, for a summary, a judgement, a review, a plan or a value.

Each is a model request like any other, so kill switches, clearance, budgets, masking and recovery all apply to it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pawl.domain.events import Event, StepCorrected
from pawl.domain.models import Message, ModelMessage, Prompt, Turn, UserMessage
from pawl.domain.schemas import Schema
from pawl.domain.strategy_events import SideQueryOpened, Topic
from pawl.domain.strategy_state import SideQuery
from pawl.domain.values import Json, JsonObject
from pawl.kernel.model_requests import NoTurn, ask, has_overflowed
from pawl.kernel.moves import Move
from pawl.kernel.strategies.context import StrategyContext

_NO_TOOLS = "You have no tools here. Give the answer itself."


@dataclass(frozen=True)
class SideQueryPrompt:
    """The prompt of a one-off model request, and the events to record if it succeeds and if it fails."""

    prompt: Prompt
    answered: Callable[[Json], Event]
    unanswered: Callable[[NoTurn], Event]
    overflowed: Event | None = None
    """The event to record, instead of trying a fallback model, if the prompt is too long for the model's context."""


def open_side_query(ctx: StrategyContext, topic: Topic, model: str | None, subject: str = "") -> SideQueryOpened:
    """Return the event that starts a one-off model request, to the run's own model unless another is named."""
    return SideQueryOpened(topic=topic, model=model or ctx.run.model, subject=subject)


def object_schema(**properties: JsonObject) -> JsonObject:
    """Return the JSON Schema of an object in which all these properties are required."""
    return {"type": "object", "properties": properties, "required": list(properties)}


def next_move(ctx: StrategyContext, side_query: SideQuery, question: SideQueryPrompt) -> Move:
    """Return the next event of a one-off model request: send it, correct an unusable reply, or record the result."""
    if side_query.turn is None:
        if question.overflowed and has_overflowed(ctx):
            return question.overflowed
        move = ask(ctx, len(ctx.run.steps))
        return question.unanswered(move) if isinstance(move, NoTurn) else move
    objection = _objection(ctx, side_query.turn, question)
    if not objection:
        return question.answered(side_query.turn.answer)
    if len(side_query.corrections) < ctx.agent.limits.max_corrections:
        return StepCorrected(step=len(ctx.run.steps), message=objection)
    detail = (
        f"The model gave no usable {side_query.topic}. The last objection: {objection} {side_query.turn.hint or ''}"
    )
    return question.unanswered(NoTurn("unusable_replies", detail.strip()))


def prompt_of(side_query: SideQuery, question: SideQueryPrompt) -> Prompt:
    """Return a one-off model request's prompt, followed by each rejected reply and the reason for rejecting it."""
    messages: list[Message] = list(question.prompt.messages)
    for turn, objection in side_query.corrections:
        shown = turn.model_copy(update={"fault": objection}) if turn.calls else turn
        messages += [ModelMessage(shown), UserMessage(objection)]
    return replace(question.prompt, messages=tuple(messages))


def _objection(ctx: StrategyContext, turn: Turn, question: SideQueryPrompt) -> str:
    if turn.fault:
        return turn.fault
    if turn.calls:
        return _NO_TOOLS
    schema = question.prompt.answer_schema
    return schema_objection(ctx, turn.answer, None if schema is None else Schema(schema))


def schema_objection(ctx: StrategyContext, answer: Json, schema: Schema | None) -> str:
    """Tell the model how its answer fails a schema, or return the empty string if it fits."""
    problems = schema.masked_problems(ctx.real(answer), answer) if schema else ()
    return f"Your answer does not fit its schema: {'; '.join(problems)}. Answer again." if problems else ""
