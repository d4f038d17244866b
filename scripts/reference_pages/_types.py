"""Describing the types, bounds and defaults of a workspace file's keys in the words that their authors use."""

import json
from collections.abc import Callable, Iterator
from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from pawl.domain.classification import Classification
from pawl.tools.query.config import Columns
from pawl.workspace import fields
from pawl.workspace.flows import Template, TextTemplate
from pawl.workspace.sections.quotas import PerWindow

_ALIASES = [
    (fields.Duration, "duration"),
    (fields.Name, "name"),
    (fields.Kind, "kind of data"),
    (fields.Url, "URL"),
    (fields.JsonSchema, "JSON Schema"),
    (PerWindow, "rate"),
    (Template, "template"),
    (TextTemplate, "template"),
    (Columns, "columns"),
]
"""Each is recognised by its last piece of metadata, which it shares with no other."""
_SCALARS = {
    str: "text",
    int: "integer",
    float: "number",
    bool: "boolean",
    datetime: "time",
    SecretStr: "secret",
    Any: "any value",
}
_PLURALS = {"kind of data": "kinds of data", "CEL": "CEL expressions", "columns": "columns", "text": "texts"}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most"}
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}

Link = Callable[[type[BaseModel]], str]


def describe_type(annotation: Any, link: Link) -> str:
    """Name a type with its bounds. `link` gives the words for a nested model."""
    annotation, metadata = _unwrap(annotation)
    name = _alias(metadata) or _structure(annotation, link)
    if fields.OnOrOff in metadata:
        name += " or boolean"
    return name + _bounds(metadata, is_duration=name == "duration", is_text=annotation is str)


def describe_default(field: FieldInfo) -> str:
    """Write a default as it would be typed. An empty one is left blank."""
    if field.is_required():
        return "required"
    default = field.default
    if isinstance(default, BaseModel):
        return "`true`" if fields.OnOrOff in field.metadata else ""
    if default in (None, "", (), {}):
        return ""
    if _alias(field.metadata) == "duration":
        return f"`{_duration(default)}`"
    if isinstance(default, tuple):
        is_every_choice = default == get_args(get_args(field.annotation)[0])
        return "all" if is_every_choice else f"`[{', '.join(default)}]`".replace("*", '"*"')
    return f"`{default if isinstance(default, str) else json.dumps(to_jsonable_python(default))}`"


def nested_models(annotation: Any, suffix: str = "") -> Iterator[tuple[type[BaseModel], str]]:
    """Yield each model in a type, with the path that leads to it: `[]` for a list and `.NAME` for a mapping."""
    annotation, _ = _unwrap(annotation)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, suffix
    suffix += {tuple: "[]", dict: ".NAME"}.get(get_origin(annotation), "")
    for argument in get_args(annotation):
        yield from nested_models(argument, suffix)


def _unwrap(annotation: Any) -> tuple[Any, list[Any]]:
    """Separate a type from its metadata, and from the None of an optional key."""
    metadata: list[Any] = []
    while True:
        arguments = [each for each in get_args(annotation) if each is not NoneType]
        if get_origin(annotation) is Annotated:
            for item in arguments[1:]:
                metadata += item.metadata if isinstance(item, FieldInfo) else [item]
        elif not (get_origin(annotation) in (Union, UnionType) and len(arguments) == 1):
            return annotation, metadata
        annotation = arguments[0]


def _alias(metadata: list[Any]) -> str | None:
    for item in metadata:
        if getattr(getattr(item, "func", None), "__qualname__", "").startswith(fields.cel_over.__name__):
            return "CEL"
    return next((name for alias, name in _ALIASES if alias.__metadata__[-1] in metadata), None)


def _structure(annotation: Any, link: Link) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation == Classification:
        return "class"
    if origin is Literal:
        return _either([f"`{value}`" for value in arguments])
    if origin in (Union, UnionType):
        return _either([describe_type(each, link) for each in arguments])
    if origin is tuple:
        return f"list of {_plural(describe_type(arguments[0], link))}"
    if origin is dict:
        return "mapping" if arguments[1] is Any else f"mapping to {_plural(describe_type(arguments[1], link))}"
    return _SCALARS.get(annotation) or link(annotation)


def _either(choices: list[str]) -> str:
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def _plural(name: str) -> str:
    if name.startswith(("`", "[")):
        return name.replace("[section]", "[sections]")
    if name in _PLURALS:
        return _PLURALS[name]
    head, space, rest = name.removeprefix("any ").partition(" ")
    return f"{head}s{space}{rest}"


def _bounds(metadata: list[Any], *, is_duration: bool, is_text: bool) -> str:
    write = _duration if is_duration else "{:,}".format
    found = {key: write(getattr(item, key)) for item in metadata for key in _BOUNDS if hasattr(item, key)}
    if found.keys() == {"ge", "le"}:
        return f" ({found['ge']} to {found['le']})"
    words = [f"{_BOUNDS[key]} {value}" for key, value in found.items()]
    words += [f"up to {item.max_length:,} characters" for item in metadata if is_text and hasattr(item, "max_length")]
    return f" ({', '.join(words)})" if words else ""


def _duration(seconds: float) -> str:
    exact = (f"{int(seconds // size)}{unit}" for unit, size in _UNITS.items() if seconds and seconds % size == 0)
    return next(exact, f"{seconds:g}s")
