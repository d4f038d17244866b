"""Turns a tool's results and errors into JSON and text for the journal, with credentials hidden."""

import base64
import dataclasses
import json
import re
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from enum import Enum
from typing import Any

import pydantic
import pydantic_core

from pawl.domain.errors import ExpressionError
from pawl.domain.expressions import scope
from pawl.domain.text import shortened
from pawl.domain.tools import Artifact, Outcome
from pawl.domain.values import MAX_DEPTH, Json, JsonObject, NotJson, number_or_text, storable, to_json, to_text
from pawl.tools.attempt import doubtful, failed
from pawl.workspace.credentials import HIDDEN, SIGNED, pattern_for
from pawl.workspace.tools import Tool

MAX_BYTES = 1024 * 1024
TOO_LARGE = "it is larger than 1 MiB"

SHORTEST_HIDDEN = 6
"""The fewest characters of a credential that is hidden in tool results. Hiding `en` of `lang=en` would garble them."""

MAX_CHARS = 500


def succeeded(tool: Tool, value: Any, metadata: JsonObject | None = None) -> Outcome:
    """Make the outcome of a tool call that returned `value`: a success, unless the tool's `refused_when` matches it."""
    try:
        encoded = encode(value)
    except NotJson as error:
        return unusable(tool, str(error))
    if len(encoded) > MAX_BYTES:
        return unusable(tool, TOO_LARGE)
    result = json.loads(encoded)
    if _is_refusal(tool, result):
        secrets = tool.config.hidden_in_errors
        return failed(f"The tool refused the call: {excerpt(to_text(result), secrets)}")
    credentials = hidden_credentials(tool)
    if credentials or metadata or SIGNED.encode() in encoded:
        result, metadata = _hide([result, metadata], pattern_for(credentials))
    return Outcome(status="ok", result=result, metadata=metadata)


def hidden_credentials(tool: Tool) -> list[str]:
    """Return the tool's credentials that must not appear in a result."""
    return [secret for secret in tool.config.hidden_in_results if len(secret) >= SHORTEST_HIDDEN]


def unusable(tool: Tool, reason: str, *, retryable: bool = False) -> Outcome:
    """Make the outcome of a completed call whose result cannot be kept. A read fails, but a write is never retried."""
    if tool.effect == "read":
        return failed(f"The result cannot be used: {reason}.", retryable=retryable)
    if tool.result.refusal:
        return doubtful(tool, f"Only the result says whether the call was refused, and it cannot be used: {reason}.")
    return Outcome(status="ok", result=f"The call succeeded, but its result was not kept: {reason}.")


def describe_file(artifact: Artifact) -> JsonObject:
    """Return the name, type and size that stand for a file in a tool's result."""
    return {"file": artifact.name, "media_type": artifact.media_type, "size": artifact.size}


def encode(value: Any) -> bytes:
    """Serialise a tool's return value as JSON. Raises `NotJson`."""
    try:
        return to_json(storable(_plain(value, MAX_DEPTH))).encode()
    except NotJson:
        raise
    except Exception as error:  # a model's serialisers are the tool's own code
        raise NotJson(f"converting it to JSON raised {type(error).__name__}") from None


def _is_refusal(tool: Tool, result: Json) -> bool:
    """Tell whether the tool's `refused_when` matches a result. An error gives False, as the call may have acted."""
    try:
        return tool.result.refusal is not None and tool.result.refusal.holds(scope({"result": result}))
    except ExpressionError:
        return False


def _hide(value: Json, credentials: re.Pattern[str]) -> Json:
    match value:
        case str():
            return credentials.sub(HIDDEN, value)
        case int():
            return HIDDEN if credentials.fullmatch(str(value)) else value
        case list():
            return [_hide(item, credentials) for item in value]
        case dict():
            return {_hide(key, credentials): _hide(item, credentials) for key, item in value.items()}
    return value


def _plain(value: Any, depth: int) -> Json:
    if depth < 0:
        raise NotJson(f"it is nested more than {MAX_DEPTH} levels deep")
    match value:
        case Enum():
            return _plain(value.value, depth)
        case None | str() | int() | float():
            return value
        case Decimal():  # pydantic would make it a string, which policy cannot compare with a number
            if not value.is_finite():
                return float(value)
            return int(value) if int(value.as_tuple().exponent) >= 0 else number_or_text(format(value, "f"))
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(value).decode()
        case pydantic.BaseModel():
            return _plain(value.model_dump(by_alias=True), depth)
        case Mapping():
            return {_plain(key, depth - 1): _plain(item, depth - 1) for key, item in value.items()}
        case list() | tuple() | Set():
            return [_plain(item, depth - 1) for item in value]
    if dataclasses.is_dataclass(value):
        return _plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, depth)
    try:
        return pydantic_core.to_jsonable_python(value)
    except pydantic_core.PydanticSerializationError:
        raise NotJson(f"a {type(value).__name__} is not a JSON value") from None


def excerpt(text: str, secrets: Iterable[str] = ()) -> str:
    """Shorten a text to one line, hiding the secrets first so that the cut cannot leave half of one."""
    line: str = storable(" ".join(pattern_for(secrets).sub(HIDDEN, text).replace("\0", " ").split()))
    return shortened(line, MAX_CHARS)
