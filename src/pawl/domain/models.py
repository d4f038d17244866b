"""The interface to a language model: the types of a prompt and of the model's reply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from pawl.domain.errors import PawlError
from pawl.domain.outages import Cause
from pawl.domain.values import Frozen, Json, JsonObject


class ToolSpec(Frozen):
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: JsonObject


class ProposedCall(Frozen):
    """A call that the model asks for. Nothing about it has been checked."""

    tool: str
    arguments: JsonObject


class Turn(Frozen):
    """A model's parsed reply. It holds tool calls, an answer, or the reason why the reply is unusable."""

    thought: str = ""
    """The text that the model wrote alongside its tool calls."""
    reasoning: str = ""
    """The model's thinking. It is recorded, and never sent back or acted on."""
    calls: tuple[ProposedCall, ...] = ()
    answer: Json = None
    fault: str | None = None
    """Why the model's reply is unusable, such as malformed JSON, worded as a correction to send to the model."""
    raw: str = ""
    """The raw text of a model reply that is unusable, kept for auditors."""
    hint: str | None = None
    """Advice for the operator, if an unusable reply suggests that the model's server is misconfigured."""
    served_by: str = ""
    """The model's name according to its server."""
    input_tokens: int = 0
    output_tokens: int = 0
    context: int | None = None
    """The model's context length in tokens, if the request asked for it and the server reports it."""


@dataclass(frozen=True, slots=True)
class UserMessage:
    text: str


@dataclass(frozen=True, slots=True)
class Observation:
    """What the model is told about the result of one of its tool calls."""

    call_id: str
    text: str


@dataclass(frozen=True, slots=True)
class ModelMessage:
    """An earlier model reply together with the results of its tool calls, so that they are never separated."""

    turn: Turn
    observations: tuple[Observation, ...] = ()


Message: TypeAlias = UserMessage | ModelMessage


@dataclass(frozen=True, slots=True)
class Prompt:
    """Everything that is sent to a model in one request."""

    instructions: str
    messages: tuple[Message, ...]
    offers: tuple[ToolSpec, ...] = ()
    answer_schema: JsonObject | None = None
    examples: tuple[Message, ...] = ()
    """Few-shot examples of solved tasks, shown as earlier turns to a model that has no native tool calling."""
    cache_salt: str | None = None
    """A per-tenant secret that partitions the model server's prefix cache, so that no tenant can probe another's."""
    asks_context: bool = False
    has_names: bool = False
    """Whether the prompt holds a placeholder for a name or address, which the model may then write as a value."""


def estimate_tokens(text: str) -> int:
    """Estimate a text's tokens when no server has counted them. It errs high, so limits still bind."""
    return len(text.encode(errors="replace")) // 3 + 1


ModelFailure: TypeAlias = Literal[
    "unavailable",  # unreachable, timed out, overloaded or broken mid-stream: worth another try
    "overflow",  # the prompt does not fit the model's context
    "refused",  # a wrong key, name or setting: trying again cannot help
]


class ModelError(PawlError):
    """A request to a model failed to produce a reply."""

    code = "model_error"

    def __init__(self, failure: ModelFailure, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.failure: ModelFailure = failure
        self.retry_after = retry_after
        self.cause: Cause | None = None
        """Why the model's server is down, if the failure shows that it is."""
        self.usage = (0, 0)
        """The input and output tokens used, if the model did produce a reply but it had to be discarded."""


Peek: TypeAlias = Callable[[float], str]
"""A function that returns the answer that a model has streamed so far.

Its argument is a length: text no longer than that may still turn out to be the preamble to a tool call.
"""


class Models(Protocol):
    """The workspace's models, by name."""

    async def complete(self, name: str, prompt: Prompt, offer: Callable[[Peek], None] | None = None) -> Turn:
        """Send a prompt to a model once, or raise `ModelError`. Cancelling the task closes the request."""

    async def close(self) -> None: ...
