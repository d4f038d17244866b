"""JSON values, exact numbers, identifiers and timestamps, in the one form that the journal stores."""

import hashlib
import json
import math
import re
import secrets
import time
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any, TypeAlias

from pydantic import BaseModel, ConfigDict

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

MAX_DEPTH = 64

_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_readable = json.JSONEncoder(ensure_ascii=False).encode
_sorted = json.JSONEncoder(sort_keys=True).encode
_ALWAYS_EXACT_CHARS = 16
_LARGEST_EXACT_FLOAT = 2**53
_MAX_WHOLE_DIGITS = 100
_LONG_DECIMAL = re.compile(r"-?(?=[0-9.]{17,200}$)(?:0|[1-9][0-9]*)\.[0-9]+")
_STRING_OR_NUMBER = re.compile(rb'"(?:[^"\\]|\\.)*+"?|-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?')
_MAY_BE_INEXACT = re.compile(rb"[0-9.]{17}|[0-9][eE][-+]?[0-9]")


class Frozen(BaseModel):
    """The base class of immutable pydantic models."""

    model_config = ConfigDict(frozen=True, defer_build=True, json_schema_serialization_defaults_required=True)


class NotJson(ValueError):
    """A value that JSON, and so the journal, cannot hold."""


def storable(value: Json, depth: int = MAX_DEPTH) -> Json:
    """Return `value` as plain JSON that encodes to UTF-8, or raise `NotJson`.

    Half of a surrogate pair becomes U+FFFD: models and services emit them when they cut text short.
    """
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, float) and not math.isfinite(value):
        raise NotJson(f"{value} is not a JSON number")
    if value is None or isinstance(value, int | float):
        return value
    if depth == 0:
        raise NotJson(f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        return {storable(str(key)): storable(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item, depth - 1) for item in value]
    raise NotJson(f"a {type(value).__name__} is not a JSON value")


def to_json(value: Json) -> str:
    """Write compact JSON, with non-ASCII text left readable."""
    return _compact(value)


def to_text(value: Json) -> str:
    """Return a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else _readable(value)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def new_id(prefix: str) -> str:
    """Generate an unguessable id that sorts by the time of its creation."""
    return f"{prefix}_{time.time_ns() // 1000:013x}{secrets.token_hex(6)}"


def utc_now() -> datetime:
    return datetime.now(UTC)


@lru_cache(maxsize=1024)  # a commit asks for the same few moments again and again
def stamp(moment: datetime) -> str:
    """Format a time as RFC 3339 in UTC at a fixed width, so that text order is time order."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def same_json(one: Json, other: Json) -> bool:
    """Compare two JSON values. Unlike `==`, it tells true from 1."""
    return _sorted(one) == _sorted(other)


class InexactNumber(NotJson):
    """A number cannot be held without rounding it.

    A float stands for the shortest decimal that reads as it, so 59.9 means exactly 59.9. That covers every decimal of
    up to 15 digits. A whole number of any length is an int. Any other number is refused, or kept as text.
    """


def exact_number(text: str) -> int | float:
    """Read a decimal such as `59.90` or `1e3`. Raises `InexactNumber` if that would change its value."""
    number = float(text)
    if len(text) <= _ALWAYS_EXACT_CHARS and 1e-300 < abs(number) < _LARGEST_EXACT_FLOAT:
        return number
    try:
        written = Decimal(text)
    except InvalidOperation:  # its exponent has 19 digits or more
        written = Decimal("NaN")
    is_large = _LARGEST_EXACT_FLOAT <= abs(number) < 10.0**_MAX_WHOLE_DIGITS
    if is_large and written == written.to_integral_value():
        return int(written)
    if math.isfinite(number) and Decimal(repr(number)) == written:
        return number
    raise InexactNumber("a number is out of range or would be rounded. Use at most 15 digits, or give it as text")


def number_or_text(text: str) -> int | float | str:
    """Parse a decimal, such as one in a tool's result, or return it as text if a float would round it."""
    try:
        return exact_number(text)
    except InexactNumber:
        # C libraries print a float with 17 digits, so their 59.899999999999999 is the float 59.9.
        number = float(text)
        return number if abs(number) < 1e9 and f"{number:.17g}" == text.lower() else text


def is_long_decimal(text: str) -> bool:
    """Tell whether a text is a decimal with too many digits for a float."""
    return _LONG_DECIMAL.fullmatch(text) is not None and isinstance(number_or_text(text), str)


def read_json(text: str | bytes) -> Json:
    """Parse JSON from a person or a model. Raises `ValueError`, also for a number that would be rounded."""
    return json.loads(text, parse_float=exact_number)


def read_result_json(text: str | bytes) -> Json:
    """Parse JSON from a service. A number that would be rounded becomes text, with all its digits."""
    return json.loads(text, parse_float=number_or_text)


def survives_parsing(text: str) -> bool:
    """Tell whether a decimal keeps its value when an ordinary JSON parser reads it as a float."""
    try:
        return Decimal(repr(float(text))) == Decimal(text)
    except InvalidOperation:
        return False


def protect_numbers(lines: bytes) -> bytes:
    """Quote the numbers in JSON lines that a float would round, so that another library's parser loses no digits."""

    def rewrite(found: re.Match[bytes]) -> bytes:
        if found[0].startswith(b'"') or found[0].lstrip(b"-").isdigit():
            return found[0]
        return json.dumps(number_or_text(found[0].decode())).encode()

    return _STRING_OR_NUMBER.sub(rewrite, lines) if _MAY_BE_INEXACT.search(lines) else lines


def whole(number: float) -> int:
    """Convert a whole float to the int that it was written as. `int(1e23)` would not be 10**23."""
    return int(Decimal(repr(number)))


def plain_digits(number: int | float) -> str:
    """Write a number without an exponent, as a URL or a form needs it: `0.00001`, not `1e-05`."""
    text = repr(number)
    return format(Decimal(text), "f") if "e" in text else text
