"""OpenAI's Chat Completions format: requests, replies, chunks and errors.

Request fields that only tune a model are ignored. Those that would change the kind of reply are refused.
"""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from pawl.api.dependencies import Bounded
from pawl.domain.errors import InvalidRequest
from pawl.domain.values import to_text
from pawl.features.chat.config import Chat as ChatSection
from pawl.features.chat.front_ends import split_attachments, without_additions
from pawl.features.chat.messages import Chat, Message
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
    """The last one from the user is the task. Of the others, those that Pawl does not recognise are untrusted."""
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    user: Any = None
    """Whom to act for, if the key may act for others and there is no Pawl-User header."""
    n: int | None = None
    tools: list[Any] | None = None
    functions: list[Any] | None = None
    tool_choice: Any = None
    function_call: Any = None
    response_format: ResponseFormat | None = None
    logprobs: bool | None = None
    modalities: list[str] | None = None

    def as_chat(self, chat_id: str = "") -> Chat:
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
        return Chat(self.model, [*earlier, *attachments], task, self.seat, inputs.text("chat id", chat_id, 255))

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
