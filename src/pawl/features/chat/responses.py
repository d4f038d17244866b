"""A reply in OpenAI's format, whole or in chunks."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from pawl.domain.events import Status
from pawl.domain.values import JsonObject, to_json
from pawl.features.chat.replies import Reply

DONE = "data: [DONE]\n\n"
KEEP_ALIVE = ": waiting\n\n"


class ChatModel(BaseModel):
    id: str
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
    repeated: bool
    """Whether the same request came before, so that this reply is about the earlier request's run."""
    notes: list[str] = Field([], exclude_if=lambda notes: not notes)
    """What Pawl says beside the answer: what was not done, and how earlier messages stand. Absent if empty."""


class ChatCompletion(BaseModel):
    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    choices: list[ChatChoice]
    usage: ChatUsage
    pawl: ChatRun | None


@dataclass(frozen=True)
class Envelope:
    """Formats one reply, whole or as chunks that share its id, time and model."""

    id: str
    created: int
    model: str
    include_usage: bool

    def whole(self, text: str, reply: Reply | None) -> ChatCompletion:
        choices = [ChatChoice(message=ChatAnswer(content=text))]
        return ChatCompletion(
            id=self.id, created=self.created, model=self.model, choices=choices, usage=_usage(reply), pawl=_run(reply)
        )

    def delta(self, **delta: str) -> str:
        return self._chunk([{"index": 0, "delta": delta, "finish_reason": None}])

    def ending(self, rest: str, reply: Reply | None) -> str:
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


def _usage(reply: Reply | None) -> ChatUsage:
    read, written = (reply.input_tokens, reply.output_tokens) if reply else (0, 0)
    return ChatUsage(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)


def _run(reply: Reply | None) -> ChatRun | None:
    if reply is None:
        return None
    run = reply.run
    return ChatRun(
        run_id=run.id, status=run.status, approvals=run.approvals, repeated=reply.is_repeat, notes=[*reply.notes]
    )
