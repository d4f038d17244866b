"""Reads the JSON, tool call markup and reasoning tags in a model's text.

Wrapping is removed, but nothing is repaired or completed. A call is recovered only from text that
holds nothing else: an answer may quote a call from a page that the model read, and that must never
run.
"""

import json
import re
from collections.abc import Collection
from contextlib import suppress

from pawl.domain.models import ProposedCall
from pawl.domain.values import MAX_DEPTH, InexactNumber, Json, JsonObject, NotJson, exact_number, storable
from pawl.model_runtime.grammar import resolve

_MAX_DEPTH = MAX_DEPTH // 2  # the rest is room for the events that will hold the value
_FENCE = re.compile(r"```(?:[A-Za-z_]*[ \t]*\r?\n|json)?(.*)```", re.DOTALL)
_SEPARATOR = re.compile(r"\s*[,;]?\s*")
_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}

PARSER_HINT = (
    "The server left a tool call in the reply's text. Start vLLM with --enable-auto-tool-choice and the "
    "--tool-call-parser for this model{}, or set 'calling: json'."
)

_NAME = r"[\w.-]{1,128}"
_OPENER = r"<tool_calls?>|<function[=_]|\[TOOL_CALLS\]|<\|python_tag\|>|<[|｜]tool[_▁]call|<\|channel\|>commentary to="
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_THINKING = re.compile(r"\s*(?:<think>|\[THINK\])(.*?)(?:</think>|\[/THINK\]|\Z)(.*)", re.DOTALL)
_DATA = re.compile(r'\s*(?:\{|\[\s*[{\["\d]|\[TOOL_CALLS\])')
_CLOSING = "</think>"
_CLOSES_THINKING = re.compile(
    r"</think>(?=[ \t]*(?:\r?\n|\Z)|[{<])"
    r"""|(?<![`'"“‘])</think>(?![\s`'"”’.,;:!?)。，])"""  # joined to the answer
    r"""|(?<![ \t`'"“‘(])</think>"""  # joined to the thinking
)
"""Matches </think> where it ends the reasoning, and not where a sentence mentions the tag."""
_TAG = re.compile(r"\s*(?:</?tool_call>|<\|python_tag\|>|<\|eo[mt]_id\|>|\[TOOL_CALLS\]|;)")
_JSON = re.compile(r"\s*(?=[{\[])")
_NAMED_JSON = re.compile(rf"\s*({_NAME})(?:\[ARGS\])?\s*(?=\{{)")
_CALL_AFTER_TEXT = re.compile(
    r"(?<!<tool_call>\n)"  # marked calls have been dealt with, so that one is a quotation
    rf'^[ \t]*(?:\[?\{{\s*"(?:name|tool)": ?"|Action: ?)({_NAME})(?:",\s*"(?:arguments|parameters)"|\s*Action Input:)',
    re.MULTILINE,
)
_FUNCTION = re.compile(rf"\s*<function=({_NAME})>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(rf"\s*<parameter=({_NAME})>\n?(.*?)\n?</parameter>", re.DOTALL)


class UnusableReply(Exception):
    """A model's reply is malformed or ambiguous. The message tells the model what to fix; `hint` is for operators."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


def unfence(text: str) -> str:
    """Remove a Markdown code fence that surrounds the whole text."""
    text = text.strip()
    return fenced[1].strip() if (fenced := _FENCE.fullmatch(text)) else text


def decode_at(text: str, start: int) -> tuple[Json, int]:
    """Parse the JSON value that begins at `start`, and return it with the position where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
        return storable(value, _MAX_DEPTH), end
    except json.JSONDecodeError as error:
        raise UnusableReply(f"The JSON is malformed or incomplete ({error.msg}: character {error.pos}).") from None
    except InexactNumber as error:
        raise UnusableReply(f"In the JSON, {error}.") from None
    except (NotJson, RecursionError, ValueError):
        raise UnusableReply(f"The JSON holds NaN or a number out of range, or nests over {_MAX_DEPTH} deep.") from None


def decode_all(text: str) -> list[Json]:
    """Parse a text that consists only of consecutive JSON values."""
    text, values, position = unfence(text), [], 0
    while position < len(text):
        value, position = decode_at(text, position)
        values.append(value)
        if gap := _SEPARATOR.match(text, position):
            position = gap.end()
    return values


def decode(text: str) -> Json:
    values = decode_all(text)
    if len(values) != 1:
        raise UnusableReply(f"One JSON value was expected, and there are {len(values)}.")
    return values[0]


def as_arguments(value: Json) -> JsonObject:
    if isinstance(value, str):  # encoded twice
        value = decode(value) if value.strip() else None
    if not isinstance(value, dict | None):
        raise UnusableReply("A call's arguments must be a JSON object.")
    return value or {}


def retype(arguments: JsonObject, parameters: JsonObject) -> JsonObject:
    """Convert string arguments such as "42" to the type that their parameter wants, if not a string."""
    properties = parameters.get("properties", {})
    return {name: unquote_value(value, properties.get(name), parameters) for name, value in arguments.items()}


def unquote_value(value: Json, schema: Json, root: JsonObject) -> Json:
    """Convert a string such as "42" to the value it spells, if the schema wants that and no string."""
    if isinstance(value, str) and "string" not in (types := _types_of(schema, root)):
        with suppress(UnusableReply):
            meant, end = decode_at(text := value.strip(), 0)
            kind = _TYPES.get(type(meant))
            if end == len(text) and (kind in types or (kind == "integer" and "number" in types)):
                return meant
    return value


def _types_of(schema: Json, root: JsonObject, hops: int = 8) -> set[str]:
    """Return the JSON types that a schema allows. A schema that names no type is treated as a string."""
    if isinstance(schema, dict) and hops:
        if declared := schema.get("type"):
            return {declared} if isinstance(declared, str) else set(declared)
        if "$ref" in schema:
            return _types_of(resolve(schema["$ref"], root), root, hops - 1)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return {kind for choice in choices for kind in _types_of(choice, root, hops - 1)}
    return {"string"}


def _unique(pairs: list[tuple[str, Json]]) -> JsonObject:
    members: JsonObject = {}
    for key, value in pairs:
        if (key := storable(key)) in members:
            raise UnusableReply(f"The JSON gives the key {json.dumps(key[:80])} twice.")
        members[key] = value
    return members


# Not strict, because a raw line break in a string is unambiguous.
_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_float=exact_number, strict=False)


def split_thinking(content: str, *, is_open: bool = False) -> tuple[str, str]:
    """Split a reply into its reasoning and the rest. `is_open` says that the reasoning has no opening <think> tag."""
    if found := _THINKING.match(content):
        thinking, rest = found[1], found[2]
    elif (end := _end_of_thinking(content, is_open)) >= 0:
        thinking, rest = content[:end], content[end:]
    else:
        return "", content.strip()
    return thinking.strip(), re.sub(rf"\A(?:\s*{_CLOSING})+", "", rest).strip()


def _end_of_thinking(content: str, is_open: bool) -> int:
    if _CLOSING not in content or _DATA.match(content):
        return -1
    if is_open:
        return content.find(_CLOSING)
    found = _CLOSES_THINKING.search(content)
    return found.start() if found and "<think>" not in content[: found.start()] else -1


def as_call(value: Json) -> ProposedCall | None:
    """Read a JSON value as a tool call, under any of the usual key names, or return None."""
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict):
        return None
    names = [value[key] for key in ("tool", "name") if key in value]
    arguments = [value[key] for key in ("arguments", "parameters") if key in value]
    others = value.keys() - {"tool", "name", "arguments", "parameters", "thought", "type", "id"}
    if others or len(names) != 1 or len(arguments) > 1 or not (names[0] and isinstance(names[0], str)):
        return None
    return ProposedCall(tool=names[0], arguments=as_arguments(arguments[0] if arguments else None))


def flatten(values: list[Json]) -> list[Json]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def recover_marked(content: str) -> tuple[list[ProposedCall], str] | None:
    """Parse tool calls that a server left in a reply's text as markup, such as <tool_call>.

    Return them with advice for the operator, or None if there is no markup. Raise `UnusableReply` if it is mixed with
    other text.
    """
    if re.match(_OPENER, content):
        hint = PARSER_HINT.format(_likely_parser(content))
        try:
            return _read_markup(content), hint
        except UnusableReply as problem:
            raise UnusableReply(str(problem), hint) from None
    if re.match(_OPENER, unfence(content)):
        advice = "The reply is a tool call in a code block. Make the call itself, or say why you quote it."
        raise UnusableReply(advice, PARSER_HINT.format(""))
    prose = _CODE.sub("code", content)
    ends_in_markup = re.search(_OPENER, prose) and (prose.endswith((">", "}", "]")) or _is_left_open(prose))
    if ends_in_markup or re.search(rf"^[ \t]*(?:{_OPENER})", prose, re.MULTILINE):
        advice = "The reply mixes text with a tool call. Make the call alone, or put a quoted call in backticks."
        raise UnusableReply(advice, PARSER_HINT.format(""))
    return None


def recover_bare(content: str, offered: Collection[str]) -> tuple[list[ProposedCall], str] | None:
    """Parse tool calls that a model wrote in its reply's text as plain JSON.

    Return them with advice for the operator, or None for ordinary text. Raise `UnusableReply` if only part of it is a
    call.
    """
    text, hint = unfence(content), PARSER_HINT.format("")
    start = re.match(rf'\[?\s*\{{\s*"(?:name|tool)"\s*:\s*"({_NAME})"\s*,\s*"(?:arguments|parameters)"', text)
    start = start or re.match(rf"\[?({_NAME})\((?:\w+\s*=|\{{|\)\]?\Z)", text)
    try:
        values = flatten(decode_all(text))
        calls = [call for value in values if (call := as_call(value)) and _is_meant(value, call, offered)]
    except UnusableReply:
        values, calls = [], []
    if calls and len(calls) == len(values):
        return calls, hint
    if start and start[1] in offered:
        raise UnusableReply("The reply is a tool call written as text, and it cannot be read.", hint)
    # The model believes that it has made this call, so the reply must not pass for an answer.
    if any(name in offered for name in _CALL_AFTER_TEXT.findall(content)):
        raise UnusableReply(
            "The reply mixes text with a tool call. Make the call alone, or quote it in backticks.", hint
        )
    return None


def _is_meant(value: Json, call: ProposedCall, offered: Collection[str]) -> bool:
    """Tell whether unmarked JSON is meant as a tool call. `{"name": "Ada"}` is only data."""
    if call.tool in offered:
        return bool(value.keys() & {"arguments", "parameters", "function", "tool"})
    return bool(offered) and "arguments" in value


def _is_left_open(prose: str) -> bool:
    return re.search(r"<tool_call>\s*[{<]", prose.rpartition("</tool_call>")[2]) is not None


def _likely_parser(text: str) -> str:
    for pattern, parser in (
        (r"<tool_call>\s*\{", "hermes"),
        (r"<tool_call>\s*<function=", "qwen3_coder"),
        (r"\[TOOL_CALLS\]", "mistral"),
        (r"<\|python_tag\|>", "llama3_json"),
    ):
        if re.match(pattern, text):
            return f" (probably {parser})"
    return ""


def _read_markup(text: str) -> list[ProposedCall]:
    found: list[ProposedCall | None] = []
    position = 0
    while position < len(text) and all(found[-1:]):
        if match := _TAG.match(text, position):
            position = match.end()
        elif match := _FUNCTION.match(text, position):
            found.append(ProposedCall(tool=match[1], arguments=_function_arguments(match[2].strip())))
            position = match.end()
        elif match := _JSON.match(text, position):
            value, position = decode_at(text, match.end())
            found.extend(map(as_call, flatten([value])))
        elif match := _NAMED_JSON.match(text, position):
            value, position = decode_at(text, match.end())
            found.append(ProposedCall(tool=match[1], arguments=value))
        else:
            found.append(None)
    if not found or not all(found):
        raise UnusableReply("The reply's tool call cannot be read. Make the call alone, with no text after it.")
    return [call for call in found if call]


def _function_arguments(body: str) -> dict[str, Json]:
    if body.startswith("{"):
        return as_arguments(decode(body))
    arguments: dict[str, Json] = {}
    position = 0
    while position < len(body):
        match = _PARAMETER.match(body, position)
        if not match or match[1] in arguments or "<parameter=" in match[2]:
            raise UnusableReply("A parameter of the tool call is repeated or left open.")
        arguments[match[1]], position = match[2], match.end()
    return arguments
