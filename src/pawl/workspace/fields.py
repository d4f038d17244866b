"""The building blocks of every definition: names, durations, schemas and expressions."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, WithJsonSchema

from pawl.domain.classification import Classification
from pawl.domain.errors import PawlError, suggest
from pawl.domain.expressions import Expression
from pawl.domain.schemas import KEYWORDS, Schema, SchemaError, unknown_keywords
from pawl.domain.values import JsonObject

KeyPath = tuple[str | int, ...]

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*"
_MAX_SECONDS = 100 * 365 * 86400
_PROPERTIES_ADVICE = "If it is a field, put it under 'properties'. If it is a note, start it with 'x-'."
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


class Definition(BaseModel):
    """The base of every model that is read from a workspace file. It is immutable, and unknown keys are errors."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        serialize_by_alias=True,
    )


class FieldError(ValueError):
    """A validation error about a nested key. `path` leads to that key, so that the right line is reported."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


@dataclass(frozen=True)
class BrokenSection:
    """A marker for a part of pawl.yaml that could not be read."""

    error: Callable[[], PawlError]
    """A function that makes the error to raise when code reads the unreadable part of pawl.yaml."""


class Section(Definition):
    """A mapping in pawl.yaml that stays usable when some of its keys could not be read.

    Reading such a key raises `WorkspaceError`, so that a default is never used in place of a broken value.
    """

    _broken: dict[str, BrokenSection] = PrivateAttr(default_factory=dict)

    def mark_broken(self, path: KeyPath, broken: BrokenSection) -> None:
        """Record that the setting at `path` is invalid, so that reading it raises an error and gives no default.

        The whole key that holds it in the innermost `Section` is removed.
        """
        key = str(path[0])
        self._broken[key] = broken
        value = self.__dict__.get(key)
        for depth in range(1, len(path)):
            if isinstance(value, Section):
                value.mark_broken(path[depth:], broken)
                return
            value = _item(value, path[depth])
        self.__dict__.pop(key, None)

    if not TYPE_CHECKING:  # a type checker would accept any attribute

        def __getattr__(self, name: str) -> object:
            if name in type(self).model_fields:
                raise self._broken[name].error()
            return super().__getattr__(name)


def _item(value: Any, key: str | int) -> Any:
    if isinstance(value, tuple) and isinstance(key, int):
        return value[key]
    return value.get(key) if isinstance(value, dict) else getattr(value, str(key), None)


def parse_duration(value: Any) -> float:
    """Return the seconds in a duration such as `90`, `1.5s` or `1h 30m`. Raises `ValueError`."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        text += "s"
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f"'{value}' is not a duration. Write it like 500ms, 10s, 5m, 4h or 30d.")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_DURATION_PART, text))
    if not 0 < seconds <= _MAX_SECONDS:
        raise ValueError(f"'{value}' is out of range. Give a duration above zero and under 100 years.")
    return seconds


def _check_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError(f"'{name}' cannot be a name. Use up to 64 letters, digits, '_', '-' and '.'.")
    return name


def _check_kind(kind: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", kind):
        raise ValueError(f"'{kind}' cannot be a kind of data. Use up to 32 letters, digits and '_', like staff_id.")
    return kind


def _check_schema(document: JsonObject) -> JsonObject:
    try:
        Schema(document)
    except SchemaError as error:
        remedy = "See json-schema.org for the keywords."
        if "type" in error.path[-1:]:
            remedy = "The types are string, number, integer, boolean, array, object and null."
        raise FieldError(f"not a valid JSON Schema: {error}. {remedy}", *error.path) from None
    for path in unknown_keywords(document):
        advice = suggest(str(path[-1]), KEYWORDS) if get_close_matches(str(path[-1]), KEYWORDS) else _PROPERTIES_ADVICE
        raise FieldError(f"not a JSON Schema keyword, so it would check nothing. {advice}", *path)
    return document


def _check_url(url: str) -> str:
    if not re.match(r"https?://[^/\s?#]+([/?]|$)", url, re.IGNORECASE):
        raise ValueError("this is not a web address. Write it like http://127.0.0.1:8000/path.")
    return url


def cel_over(*variables: str, functions: tuple[str, ...] = ()) -> AfterValidator:
    """Return a validator which checks that a string is CEL that uses only these variables and functions."""
    return AfterValidator(lambda source: Expression(source, variables, functions).source)


Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Upper = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)
Literally = BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)
OnOrOff = BeforeValidator(lambda value: ({} if value else None) if isinstance(value, bool) else value)
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)

Name = Annotated[str, AfterValidator(_check_name)]
Names = Annotated[tuple[Name, ...], OneOrMany]
Strings = Annotated[tuple[str, ...], OneOrMany]
Kind = Annotated[str, Lower, AfterValidator(_check_kind)]
Class = Annotated[Classification, Lower]
Url = Annotated[str, AfterValidator(_check_url)]
JsonSchema = Annotated[JsonObject, AfterValidator(_check_schema)]
Count = Annotated[int, Field(ge=1)]
Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    WithJsonSchema({"type": ["string", "number"], "examples": ["10s", "5m", "4h"]}),
]


def is_url(place: str) -> bool:
    """Tell whether a location is a web address, and not a file's path."""
    return bool(re.match(r"https?://", place, re.IGNORECASE))


def snake_case(text: str) -> str:
    """Turn a name such as `createHTTPOrder` or `Order-Id` into lower-case words joined by underscores."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", text)
    return "_".join(re.findall(r"[a-z0-9]+", words.lower()))
