"""The contract with a tool: one attempt goes out, and one outcome comes back."""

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
    """For a sandbox: the latest results of the tools that its file names, masked and selected as for the model."""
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
    """The SHA-256 of the content."""
    unmasked: bool = False
    """Whether the file may show real values where the journal has placeholders."""
    for_requester: bool = False
    """Whether the user who started the run may open the file, although it is unmasked."""
    kinds: tuple[str, ...] = ()
    """`name`, `address` or both, if the file is unmasked only because its tool received such values."""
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
    """Why the tool could not answer. Absent if the cached result was so fresh that the tool was not called."""


class Labels(Frozen):
    """How sensitive and how trusted a run's data was when it wrote a text. Runs that read the text inherit both."""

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
    """The kind and normal form of each value that each actor typed."""
    via: str | None = None
    """The service that acts for the user."""
    approval: str | None = None
    approvers: tuple[str, ...] = ()


class Outcome(Frozen):
    """How one attempt at a tool call ended."""

    status: Literal["ok", "failed", "unknown"]
    """`failed` promises that nothing changed. Only a call with an effect can be `unknown`."""
    result: Json = None
    metadata: JsonObject | None = None
    """What came with the result: HTTP's `status` and `headers`, or the rest of MCP's `content`."""
    error: str | None = None
    retryable: bool = False
    """Whether the error may be temporary. Whether the call is safe to repeat is a separate question."""
    retry_after: float | None = None
    cause: Cause | None = None
    """Why a retryable error happened. A tool gives it where it can tell, and Pawl fills in the rest."""
    is_tool_error: bool = False
    """An MCP tool answered with an error of its own, which does not say whether anything changed."""
    stopped: bool = True
    """False when the attempt was abandoned and its work may still be going on."""
    artifacts: tuple[Artifact, ...] = ()
    copy_of: Copy | None = None
    labels: Labels | None = None
    """The sensitivity and trust of a result that another run wrote."""
