"""Tracks how far a request to an MCP server got, which the SDK does not report."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from pawl.domain.outages import Cause
from pawl.domain.values import JsonObject

KEY_FIELD = "pawl/idempotencyKey"
MAX_MESSAGE_BYTES = 8 * 1024 * 1024
MAX_MESSAGE_VALUES = 400_000
"""The most JSON values in a message. Parsing 8 MiB of small ones would block the event loop for a second."""
OVERSIZED = "its answer is larger than 8 MiB or 400,000 values"


def count_values(text: bytes) -> int:
    """Estimate the number of values in JSON by counting commas and brackets, even those inside strings."""
    return sum(map(text.count, b",[{"))


class ServerError(Exception):
    """A request to an MCP server failed.

    The message completes "The server 'NAME' failed:". It may quote the server, and so a credential.
    """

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
        """Whether the MCP server has finished with the request, so that the call cannot still be running."""
        self.refused = refused
        """Whether the request was turned away before it could reach a tool."""


@dataclass(frozen=True)
class Caller:
    """The idempotency key and the JWT claims of one tool call."""

    key: str
    claims: Callable[[], JsonObject]


@dataclass
class McpExchange:
    """The progress of one request to an MCP server, shared by the attempt and the transport."""

    caller: Caller | None = None
    sent: bool = False
    """Whether any of the request has left this process."""
    withdrawn: bool = False
    """Whether the request was cancelled. If it has not been sent yet, it must never be."""
    answer: JsonObject | None = None
    error: ServerError | None = None
    """The connection or HTTP error that this MCP request met, in more detail than the SDK passes on."""

    def mark_sent(self) -> bool:
        """Record that an MCP request is about to be sent. Return False, meaning do not send, if it was cancelled."""
        self.sent |= not self.withdrawn
        return self.sent


current: ContextVar[McpExchange] = ContextVar("exchange")
"""The request that this task is making. The SDK writes each message in the asking task's context."""
