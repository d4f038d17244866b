"""Renders a prompt as a chat completion request, in the form that the server accepts.

Rendering is pure and append-only: each message is written without a look at later ones. So each
request of a run extends the previous one unchanged, and the server's prefix cache hits.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from pawl.domain.models import Message, ModelMessage, Prompt, Turn, UserMessage
from pawl.domain.values import JsonObject, digest, storable, to_json, to_text
from pawl.model_runtime.grammar import FINISH, reply_schema
from pawl.workspace.settings import Model

SYSTEM_ROLE = "system role"
REASONING_FIELDS = ("reasoning", "reasoning_content")
"""The message fields that carry reasoning. vLLM and Ollama read the first, llama.cpp the second."""

_MAX_NAME_CHARS = 64
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9_-]")
_OPTIONAL = {
    "cache_salt": "cache_salt",
    "chat_template_kwargs": "chat_template(_kwargs)?",  # vLLM's refusal for Mistral names only chat_template
    "stream_options": "stream_options",
    "top_k": "top_k",
    SYSTEM_ROLE: "system role",
    **{field: field for field in REASONING_FIELDS},
}
"""The optional parts of a request, each with the pattern by which a server's error names it."""
_TEMPLATE_ERROR = re.compile(
    r"template|jinja|single tool.calls?|tool.calls? and content|content (or|and) (tool.calls|thinking)"
    r"|function name|system role",
    re.IGNORECASE,
)

Style: TypeAlias = Literal["native", "json"]

# A model that is shown its malformed reply tends to repeat it, and vLLM refuses a history with broken arguments.
_UNUSABLE = "(An unusable reply was removed.)"
_ACKNOWLEDGEMENT = "Noted."
_NO_THOUGHT = "I know what to do."
_NO_ANSWER = "(No answer.)"


@dataclass(frozen=True, slots=True)
class RequestDialect:
    """The form in which a server and its chat template accept requests."""

    strict: bool = False
    """Whether the server allows only one tool call and no text per message, and only [A-Za-z0-9_-] in tool names."""
    returns_reasoning: bool = False
    """Whether the model's reasoning is sent back to it with its earlier calls."""
    refused: frozenset[str] = frozenset()
    """The request fields that are left out, because the server has refused them."""

    def alternatives(self, status: int, error: str) -> Iterator["RequestDialect"]:
        """Yield the request formats that might avoid this error from the server, the likeliest first."""
        if status not in (400, 422) and not is_template_error(status, error):
            return
        for field, spelling in _OPTIONAL.items():
            # A field that appears only as a key of the echoed request is not the cause.
            if re.search(rf"""\b{spelling}\b(?!\\?["']:)""", error, re.IGNORECASE):
                yield replace(self, refused=self.refused | {field})
        yield replace(self, strict=True)


DEFAULT_DIALECT = RequestDialect()


def is_template_error(status: int, error: str) -> bool:
    """Tell whether a 500 means that the model's chat template rejected the request, as it can with llama.cpp."""
    return status == 500 and _TEMPLATE_ERROR.search(error) is not None


def with_plain_names(prompt: Prompt) -> tuple[Prompt, dict[str, str]]:
    """Rename tools for servers that allow only letters, digits, _ and -. Also return each new name's original."""
    offered = [offer.name for offer in prompt.offers]
    real = {name: name for name in offered if name == _plain(name)}
    for name in offered:
        if name not in real:
            renamed = _plain(name)
            if renamed in real:
                renamed = f"{renamed[: _MAX_NAME_CHARS - 9]}_{digest(name)[:8]}"
            real[renamed] = name
    plain = {name: renamed for renamed, name in real.items()}

    def rename(message: Message) -> Message:
        if not isinstance(message, ModelMessage):
            return message
        names = {call.tool: plain.get(call.tool) or _plain(call.tool) for call in message.turn.calls}
        return replace(message, turn=renamed_calls(message.turn, names))

    offers = tuple(offer.model_copy(update={"name": plain[offer.name]}) for offer in prompt.offers)
    return replace(prompt, offers=offers, messages=tuple(map(rename, prompt.messages))), real


def renamed_calls(turn: Turn, names: Mapping[str, str]) -> Turn:
    if all(names.get(call.tool, call.tool) == call.tool for call in turn.calls):
        return turn
    calls = tuple(call.model_copy(update={"tool": names.get(call.tool, call.tool)}) for call in turn.calls)
    return turn.model_copy(update={"calls": calls})


def _plain(name: str) -> str:
    return _NOT_PLAIN.sub("_", name)[:_MAX_NAME_CHARS]


def render(prompt: Prompt, model: Model, style: Style, dialect: RequestDialect = DEFAULT_DIALECT) -> JsonObject:
    """Build a request's body. `style` says whether tools are called natively or through a JSON reply."""
    request = {**_sampling(model), "messages": _messages(prompt, style, dialect)}
    if prompt.cache_salt and model.cache_salt:
        request["cache_salt"] = prompt.cache_salt
    if style == "json":
        schema = reply_schema(prompt, thinks_aloud=_wants_thought(prompt))
        request["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    elif prompt.offers:
        request["tools"] = [{"type": "function", "function": offer.model_dump()} for offer in prompt.offers]
    return {field: value for field, value in request.items() if field not in dialect.refused}


def _sampling(model: Model) -> JsonObject:
    optional = {"top_p": model.top_p, "seed": model.seed}
    fields = {
        "temperature": model.temperature,
        **{name: value for name, value in optional.items() if value is not None},
        **model.extra_body,
        "model": model.model or "embedded",
        "max_tokens": model.max_output_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if model.thinking is not None:
        given = model.extra_body.get("chat_template_kwargs") or {}
        fields["chat_template_kwargs"] = {**given, "enable_thinking": model.thinking}
    return fields


def _messages(prompt: Prompt, style: Style, dialect: RequestDialect) -> list[JsonObject]:
    protocol = _json_protocol(prompt) if style == "json" else _native_protocol(prompt)
    messages = [
        _message("user" if SYSTEM_ROLE in dialect.refused else "system", "\n\n".join([prompt.instructions, *protocol]))
    ]
    thinks_aloud = _wants_thought(prompt)
    for message in (*prompt.examples, *prompt.messages) if style == "json" else prompt.messages:
        # Many chat templates insist that roles alternate, and merging two messages would rewrite the first.
        if isinstance(message, UserMessage) and messages[-1]["role"] in ("user", "tool"):
            messages.append(_message("assistant", _ACKNOWLEDGEMENT))
        messages.extend(_render_message(message, style, dialect, thinks_aloud))
    return messages


def _render_message(
    message: Message, style: Style, dialect: RequestDialect, thinks_aloud: bool
) -> Iterator[JsonObject]:
    if isinstance(message, UserMessage):
        yield _message("user", message.text)
    elif message.turn.fault is not None:
        yield _message("assistant", _UNUSABLE)
    else:
        yield from _json_turn(message, thinks_aloud) if style == "json" else _native_turn(message, dialect)


def _message(role: str, content: str) -> JsonObject:
    return {"role": role, "content": storable(content)}


def _native_protocol(prompt: Prompt) -> Iterator[str]:
    if prompt.answer_schema is not None:
        yield f"Give your final answer as JSON alone, matching this schema: {to_json(prompt.answer_schema)}"


def _native_turn(message: ModelMessage, dialect: RequestDialect) -> Iterator[JsonObject]:
    turn = message.turn
    if not turn.calls:
        yield _message("assistant", to_text(turn.answer) or _NO_ANSWER)
        return
    calls = [
        {"id": seen.call_id, "type": "function", "function": {"name": call.tool, "arguments": to_text(call.arguments)}}
        for call, seen in zip(turn.calls, message.observations, strict=True)
    ]
    results = [_message("tool", seen.text) | {"tool_call_id": seen.call_id} for seen in message.observations]
    fields = [field for field in REASONING_FIELDS if field not in dialect.refused]
    reasoning = dict.fromkeys(fields, turn.reasoning) if dialect.returns_reasoning and turn.reasoning else {}
    if not dialect.strict:
        yield _message("assistant", turn.thought) | {"tool_calls": calls} | reasoning
        yield from results
        return
    for index, (call, result) in enumerate(zip(calls, results, strict=True)):
        yield _message("assistant", "") | {"tool_calls": [call]} | ({} if index else reasoning)
        yield result


def _json_protocol(prompt: Prompt) -> Iterator[str]:
    opening = '{"thought": WHY, "tool":' if _wants_thought(prompt) else '{"tool":'
    rules = ["Reply with one JSON object and nothing else."]
    if prompt.offers:
        tools = (f"- {each.name}: {each.description} Arguments: {to_json(each.parameters)}" for each in prompt.offers)
        yield "\n".join(["Tools:", *tools])
        rules.append(f'To call a tool: {opening} NAME, "arguments": {{...}}}}. Its result comes next.')
    if prompt.answer_schema is None:
        rules.append(f'To finish: {opening} "{FINISH}", "answer": TEXT}}.')
    else:
        schema = to_json(prompt.answer_schema)
        rules.append(f'To finish: {opening} "{FINISH}", "answer": VALUE}}, where VALUE matches {schema}.')
    if prompt.examples:
        count = sum(isinstance(message, UserMessage) for message in prompt.examples)
        rules.append(f"Worked examples come first, {count} in all. Their facts are made up: never reuse them.")
    yield "\n".join(rules)


def _json_turn(message: ModelMessage, thinks_aloud: bool) -> Iterator[JsonObject]:
    turn = message.turn
    thought = {"thought": turn.thought or _NO_THOUGHT} if thinks_aloud else {}
    if not turn.calls:
        yield _message("assistant", to_text(thought | {"tool": FINISH, "answer": turn.answer}))
    # Several calls, from a model that this one took over from, are shown in the only form that it may write.
    for call, seen in zip(turn.calls, message.observations, strict=True):
        yield _message("assistant", to_text(thought | {"tool": call.tool, "arguments": call.arguments}))
        yield _message("user", f"Result of {call.tool}: {seen.text}")


def _wants_thought(prompt: Prompt) -> bool:
    """Tell whether the model's JSON reply gets a `thought` field: only if examples show one, or it may ramble."""
    return any(isinstance(message, ModelMessage) and message.turn.thought for message in prompt.examples)
