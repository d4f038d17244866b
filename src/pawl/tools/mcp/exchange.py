"""One request to an MCP server, and how far it got. The SDK lies between an attempt and the wire, and does not say."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from pawl.domain.outages import Cause
from pawl.domain.values import JsonObject

KEY_FIELD = "pawl/idempotencyKey"
MAX_MESSAGE_BYTES = 8 * 1024 * 1024
MAX_MESSAGE_VALUES = 400_000
"""A message is parsed on the event loop, which 8 MiB of small values would hold for over a second."""
OVERSIZED = "its answer is larger than 8 MiB or 400,000 values"


def count_values(text: bytes) -> int:
    """Without parsing, so a comma or a bracket inside a string counts too."""
    return sum(map(text.count, b",[{"))


class ServerError(Exception):
    """The message completes "The server 'NAME' failed:". It may quote the server, and so a credential."""

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        answered: bool = False,
        refused: bool = False,
        stale_token: bool = False,
        cause: Cause | None = None,
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.retryable = retryable or stale_token
        self.stale_token = stale_token
        self.answered = answered
        """The server is done with the request."""
        self.refused = refused
        """It was turned away before it could reach a tool."""


@dataclass(frozen=True)
class Caller:
    """Whom one call is for."""

    key: str
    claims: Callable[[], JsonObject]


@dataclass
class McpExchange:
    caller: Caller | None = None
    sent: bool = False
    """Some of it has left this process."""
    withdrawn: bool = False
    """If it has not been sent by now, it must never be."""
    answer: JsonObject | None = None
    error: ServerError | None = None
    """What the transport saw go wrong, of which the SDK passes on less."""

    def mark_sent(self) -> bool:
        """Called by a transport just before it writes. False if it may not."""
        self.sent |= not self.withdrawn
        return self.sent


current: ContextVar[McpExchange] = ContextVar("exchange")
"""The SDK writes each message in the context of the task that asked."""
