"""An aside: a model is asked one question, and offered no tools.

It is a request like any other, so switches, ceilings, budgets, masking and recovery all apply to it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pawl.domain.events import Event, StepCorrected
from pawl.domain.models import Message, ModelMessage, Prompt, UserMessage
from pawl.domain.schemas import Schema
from pawl.domain.strategy_events import SideQueryOpened, Topic
from pawl.domain.strategy_state import SideQuery
from pawl.domain.values import Json, JsonObject
from pawl.kernel.model_requests import NoTurn, ask, has_overflowed
from pawl.kernel.moves import Move
from pawl.kernel.strategies.context import StrategyContext

_NO_TOOLS = "You have no tools here. Give the answer itself."


@dataclass(frozen=True)
class Question:
    prompt: Prompt
    answered: Callable[[Json], Event]
    unanswered: Callable[[NoTurn], Event]
    overflowed: Event | None = None
    """What to try before another model."""


def open_side_query(ctx: StrategyContext, topic: Topic, model: str | None, subject: str = "") -> SideQueryOpened:
    return SideQueryOpened(topic=topic, model=model or ctx.run.model, subject=subject)


def object_schema(**properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(properties)}


def next_move(ctx: StrategyContext, aside: SideQuery, question: Question) -> Move:
    if aside.turn is None:
        if question.overflowed and has_overflowed(ctx):
            return question.overflowed
        move = ask(ctx, len(ctx.run.steps))
        return question.unanswered(move) if isinstance(move, NoTurn) else move
    objection = aside.turn.fault or _NO_TOOLS * bool(aside.turn.calls) or _misfit(ctx, aside.turn.answer, question)
    if not objection:
        return question.answered(aside.turn.answer)
    if len(aside.corrections) < ctx.agent.limits.max_corrections:
        return StepCorrected(step=len(ctx.run.steps), message=objection)
    detail = f"The model gave no usable {aside.topic}. The last objection: {objection} {aside.turn.hint or ''}"
    return question.unanswered(NoTurn("unusable_replies", detail.strip()))


def prompt_of(aside: SideQuery, question: Question) -> Prompt:
    messages: list[Message] = list(question.prompt.messages)
    for turn, objection in aside.corrections:
        shown = turn.model_copy(update={"fault": objection}) if turn.calls else turn
        messages += [ModelMessage(shown), UserMessage(objection)]
    return replace(question.prompt, messages=tuple(messages))


def _misfit(ctx: StrategyContext, answer: Json, question: Question) -> str:
    schema = question.prompt.answer_schema
    return misfit(ctx, answer, None if schema is None else Schema(schema))


def misfit(ctx: StrategyContext, answer: Json, schema: Schema | None) -> str:
    problems = schema.masked_problems(ctx.real(answer), answer) if schema else ()
    return f"Your answer does not fit its schema: {'; '.join(problems)}. Answer again." if problems else ""
