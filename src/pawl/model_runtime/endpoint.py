"""Sends prompts to one model, adapting to what its server accepts and noticing a full context.

Some servers report no error when the context is full: vLLM and llama.cpp shorten the reply, and
Ollama drops the oldest messages. Both show only in token counts.
"""

import asyncio
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import structlog

from pawl.domain.models import Message, ModelError, ModelMessage, Peek, Prompt, Turn, UserMessage, estimate_tokens
from pawl.domain.values import JsonObject
from pawl.model_runtime.capabilities import (
    DetectedStyle,
    context_length,
    family_of,
    find_style,
    listed_entry,
    reads_reasoning,
    with_defaults,
)
from pawl.model_runtime.client import Completion, ModelClient, ModelHttpError
from pawl.model_runtime.parsing import answer_so_far, began_in_thought, parse, tokens_used
from pawl.model_runtime.rendering import (
    RequestDialect,
    Style,
    is_template_error,
    renamed_calls,
    render,
    with_plain_names,
)
from pawl.workspace.settings import Model

log = structlog.get_logger()

_SMALLEST_CONTEXT = 512
_NEARLY_FULL = 0.85
_SPARE_TOKENS = 16
"""How many tokens short of the context length a reply may stop and still count as having filled the context."""
_PIECE = re.compile(r"[^\w\s]?[A-Za-z]+|\d{1,3}|[^\W\d_]{1,4}|[^\w\s]+")
"""Matches the pieces into which tokenizers first split a text. Each takes at least one token."""


class Endpoint:
    """One configured model, with what this process has learned about it and its server.

    Each method takes the client, because an embedded model gets a new one when it restarts.
    """

    def __init__(self, name: str, model: Model) -> None:
        self._name, self._configured = name, model
        self._style: Style | None = None if model.calling == "auto" else model.calling
        self._counts = PromptCounts()
        self._learning = asyncio.Lock()
        self._is_described = self._reasoning_checked = False
        self._describe({})
        self._opens_thinking = bool(self.model.thinking)

    async def complete(self, client: ModelClient, prompt: Prompt, offer: Callable[[Peek], None] | None) -> Turn:
        style = await self._prepare(client, prompt)
        if prompt.asks_context and self.context is None:
            await self._look_up_context(client)
        completion = Completion()
        request, shown, real_names = await self._exchange(client, prompt, style, completion, offer=offer)
        try:
            await self._check_room(client, prompt, style, completion)
        except ModelError as error:
            error.usage = tokens_used(completion, request)
            raise
        self._opens_thinking |= began_in_thought(completion)
        turn = renamed_calls(parse(completion, shown, request, opens_thinking=self._opens_thinking), real_names)
        return turn.model_copy(update={"context": self.context if prompt.asks_context else None})

    async def probe(self, client: ModelClient) -> DetectedStyle:
        self._describe(listed_entry(self._configured, await client.listing()))
        return await find_style(partial(self._one_token, client), cache_salt="probe")

    def _describe(self, listed: JsonObject) -> None:
        self.family = family_of(self._configured, listed)
        self.context = context_length(self._configured, listed)
        self.model = with_defaults(self._configured, self.family, self.context)
        self.dialect = self.family.dialect

    async def _look_up_context(self, client: ModelClient) -> None:
        listed = listed_entry(self._configured, await client.listing())
        self.context = context_length(self._configured, listed) or self.context

    async def _prepare(self, client: ModelClient, prompt: Prompt) -> Style:
        """Return whether to call tools natively or through JSON, after probing the server for anything unknown."""
        async with self._learning:
            if not self._is_described and (listed := listed_entry(self._configured, await client.listing())):
                self._describe(listed)
                self._is_described = True
            if self._style is None:
                self._style = (await find_style(partial(self._one_token, client))).style
            is_open = self._style == "native" and not (self._reasoning_checked or self.dialect.returns_reasoning)
            if is_open and _has_reasoning_before_calls(prompt):
                ask = partial(self._one_token, client, dialect=replace(self.dialect, returns_reasoning=True))
                reads = await reads_reasoning(ask)
                self.dialect, self._reasoning_checked = replace(self.dialect, returns_reasoning=reads), True
        return self._style

    async def _one_token(
        self, client: ModelClient, prompt: Prompt, style: Style = "native", dialect: RequestDialect | None = None
    ) -> Completion:
        completion = Completion()
        await self._exchange(client, prompt, style, completion, dialect=dialect, cap=1)
        return completion

    async def _exchange(
        self,
        client: ModelClient,
        prompt: Prompt,
        style: Style,
        completion: Completion,
        *,
        dialect: RequestDialect | None = None,
        cap: int | None = None,
        offer: Callable[[Peek], None] | None = None,
    ) -> tuple[JsonObject, Prompt, dict[str, str]]:
        """Send the prompt, retrying with a simpler request format if the server refuses the first.

        Return the request that was accepted, the prompt as the model saw it, and the real names of renamed tools.
        """

        def write(dialect: RequestDialect) -> tuple[JsonObject, Prompt, dict[str, str]]:
            shown, real_names = with_plain_names(prompt) if dialect.strict and style == "native" else (prompt, {})
            return render(shown, self.model, style, dialect) | ({"max_tokens": cap} if cap else {}), shown, real_names

        first = dialect = dialect or self.dialect
        written = write(dialect)
        if offer:
            offer(partial(answer_so_far, completion, written[0], opens_thinking=self._opens_thinking))
        while True:  # each round restricts the dialect further, so it ends
            try:
                await client.chat(written[0], completion)
                break
            except ModelHttpError as refusal:
                if refusal.failure == "overflow" or completion.size:
                    raise
                others = dialect.alternatives(refusal.http_status, refusal.body)
                if (other := next((each for each in others if write(each)[0] != written[0]), None)) is None:
                    if is_template_error(refusal.http_status, refusal.body):
                        refusal.failure = "refused"
                    raise
                dialect, written = other, write(other)
        self._is_described = True
        if dialect != first:
            refused = self.dialect.refused | dialect.refused
            self.dialect = replace(self.dialect, strict=self.dialect.strict or dialect.strict, refused=refused)
            log.warning(
                "model server refused a request", model=self._name, left_out=sorted(refused), strict=dialect.strict
            )
        return written

    async def _check_room(self, client: ModelClient, prompt: Prompt, style: Style, completion: Completion) -> None:
        """Raise a context overflow error if the server silently shortened the reply or the prompt to fit."""
        if completion.is_cut_off:
            await self._look_up_context(client)  # the server may have been restarted with another
        if ran_out_of_context(completion, self.model.max_output_tokens, self.context):
            problem = f"The context of the model '{self._name}' filled up before its reply was complete."
            raise ModelError("overflow", f"{problem} Shorten the task or the tools' results, or give it a longer one.")
        count = completion.input_tokens
        if count and self._counts.is_suspect(prompt, count, knows_context=self._is_context_listed):
            if style == "json" and prompt.examples:
                longer = replace(prompt, examples=padded(prompt.examples))
            else:
                longer = replace(prompt, messages=padded(prompt.messages))
            if was_truncated(prompt, count, (await self._one_token(client, longer, style)).input_tokens):
                problem = f"The server of the model '{self._name}' dropped part of the prompt, and read {count} tokens."
                raise ModelError("overflow", f"{problem} Give it a longer context: for Ollama, OLLAMA_CONTEXT_LENGTH.")

    @property
    def _is_context_listed(self) -> bool:
        """Tell whether the server reports its context length. Such a server refuses a longer prompt."""
        return self.context is not None and self.context != self._configured.context


def _has_reasoning_before_calls(prompt: Prompt) -> bool:
    turns = (message.turn for message in prompt.messages if isinstance(message, ModelMessage))
    return any(turn.calls and turn.reasoning for turn in turns)


def ran_out_of_context(completion: Completion, cap: int, context: int | None) -> bool:
    """Tell whether a reply was cut off because its prompt left too little room, and not for its own length."""
    read, written = completion.input_tokens, completion.output_tokens
    if not completion.is_cut_off:
        return False
    if not (read and written):
        return estimate_tokens(completion.reasoning + completion.text) < cap // 2
    is_full = context is None or read + written >= context - _SPARE_TOKENS  # or else the server has a cap of its own
    return is_full and written < min(cap, read)


class PromptCounts:
    """Uses a server's token counts to spot prompts that it may have silently truncated. Confirming costs a request."""

    def __init__(self) -> None:
        self._last = self._largest = 0

    def is_suspect(self, prompt: Prompt, count: int, *, knows_context: bool) -> bool:
        """Tell whether `count`, the prompt's tokens according to the server, suggests that it was truncated."""
        last, self._last, self._largest = self._last, count, max(self._largest, count)
        before, added = _since_last_turn(prompt.messages)
        if count < _SMALLEST_CONTEXT and count in (before, last):
            return False  # the server reports the same figure for everything
        # Dropping one short message hardly shows, but happens only near the context's end, mostly a power of two.
        boundary = 1 << (count - 1).bit_length()
        if not knows_context and _NEARLY_FULL * boundary <= count > 3 * _SMALLEST_CONTEXT and self._largest <= boundary:
            return True
        if count >= before + _fewest_tokens(_texts(added)):
            return False
        # Even a truncated prompt holds the instructions and the last message, or else fills the context.
        texts = [prompt.instructions, *_texts(prompt.messages)]
        is_credible = count >= min(_fewest_tokens([texts[0], texts[-1]]) // 2, _SMALLEST_CONTEXT // 2)
        return is_credible and before + sum(map(estimate_tokens, texts)) > _SMALLEST_CONTEXT


def was_truncated(prompt: Prompt, count: int, count_when_padded: int | None) -> bool:
    """Tell whether the server dropped the start of a prompt.

    The second count is taken with a longer first message. If that message is dropped, the counts
    are equal.
    """
    if count_when_padded and count_when_padded >= count:
        return count_when_padded == count
    return count < _fewest_tokens(_texts(prompt.messages)) // 2


def padded(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Return the messages with a few tokens added to the first, to test whether the server drops that message."""
    first, *rest = messages
    return (UserMessage(f"{first.text}\n1 2 3 4") if isinstance(first, UserMessage) else first, *rest)


def _since_last_turn(messages: tuple[Message, ...]) -> tuple[int, tuple[Message, ...]]:
    """Return the token count of the conversation's previous prompt, and the messages that have been added since."""
    for index in reversed(range(len(messages))):
        if isinstance(message := messages[index], ModelMessage) and message.turn.input_tokens:
            return message.turn.input_tokens, messages[index:]
    return 0, messages


def _texts(messages: Iterable[Message]) -> list[str]:
    texts = []
    for message in messages:
        if isinstance(message, UserMessage):
            texts.append(message.text)
        else:
            texts += [message.turn.answer] if isinstance(message.turn.answer, str) else []
            texts += [observation.text for observation in message.observations]
    return texts


def _fewest_tokens(texts: Iterable[str]) -> int:
    return sum(len(_PIECE.findall(text)) for text in texts)
