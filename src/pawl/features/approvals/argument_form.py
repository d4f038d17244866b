"""The form in which an approver edits a call's arguments: building it, reading it back and showing the changes."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from typing import Literal

from pawl.console.text import unambiguous
from pawl.domain.errors import InvalidRequest
from pawl.domain.placeholders import PLACEHOLDER
from pawl.domain.values import InexactNumber, Json, JsonObject, read_json, to_json
from pawl.features.approvals.service import ApprovalDetails

_LONG_TEXT = 60
_LONGEST_COMPARED = 1000
"""The most words in an edited argument for which a word-by-word diff is shown.

A diff takes quadratic time, so longer texts are shown side by side.
"""
_WORDS = re.compile(rf"{PLACEHOLDER.pattern}|[A-Za-z0-9]+(?:[.,][0-9]+)*|\s+|.", re.DOTALL)


@dataclass(frozen=True)
class ArgumentField:
    """One input in the form for editing a tool call's arguments before approving it."""

    name: str
    control: Literal["line", "text", "number", "choice", "json"]
    shown: str
    """The argument's current value, as the input's text."""
    required: bool
    description: str
    default: Json
    choices: tuple[Json, ...] = ()

    @property
    def key(self) -> str:
        """The input's HTML name. It is encoded, because an argument could be named `csrf` or hold a line break."""
        return f"argument-{self.name.encode().hex()}"


@dataclass(frozen=True)
class ArgumentChange:
    """A tool call's argument before and after an approver's edit.

    Each side is a list of (text, is changed) pairs, or None where the argument is absent.
    """

    name: str
    before: list[tuple[str, bool]] | None
    after: list[tuple[str, bool]] | None


def fields_of(case: ApprovalDetails) -> list[ArgumentField]:
    arguments = case.approval.arguments
    names = [name for name in {**case.parameters, **arguments} if name not in case.bound]
    return [_field(name, case.parameters.get(name), arguments, name in case.required) for name in names]


def _field(name: str, schema: Json, arguments: JsonObject, required: bool) -> ArgumentField:
    schema = schema if isinstance(schema, dict) else {}
    kind, value, given = schema.get("type"), arguments.get(name), name in arguments
    field = partial(
        ArgumentField,
        name,
        required=required,
        description=str(schema.get("description", "")),
        default=schema.get("default"),
    )
    shown = to_json(value) if given else ""
    if choices := tuple(schema.get("enum") or ((True, False) if kind == "boolean" else ())):
        listed = tuple(value if given and choice == value else choice for choice in choices)  # 3.0 is the choice 3
        return field("choice", shown, choices=listed if value in listed or not given else (value, *listed))
    if kind in ("integer", "number") and not isinstance(value, str):
        return field("number", shown)
    if kind == "string" and (isinstance(value, str) or not given):
        text = value or ""
        return field("text" if len(text) > _LONG_TEXT or not text.isprintable() else "line", text)
    return field("json", json.dumps(value, ensure_ascii=False, indent=2) if given else "")


def edited(case: ApprovalDetails, form: Mapping[str, str]) -> JsonObject:
    """Return the call's arguments with the changes in a submitted form.

    A field that was left alone keeps its exact value, although a browser rewrites the line breaks in it.
    """
    arguments = dict(case.approval.arguments)
    for field in fields_of(case):
        typed = _plain(form.get(field.key, field.shown))
        if typed == _plain(field.shown):
            continue
        is_text = field.control in ("line", "text")
        if not (typed if is_text else typed.strip()) and not (is_text and field.required):
            arguments.pop(field.name, None)
            if field.default is not None:  # the gate would put it in, so the comparison has to show it
                arguments[field.name] = field.default
        else:
            arguments[field.name] = typed if is_text else _parsed(field, typed)
    return arguments


def _plain(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text).replace("\0", "\ufffd")


def _parsed(field: ArgumentField, typed: str) -> Json:
    if field.control == "number" and not re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", typed.strip()):
        # 1,250 is more than a thousand to some people, and little more than one to others.
        message = f"'{field.name}' is not a number. Write it like 1250.5, without separators."
        raise InvalidRequest(message, code="invalid_value")
    return parse_json(field.name, typed)


def parse_json(name: str, typed: str) -> Json:
    try:
        return read_json(typed)
    except InexactNumber as error:
        raise InvalidRequest(f"In '{name}', {error}.", code="invalid_value") from None
    except (ValueError, RecursionError) as error:
        message = f"'{name}' is not JSON: {error}. Text needs double quotes."
        raise InvalidRequest(message, code="invalid_value") from None


def changes(before: JsonObject, after: JsonObject) -> list[ArgumentChange]:
    """Compare two sets of arguments word by word, and return those that differ."""
    found = []
    for name in {**before, **after}:
        if name in before and name in after and to_json(before[name]) == to_json(after[name]):
            continue
        old, new = (_words(each[name]) if name in each else [] for each in (before, after))
        comparable = max(len(old), len(new)) <= _LONGEST_COMPARED
        edits = SequenceMatcher(None, old, new).get_opcodes() if comparable else [("replace", 0, len(old), 0, len(new))]
        found.append(
            ArgumentChange(
                name,
                [("".join(old[i:j]), tag != "equal") for tag, i, j, _, _ in edits] if name in before else None,
                [("".join(new[i:j]), tag != "equal") for tag, _, _, i, j in edits] if name in after else None,
            )
        )
    return found


def _words(value: Json) -> list[str]:
    return _WORDS.findall(unambiguous(value))
