"""OpenAI's Chat Completions format: requests, replies, chunks and errors.

Request fields that only tune a model are ignored. Those that would change the kind of reply are refused.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any, Literal

from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from pawl.api.dependencies import Bounded
from pawl.api.problems import MEDIA_TYPE, Problem, sanitize
from pawl.domain.errors import InvalidRequest, PawlError
from pawl.domain.events import Status
from pawl.domain.values import JsonObject, to_json, to_text
from pawl.features.chat.config import ChatConfig as ChatSection
from pawl.features.chat.front_ends import split_attachments, without_additions
from pawl.features.chat.messages import ChatInput, Message
from pawl.features.chat.replies import ChatReply
from pawl.gateway import inputs
from pawl.workspace.agents import Agent

MAX_MESSAGES = 5000

_OWN_TOOLS = "An agent calls only its own tools, never the client's"


class _Lenient(Bounded):
    """A request body that ignores unknown fields, since clients send whatever some provider takes."""

    model_config = ConfigDict(extra="ignore", use_attribute_docstrings=True)


class ChatPart(_Lenient):
    type: str
    text: str | None = None
    refusal: str | None = None

    @property
    def is_text(self) -> bool:
        return self.type in ("text", "input_text", "output_text", "refusal")


class ChatMessage(_Lenient):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ChatPart] | None = None

    @property
    def parts(self) -> list[ChatPart]:
        return self.content if isinstance(self.content, list) else [ChatPart(type="text", text=self.content)]

    def read(self) -> Message:
        texts = (part.text or part.refusal if part.is_text else "[Left out: not text.]" for part in self.parts)
        role = "system" if self.role == "developer" else "tool" if self.role == "function" else self.role
        return Message(role, inputs.cleaned("\n".join(filter(None, texts))).strip())


class StreamOptions(_Lenient):
    include_usage: bool | None = None


class ResponseFormat(_Lenient):
    type: str = "text"


class ChatRequest(_Lenient):
    model: str
    """The name of an agent."""
    messages: Annotated[list[ChatMessage], Field(min_length=1, max_length=MAX_MESSAGES)]
    """The chat so far. The user's last message is the task. Others that Pawl does not recognise are untrusted."""
    stream: bool | None = None
    """Whether to send the reply as server-sent events."""
    stream_options: StreamOptions | None = None
    user: Any = None
    """The end user for whom the run is started, if the API key may act for others and there is no Pawl-User header."""
    n: int | None = None
    """How many alternative replies to generate. Only 1 is accepted."""
    tools: list[Any] | None = None
    """The client's own tools, which an agent never calls. Refused if `chat.client_tools` is `refuse`."""
    functions: list[Any] | None = None
    """OpenAI's older name for `tools`: the client's own functions, which an agent never calls."""
    tool_choice: Any = None
    """Only `auto` and `none` are accepted, since an agent cannot be forced to call one of the client's tools."""
    function_call: Any = None
    """OpenAI's older name for `tool_choice`. Only `auto` and `none` are accepted."""
    response_format: ResponseFormat | None = None
    """A type other than `text` is accepted only if the agent has an `answer.schema`."""
    logprobs: bool | None = None
    """Whether to return token log probabilities. Agents have none, so a request that sets this is refused."""
    modalities: list[str] | None = None
    """The kinds of output that the client wants. Only `text` is accepted."""

    def as_chat(self, chat_id: str = "") -> ChatInput:
        last = next((each for each in reversed(self.messages) if each.role not in ("system", "developer")), None)
        if last and last.role in ("tool", "function"):
            raise InvalidRequest(
                f"{_OWN_TOOLS}, so it has asked for no tool's result. End with the user's message.",
                code="no_user_message",
            )
        if last is None or last.role != "user":
            raise InvalidRequest(
                "The last message must be the user's, because it is the agent's task. Add one.", code="no_user_message"
            )
        if other := next((part.type for part in last.parts if not part.is_text), None):
            raise _unsupported(f"Agents take only text, and the last message has {other[:40]!r}. Send it as text.")
        attachments, task = split_attachments(last.read().text)
        earlier = without_additions([message.read() for message in self.messages if message is not last])
        return ChatInput(self.model, [*earlier, *attachments], task, self.seat, inputs.text("chat id", chat_id, 255))

    @property
    def seat(self) -> str:
        return inputs.cleaned(to_text(self.user or ""))

    @property
    def offers_tools(self) -> bool:
        return bool(self.tools or self.functions) and (self.tool_choice or self.function_call) != "none"

    def require_possible(self, agent: Agent, settings: ChatSection) -> None:
        """Raise if the request asks for something that an agent cannot give, such as calls to the client's tools."""
        choice = self.tool_choice or self.function_call or "auto"
        if choice not in ("auto", "none"):
            raise _unsupported(f"{_OWN_TOOLS}, so 'tool_choice' cannot be met. Leave it out.")
        if self.offers_tools and settings.client_tools == "refuse":
            raise _unsupported(f"{_OWN_TOOLS}. Leave 'tools' out, or have the operator remove chat.client_tools.")
        if self.n not in (None, 1):
            raise _unsupported("Each choice would be a run with effects of its own, so 'n' must be 1.")
        if self.logprobs or set(self.modalities or ()) - {"text"}:
            raise _unsupported("An agent's reply is only text. Leave out 'logprobs' and 'modalities'.")
        if self.response_format and self.response_format.type != "text" and agent.answer.json_schema is None:
            remedy = "Leave out 'response_format', or give the agent an answer.schema."
            raise _unsupported(f"'{agent.name}' answers in text, and a client cannot change that. {remedy}")


def _unsupported(message: str) -> InvalidRequest:
    return InvalidRequest(message, code="unsupported_parameter")


DONE = "data: [DONE]\n\n"
KEEP_ALIVE = ": waiting\n\n"


class ChatModel(BaseModel):
    id: str
    """The agent's name."""
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "pawl"
    description: str


class ChatModels(BaseModel):
    object: Literal["list"] = "list"
    data: list[ChatModel]


class ChatUsage(BaseModel):
    """The tokens that the run and its children have used so far."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0


class ChatAnswer(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str


class ChatChoice(BaseModel):
    index: int = 0
    message: ChatAnswer
    finish_reason: Literal["stop"] = "stop"


class ChatRun(BaseModel):
    """The state of the run behind a reply, by which a program can tell an answer from a notice that the run waits."""

    run_id: str
    status: Status
    approvals: list[str]
    """The ids of the pending approvals."""
    repeated: bool
    """Whether the same request came before, so that this reply is about the earlier request's run."""
    notes: list[str] = Field([], exclude_if=lambda notes: not notes)
    """Pawl's own remarks: the calls that were not made, and the status of earlier messages. Absent if empty."""


class ChatCompletion(BaseModel):
    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    choices: list[ChatChoice]
    usage: ChatUsage
    pawl: ChatRun | None
    """The run behind the reply. Null if no run was started."""


@dataclass(frozen=True)
class ReplyFormatter:
    """Formats one reply, whole or as chunks that share its id, time and model."""

    id: str
    created: int
    model: str
    include_usage: bool

    def whole(self, text: str, reply: ChatReply | None) -> ChatCompletion:
        choices = [ChatChoice(message=ChatAnswer(content=text))]
        return ChatCompletion(
            id=self.id, created=self.created, model=self.model, choices=choices, usage=_usage(reply), pawl=_run(reply)
        )

    def delta(self, **delta: str) -> str:
        return self._chunk([{"index": 0, "delta": delta, "finish_reason": None}])

    def ending(self, rest: str, reply: ChatReply | None) -> str:
        run = about.model_dump() if (about := _run(reply)) else None
        return "".join(
            [
                self.delta(content=rest) if rest else "",
                self._chunk([{"index": 0, "delta": {}, "finish_reason": "stop"}], pawl=run),
                self._chunk([], usage=_usage(reply).model_dump()) if self.include_usage else "",
                DONE,
            ]
        )

    def _chunk(self, choices: list[JsonObject], **more: JsonObject | None) -> str:
        head = {"id": self.id, "object": "chat.completion.chunk", "created": self.created, "model": self.model}
        return frame(head | {"choices": choices} | more)


def frame(data: JsonObject) -> str:
    """Format a server-sent event. Characters at which some clients split lines are escaped."""
    escapes = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    return f"data: {to_json(data).translate(escapes)}\n\n"


def _usage(reply: ChatReply | None) -> ChatUsage:
    read, written = (reply.input_tokens, reply.output_tokens) if reply else (0, 0)
    return ChatUsage(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)


def _run(reply: ChatReply | None) -> ChatRun | None:
    if reply is None:
        return None
    run = reply.run
    return ChatRun(
        run_id=run.id, status=run.status, approvals=run.approvals, repeated=reply.is_repeat, notes=[*reply.notes]
    )


_CHAT_PATH = re.compile(r"/v1/(?:chat|models)(?:/|$)")
_TYPES = {401: "authentication_error", 403: "permission_error", 424: "run_error", 429: "rate_limit_error"}


def reformat(path: str, problem: Problem, headers: Mapping[str, str]) -> JSONResponse | None:
    """Convert an error response to OpenAI's format (an `error` member, 400 for 422). None unless on a chat route."""
    if not _CHAT_PATH.match(path):
        return None
    status = 400 if problem.status == 422 else problem.status
    document = problem.model_dump() | {
        "title": HTTPStatus(status).phrase,
        "status": status,
        "error": _openai_error(status, problem.detail, problem.code),
    }
    if status == 409:
        headers = {**headers, "X-Should-Retry": "false"}
    return JSONResponse(document, status, headers, MEDIA_TYPE)


def as_openai_error(error: PawlError) -> JsonObject:
    """Format an error as OpenAI does, for a stream whose status has already been sent."""
    return _openai_error(error.status, sanitize(str(error)), error.code)


def _openai_error(status: int, message: str, code: str) -> JsonObject:
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"message": message, "type": kind, "param": None, "code": code}
