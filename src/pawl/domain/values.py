"""JSON values, exact numbers, identifiers and timestamps, in the one form that the journal stores."""

import hashlib
import json
import math
import secrets
import time
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeAlias

from pydantic import BaseModel, ConfigDict

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

MAX_DEPTH = 64

_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_readable = json.JSONEncoder(ensure_ascii=False).encode
_sorted = json.JSONEncoder(sort_keys=True).encode


class Frozen(BaseModel):
    """An immutable, validated value."""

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
