"""The interface to a tool: the context that a call is given, and the outcome that each attempt returns."""

import hashlib
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Self, TypeAlias

from pydantic import Field

from pawl.domain.classification import Classification
from pawl.domain.outages import Cause
from pawl.domain.values import Frozen, Json, JsonObject

Effect: TypeAlias = Literal["read", "write", "send", "delete"]

MAX_ARTIFACTS = 20
MAX_ARTIFACT_BYTES = 20 * 1024 * 1024
"""The most bytes of all the files that one call produces."""


def member_name(toolset: str, member: str) -> str:
    """Return the full name of one tool in a toolset, such as an MCP server or a browser."""
    return f"{toolset}__{member}"


def names_of(tool: str) -> set[str]:
    """Return the names by which a whitelist, rule or switch can refer to a tool: its own and its toolset's."""
    return {tool, tool.partition("__")[0]}


@dataclass(frozen=True, slots=True)
class ToolContext:
    """The run and the user that a tool call is for. A Python tool gets it by annotating a parameter."""

    run_id: str
    user: str
    tenant: str
    idempotency_key: str
    """A key that is the same for every attempt at one call, across restarts."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set on a timeout or a kill. A thread cannot be interrupted, so long work should check it."""
    roles: tuple[str, ...] = ()
    inputs: Mapping[str, Json] = field(default_factory=dict)
    """For a code sandbox: the latest results of the tools that it is configured to read, as the model may see them."""
    traceparent: str | None = None
    """The W3C trace header to pass to services that the tool calls. None unless spans are exported."""


class ToolError(Exception):
    """Raised by a Python tool to say that it failed *and changed nothing*. The model reads the message.

    Any other exception from a tool with an effect leaves the outcome unknown.
    """

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class Artifact(Frozen):
    """A file that a call produced."""

    name: str
    media_type: str
    size: int
    digest: str
    """The SHA-256 of the file's content."""
    unmasked: bool = False
    """Whether the file may show real values where the journal has placeholders."""
    for_requester: bool = False
    """Whether the user who started the run may open the file, although it is unmasked."""
    kinds: tuple[str, ...] = ()
    """`name`, `address` or both, if those are the only kinds of real value that the file may show."""
    content: bytes = Field(b"", exclude=True, repr=False)
    """The file's bytes, present only on the way from the tool to storage."""

    @classmethod
    def of(cls, name: str, media_type: str, content: bytes, *, unmasked: bool = False) -> Self:
        digest = hashlib.sha256(content).hexdigest()
        return cls(
            name=name, media_type=media_type, size=len(content), digest=digest, unmasked=unmasked, content=content
        )


def artifact_id(call: str, number: int) -> str:
    return f"{call}-{number}"


class Copy(Frozen):
    """Identifies the earlier tool call whose cached result is returned in place of a new one."""

    run: str
    call: str
    time: datetime
    because: str | None = None
    """Why the tool was unavailable, so that a cached result was used. Absent if the cache was simply fresh enough."""


class Labels(Frozen):
    """The data classification of the run that wrote a text, and whether that run had read untrusted content.

    A run that reads the text, such as from memory, inherits both.
    """

    tainted: bool
    classification: Classification
    supplied: Json = None
    """For text recalled from memory: the masked values in it that each actor once typed."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunContext(ToolContext):
    """An internal `ToolContext`, with the extra fields that memory tools and signed JWTs need."""

    actor: str
    agent: str
    call: str
    labels: Labels
    supplied: Mapping[str, Collection[tuple[str, str]]] = field(default_factory=dict)
    """For each user, the sensitive values that they typed in this run, as pairs of kind and normalised value."""
    via: str | None = None
    """The name of the service account that started the run on the user's behalf, if any."""
    approval: str | None = None
    approvers: tuple[str, ...] = ()


class Outcome(Frozen):
    """How one attempt at a tool call ended."""

    status: Literal["ok", "failed", "unknown"]
    """How the attempt ended. `failed` means that nothing changed, `unknown` that a side effect may have happened."""
    result: Json = None
    metadata: JsonObject | None = None
    """What came with the result: HTTP's `status` and `headers`, or the rest of MCP's `content`."""
    error: str | None = None
    retryable: bool = False
    """Whether the error may be temporary. Whether the call is safe to repeat is a separate question."""
    retry_after: float | None = None
    cause: Cause | None = None
    """Why a retryable attempt failed, such as an outage. If the tool does not say, Pawl fills it in."""
    is_tool_error: bool = False
    """Whether an MCP tool itself reported the error, which leaves open whether the call changed anything."""
    stopped: bool = True
    """Whether the attempt's work is known to have ended. False if Pawl stopped waiting and the tool may be running."""
    artifacts: tuple[Artifact, ...] = ()
    copy_of: Copy | None = None
    labels: Labels | None = None
    """For a result that another run wrote: that run's data classification, and whether it read untrusted content."""
