"""The crossing from the kernel to models and tools. Whatever happens out there comes back as an event."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

import structlog

from pawl.domain.events import CallFinished, StepFailed, StepObserved, StepThought
from pawl.domain.models import Message, ModelError, ModelMessage, Models, Observation, Peek, Prompt, Turn, UserMessage
from pawl.domain.run import Run
from pawl.domain.switches import Footprint
from pawl.domain.tokens import TOKEN, Values, adopt, fill, map_texts, plain_token, texts_in, tokens_in
from pawl.domain.tools import Outcome
from pawl.domain.values import Json
from pawl.gateway.artifacts import vetted
from pawl.gateway.drafts import survives_masking
from pawl.gateway.entrances import content_of, with_content
from pawl.gateway.gateway import Gateway
from pawl.gateway.sending import Errand, Sending
from pawl.gateway.vault_keys import Keys
from pawl.tools.toolbox import Toolbox

log = structlog.get_logger()


class Outside:
    """What it returns has been scanned, off the event loop, so that the commit that masks it stays short."""

    def __init__(self, models: Models, tools: Toolbox, gateway: Gateway, keys: Keys) -> None:
        self._models = models
        self._tools = tools
        self._sending = Sending(tools, gateway, keys)
        self._scanner = gateway.scanner
        self._drafts = gateway.drafts
        self._keys = keys

    def think(
        self, step: StepObserved, run: Run, prompt: Prompt, values: Values, stop: asyncio.Event, *, is_final: bool
    ) -> Coroutine[Any, Any, StepThought | StepFailed]:
        """The run is read at once, because the next commit changes it on another thread.

        With `is_final` an answer would be the run's as it stands, and can be read while it is written.
        """
        seen_as = {token: plain_token(token) for token in values if "." in token}
        seen_as |= {token: str(value.typed) for token, value in run.passed_values(values).items()}
        messages = [_rewritten(message, lambda text: fill(text, seen_as)) for message in prompt.messages if seen_as]
        odd = {token for token in seen_as if not _is_ordinary(str(values[token].typed))}
        salt = self._keys.digest("cache salt", run.tenant)
        sent = replace(prompt, messages=tuple(messages) or prompt.messages, cache_salt=salt)
        shown, is_open = cache(partial(_tokens_shown, prompt, odd)), is_final and survives_masking(run, values)
        drafting = self._drafts.offering(run.id, Footprint.of(run), shown) if is_open else nullcontext()

        async def think() -> StepThought | StepFailed:
            with drafting as offer:
                fact = await self._ask(step.step, step.model, sent, stop, offer)
            return fact if isinstance(fact, StepFailed) else await asyncio.to_thread(self._scan_thought, fact, shown)

        return think()

    def _scan_thought(self, thought: StepThought, shown: Callable[[], Mapping[str, str]]) -> StepThought:
        content = content_of(thought)
        if tokens_in(content):
            thought = with_content(thought, map_texts(content, lambda text: adopt(text, shown())))
        return self._scanner.scan_event(thought)

    async def _ask(
        self, step: int, model: str, prompt: Prompt, stop: asyncio.Event, offer: Callable[[Peek], None] | None
    ) -> StepThought | StepFailed:
        began = time.monotonic()
        request = asyncio.ensure_future(self._models.complete(model, prompt, offer))
        stopping = asyncio.ensure_future(stop.wait())
        try:
            await asyncio.wait([request, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopping.cancel()
            request.cancel()
        await asyncio.wait([request])  # "stopped" is recorded only once the connection is closed
        seconds = _since(began)
        if request.cancelled():
            return StepFailed(step=step, failure="interrupted", error="The request was closed.", seconds=seconds)
        try:
            turn = request.result()
        except ModelError as error:
            return StepFailed(
                step=step, failure=error.failure, error=str(error), retry_after=error.retry_after, seconds=seconds
            )
        if turn.hint:
            log.warning("model needs attention", model=model, hint=turn.hint)
        return StepThought(step=step, turn=turn, seconds=seconds)

    async def act(self, errand: Errand, stop: asyncio.Event, on_late: Callable[[CallFinished], None]) -> CallFinished:
        intent, began = errand.intent, time.monotonic()

        def finished(outcome: Outcome) -> CallFinished:
            outcome = vetted(outcome, self._scanner.redact)
            fact = CallFinished(call=intent.call, attempt=intent.attempt, outcome=outcome, seconds=_since(began))
            return self._scanner.scan_event(fact, errand.tool.result.mask)

        outcome = await self._sending.send(errand, stop, lambda late: on_late(finished(late)))
        return await asyncio.to_thread(finished, outcome)

    def release(self, run_id: str) -> None:
        self._tools.release(run_id)

    async def close(self) -> None:
        await self._tools.close()
        await self._models.close()


def _tokens_shown(prompt: Prompt, odd: set[str]) -> dict[str, str]:
    """A token stands for the spelling that the model was shown last, which tends to be a system of record's.

    Not for an `odd` one, though: a document must not respell the caller's value with wide or invisible letters.
    """
    texts = texts_in([_texts_of(message) for message in prompt.messages])
    shown: dict[str, str] = {}
    for token in (token for text in texts for token in TOKEN.findall(text)):
        if token not in odd or plain_token(token) not in shown:
            shown[plain_token(token)] = token
    return shown


def _is_ordinary(spelling: str) -> bool:
    return spelling.isascii() and spelling.isprintable() and "%" not in spelling


def _texts_of(message: Message) -> list[Json]:
    if isinstance(message, UserMessage):
        return [message.text]
    turn = message.turn
    return [
        turn.thought,
        turn.answer,
        [call.arguments for call in turn.calls],
        [each.text for each in message.observations],
    ]


def _rewritten(message: Message, change: Callable[[str], str]) -> Message:
    if isinstance(message, UserMessage):
        return UserMessage(change(message.text))
    turn = Turn.model_validate(map_texts(message.turn.model_dump(), change))
    return ModelMessage(turn, tuple(Observation(each.call_id, change(each.text)) for each in message.observations))


def _since(began: float) -> float:
    """Rounded up, so that a request that was stopped at a run's time limit has reached it."""
    return math.ceil((time.monotonic() - began) * 1000 + 1) / 1000
