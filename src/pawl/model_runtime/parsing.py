"""Interprets a model's reply as tool calls or an answer, once it is complete or while it streams."""

import json
import re

from pawl.domain.models import Prompt, ProposedCall, Turn, estimate_tokens
from pawl.domain.values import Json, JsonObject, storable, to_json, to_text
from pawl.model_runtime.client import Completion, RawCall
from pawl.model_runtime.grammar import FINISH
from pawl.model_runtime.markup import (
    UnusableReply,
    as_arguments,
    as_call,
    decode,
    decode_all,
    flatten,
    recover_bare,
    recover_marked,
    retype,
    split_thinking,
    unquote_value,
)

MAX_CALLS = 32
_MAX_RAW_CHARS = 8000
_MAX_NAME_CHARS = 128

_FINISHED = (None, "stop", "tool_calls", "function_call", "tool_use", "end_turn", "eos", "eos_token", "stop_sequence")
"""The `finish_reason` values that mean that the model completed its reply, and was not cut off."""
_EMPTY = "The reply is empty. Call a tool or give your answer, outside your thinking."
_NOT_AN_ACTION = 'Reply with one JSON object: {"tool": NAME, "arguments": {...}} or {"tool": "finish", "answer": ...}.'
_UNCONSTRAINED = "The server did not hold the reply to 'response_format'. Check that it supports JSON Schema there."

_STRING = r'(?:[^"\\]++|\\["\\/bfnrt]|\\u[0-9A-Fa-f]{4})*+'
_FINISHING = re.compile(
    rf'\{{\s*(?:"thought"\s*:\s*"{_STRING}"\s*,\s*)?"tool"\s*:\s*"{FINISH}"\s*,\s*"answer"\s*:\s*"({_STRING})'
)
_MAY_BE_A_CALL = re.compile(r"[\[\s]*+(?:[{`]|[A-Za-z0-9_.-]*+(?:\(|\Z))")
_MARKUP = re.compile(
    r'<tool_call|<function|\[TOOL_CALLS\]|\[THINK\]|<[|｜]|</?think>|^[ \t]*+(?:\[?\{\s*+"(?:name|tool)"|Action:)'
    # What more text could turn into one of those:
    r'|[<\[][A-Za-z_/]{0,10}\Z|^[ \t]*+(?:\[?\{\s*+(?:"[a-z]{0,4})?|A[a-z]{0,5})\Z',
    re.MULTILINE,
)


def parse(completion: Completion, prompt: Prompt, request: JsonObject, *, opens_thinking: bool = False) -> Turn:
    """Parse a model's complete reply into tool calls or an answer. If any part is ambiguous, return an error turn."""
    is_open = opens_thinking and not completion.reasoning
    thinking, content = split_thinking(storable(completion.content), is_open=is_open)
    try:
        _check_whole(completion, request["max_tokens"])
        turn = _checked(_interpret(completion, content, prompt, constrained="response_format" in request), prompt)
    except UnusableReply as problem:
        fault = f"{problem} Nothing in that reply was run."
        turn = Turn(fault=fault, raw=storable(completion.text[:_MAX_RAW_CHARS]), hint=problem.hint)
    input_tokens, output_tokens = tokens_used(completion, request)
    details = {
        "reasoning": storable(completion.reasoning.strip()) or thinking,
        "served_by": storable(completion.served_by),
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
    }
    return turn.model_copy(update=details)


def tokens_used(completion: Completion, request: JsonObject) -> tuple[int, int]:
    """Return the input and output tokens, as the server counted them or else as an estimate."""
    return (
        completion.input_tokens or estimate_tokens(to_json([request["messages"], request.get("tools")])),
        completion.output_tokens or estimate_tokens(completion.reasoning + completion.text),
    )


def _check_whole(completion: Completion, cap: int) -> None:
    # A parser that closes a cut-off call also reports that it finished, so the count is checked too.
    if completion.is_cut_off or (completion.output_tokens or 0) >= cap or completion.oversized:
        hint = f"A reply was cut off. Raise 'max_output_tokens' ({cap}) or the context, or set 'thinking: false'."
        raise UnusableReply("The reply was cut off at the length limit. Write a shorter one.", hint)
    if completion.finish_reason == "content_filter":
        raise UnusableReply("The server's content filter stopped the reply.")
    if completion.finish_reason not in _FINISHED:
        reason = re.sub(r"[^a-z_]", "", completion.finish_reason or "")[:40]
        hint = f"The server ended a reply with the finish reason '{reason}'. Check its log, and the model's sampling."
        raise UnusableReply(f"The server stopped the reply before its end ({reason}). Write it again, briefly.", hint)


def _interpret(completion: Completion, content: str, prompt: Prompt, *, constrained: bool) -> Turn:
    if completion.calls:
        finished = completion.finish_reason is not None
        return Turn(thought=content, calls=tuple(call for raw in completion.calls for call in _read(raw, finished)))
    if not content:
        raise UnusableReply(_EMPTY)
    if not content.startswith(("{", '"')) and (recovered := recover_marked(content)):
        return Turn(calls=tuple(recovered[0]), hint=_UNCONSTRAINED if constrained else recovered[1])
    if constrained:
        return _read_action(content, prompt)
    could_be_answer = {"tool", "arguments", "parameters"} & (prompt.answer_schema or {}).get("properties", {}).keys()
    if not could_be_answer and (recovered := recover_bare(content, [offer.name for offer in prompt.offers])):
        return Turn(calls=tuple(recovered[0]), hint=recovered[1])
    if completion.finish_reason == "tool_calls":
        raise UnusableReply("The reply announced a tool call and holds none.", "Check the server's --tool-call-parser.")
    return Turn(answer=_read_answer(content, prompt.answer_schema))


def _read(raw: RawCall, finished: bool) -> list[ProposedCall]:
    """Parse one raw tool call. It yields several if the server joined their arguments together."""
    if not raw.name.strip():
        raise UnusableReply("A tool call has no name.")
    values = decode_all(storable(raw.arguments))
    if not values and not finished:
        raise UnusableReply("The reply ended before a call's arguments.")
    if len(values) > 1 and not _are_distinct_objects(values):
        raise UnusableReply("A call's arguments must be one JSON object.")
    return [ProposedCall(tool=storable(raw.name.strip()), arguments=as_arguments(value)) for value in values or [None]]


def _are_distinct_objects(values: list[Json]) -> bool:
    """Tell whether JSON values sent as one call's arguments can be separate calls: distinct, non-empty objects."""
    return all(value and isinstance(value, dict) for value in values) and len(set(map(to_json, values))) == len(values)


def _read_action(content: str, prompt: Prompt) -> Turn:
    try:
        actions = flatten(decode_all(content))
        if len(actions) == 1 and isinstance(actions[0], str):  # encoded twice
            actions = flatten([decode(actions[0])])
    except UnusableReply as problem:
        raise UnusableReply(f"{problem} {_NOT_AN_ACTION}", _UNCONSTRAINED) from None
    first = actions[0] if actions and isinstance(actions[0], dict) else {}
    thought = to_text(first.get("thought") or "")
    if first.get("tool") == FINISH and isinstance(first.get("arguments"), dict) and "answer" not in first:
        first = {"tool": FINISH, **first["arguments"]} if first["arguments"].keys() == {"answer"} else first
    if len(actions) == 1 and first.keys() - {"thought", "tool"} == {"answer"} and first.get("tool", FINISH) == FINISH:
        answer, schema = first["answer"], prompt.answer_schema
        if answer is None:
            raise UnusableReply(_EMPTY)
        answer = to_text(answer).strip() if schema is None else unquote_value(answer, schema, schema)
        return Turn(thought=thought, answer=answer)
    calls = tuple(call for action in actions if (call := as_call(action)))
    if not calls or len(calls) < len(actions):
        raise UnusableReply(_NOT_AN_ACTION, _UNCONSTRAINED)
    return Turn(thought=thought, calls=calls)


def _read_answer(content: str, schema: JsonObject | None) -> Json:
    if schema is None:
        return content
    try:
        answer = decode(content)
    except UnusableReply as problem:
        if schema.get("type") == "string" or content in schema.get("enum", ()):
            return content
        raise UnusableReply(f"{problem} Give the answer as JSON alone, matching its schema.") from None
    if schema.get("type") == "string" and not isinstance(answer, str):
        return content
    return unquote_value(answer, schema, schema)


def _checked(turn: Turn, prompt: Prompt) -> Turn:
    if not turn.calls and turn.answer in (None, ""):
        raise UnusableReply(_EMPTY)
    if len(turn.calls) > MAX_CALLS:
        raise UnusableReply(f"The reply makes {len(turn.calls)} calls. Make at most {MAX_CALLS} at a time.")
    if any(len(call.tool) > _MAX_NAME_CHARS for call in turn.calls):
        raise UnusableReply("A tool's name is too long to be one. Give the name alone.")
    parameters = {offer.name: offer.parameters for offer in prompt.offers}
    calls = (ProposedCall(tool=c.tool, arguments=retype(c.arguments, parameters.get(c.tool, {}))) for c in turn.calls)
    return turn.model_copy(update={"calls": tuple(calls)})


def answer_so_far(completion: Completion, request: JsonObject, lead_in: float, *, opens_thinking: bool) -> str:
    """Return the part of a streaming reply that is safe to show as its answer.

    It is no more than `parse` would keep, and nothing that may be markup. Another thread may call
    this while the completion grows.

    With native calling, nothing tells an answer from a remark before a call until the call comes.
    So a text counts only once it is longer than `lead_in`. `opens_thinking` says that the model's
    reasoning may have no opening tag.
    """
    content = _without_half_a_pair(completion.content)
    text = split_thinking(content, is_open=opens_thinking and not completion.reasoning)[1]
    if completion.calls:
        return ""
    if "response_format" in request:
        found = _FINISHING.match(text)
        return _without_half_a_pair(json.loads(f'"{found[1]}"', strict=False)).strip() if found else ""
    is_thinking = opens_thinking and not completion.reasoning and text == content.strip()
    if is_thinking or _MAY_BE_A_CALL.match(text):
        return ""
    if markup := _MARKUP.search(text):
        text = text[: markup.start()].rstrip()
    return "" if request.get("tools") and len(text) <= lead_in else text


def began_in_thought(completion: Completion) -> bool:
    """Tell whether a reply starts with reasoning whose opening tag came from the chat template."""
    has_opening_tag = completion.content.lstrip().startswith(("<think>", "[THINK]"))
    return not has_opening_tag and bool(split_thinking(completion.content)[0])


def _without_half_a_pair(text: str) -> str:
    return str(storable(text[:-1] if "\ud800" <= text[-1:] <= "\udbff" else text))
