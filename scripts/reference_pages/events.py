"""events.md: every type of event in the journal, with its stream and its fields."""

import json
from collections import defaultdict
from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pawl.audit.events import AdminEvent, NoteWritten
from pawl.domain.events import Event, event_types
from scripts.reference_pages._docstrings import field_docstring
from scripts.reference_pages._markdown import anchor, one_line, table

_INTRODUCTION = """\
# Events

Every entry of the journal is an event. This page lists each type with the fields of its payload. Who caused an event,
and when, is in its envelope: see [Audit format](../audit-format.md).

A field that holds its default is left out of the payload. A field with no default is always there.
"""
_USUAL_MEANINGS = {
    "by": "Who did it.",
    "call": "The id of the tool call.",
    "approval": "The id of the approval.",
    "agent": "The agent's name.",
    "tool": "The tool's name.",
}
"""What a field of an event means if it has no docstring of its own."""
_IN_A_NOTE = "Typed text is stored in a [note](#note-events), and the payload holds the note's name in its place."
_STREAMS = {
    "Run events": "These are in the stream of one run, which is named by the run's id.",
    "Administrative events": "These are in the tenant's stream `admin:TENANT`, which cannot be erased.",
    "Note events": "Text typed with an administrative act is in a stream `note_…` of its own, which can be erased.",
}
_SCALARS = {
    str: "text",
    bytes: "text",
    int: "integer",
    float: "number",
    bool: "boolean",
    datetime: "time",
    NoneType: "null",
}

_Structures = dict[type[BaseModel], None]
"""The nested models that have been mentioned, in order."""


def render() -> str:
    streams: dict[str, dict[str, type[Event]]] = {title: {} for title in _STREAMS}
    for name, event in sorted(event_types().items()):
        streams[_stream(event)][name] = event

    structures: _Structures = {}
    parts = [_INTRODUCTION, "\n".join(f"- [{title}]({anchor(title)})" for title in [*_STREAMS, "Structures"])]
    for title, events in streams.items():
        parts += [f"## {title}", _STREAMS[title], _index(events)]
        for name, event in events.items():
            parts += [f"### `{name}`", *_describe(event, structures)]

    sections: dict[type[BaseModel], list[str]] = {}
    while model := next((model for model in structures if model not in sections), None):
        sections[model] = _describe(model, structures)
    parts += ["## Structures", "These objects occur inside the payloads above."]
    for model in sorted(sections, key=lambda model: model.__name__):
        parts += [f"### {model.__name__}", *sections[model]]
    return "\n\n".join(part.strip() for part in parts if part)


def _stream(event: type[Event]) -> str:
    if issubclass(event, AdminEvent):
        return "Administrative events"
    return "Note events" if event is NoteWritten else "Run events"


def _index(events: dict[str, type[Event]]) -> str:
    links = defaultdict(list)
    for name in events:
        subject, _, verb = name.partition(".")
        links[subject].append(f"[{verb}]({anchor(name)})")
    return table(["Subject", "Types"], ([f"`{subject}.`", ", ".join(each)] for subject, each in links.items()))


def _describe(model: type[BaseModel], structures: _Structures) -> list[str]:
    rows = []
    for name, field in model.model_fields.items():
        default = ""
        if not field.is_required():
            default = f"`{json.dumps(to_jsonable_python(field.get_default(call_default_factory=True)))}`"
        rows.append([f"`{name}`", _type(field.annotation, structures), default, _meaning(model, name)])
    fields = table(["Field", "Type", "Default", "Meaning"], rows) if rows else "The payload has no fields."
    return [one_line(model.__doc__), fields]


def _meaning(model: type[BaseModel], name: str) -> str:
    meaning = field_docstring(model, name)
    if issubclass(model, Event):
        meaning = meaning or _USUAL_MEANINGS.get(name, "")
    if issubclass(model, AdminEvent) and any(path.partition(".")[0] == name for path in model.typed_fields):
        meaning += f" {_IN_A_NOTE}"
    return meaning


def _type(annotation: Any, structures: _Structures) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type(arguments[0], structures)
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin in (Union, UnionType):
        return " or ".join(_type(each, structures) for each in arguments)
    if origin is dict:
        return "object" if arguments[1] is Any else f"object of {_type(arguments[1], structures)}"
    if origin is list or (origin is tuple and arguments[-1] is ...):
        return f"list of {_type(arguments[0], structures)}"
    if origin is tuple:
        return f"({', '.join(_type(each, structures) for each in arguments)})"
    if annotation is Any:
        return "any JSON"
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    assert issubclass(annotation, BaseModel), f"events.md has no word for {annotation}"
    structures[annotation] = None
    return f"[{annotation.__name__}]({anchor(annotation.__name__)})"
