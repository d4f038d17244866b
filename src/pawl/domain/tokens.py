"""Tokens such as [EMAIL_1], which stand for masked values everywhere inside Pawl.

Text that only looks like a token is escaped with a tilde, as in [~EMAIL_1], and loses it again on its way out.
So within a run every token is one that the gateway made.
"""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

from pawl.domain.values import Json

Treatment: TypeAlias = Literal["mask", "block", "pass"]

ALL_KINDS = "all"

TOKEN = re.compile(r"\[[A-Z][A-Z0-9_]{0,31}_[0-9]{1,9}\]")
_SHAPED = re.compile(r"\[~*[A-Z][A-Z0-9_]{0,31}_[0-9]{1,9}\]")
_STAND_IN = re.compile(r"\[~*([A-Z][A-Z0-9_]{0,31})(?:_[0-9]{1,9}| blocked)\]")


class Value(NamedTuple):
    """What a token stands for."""

    typed: str | int | float
    """As the run first met it."""
    normal: str


Values: TypeAlias = Mapping[str, Value]
"""By token."""


def token_for(kind: str, number: int) -> str:
    return f"[{kind.upper()}_{number}]"


def parse_token(token: str) -> tuple[str, int]:
    kind, _, number = token[1:-1].rpartition("_")
    return kind.lower(), int(number)


def blocked(kind: str) -> str:
    """What is left of a value that was not kept."""
    return f"[{kind.upper()} blocked]"


def texts_in(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from value
        for item in value.values():
            yield from texts_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item)


def tokens_in(value: Json) -> set[str]:
    return {token for text in texts_in(value) for token in TOKEN.findall(text)}


def stand_ins(value: Json, kinds: Container[str]) -> set[str]:
    """All that a reader would take for a masked value: tokens, their look-alikes, and the marks of blocked values."""
    return {found[0] for text in texts_in(value) for found in _STAND_IN.finditer(text) if found[1].lower() in kinds}


def escape(text: str) -> str:
    """For text from outside."""
    return _SHAPED.sub(lambda found: f"[~{found[0][1:]}", text)


def disown(text: str, shown: Container[str]) -> str:
    """For a model's text. A token that it was never shown is its own invention, whether or not it exists."""
    return TOKEN.sub(lambda found: found[0] if found[0] in shown else f"[~{found[0][1:]}", text)


def fill(text: str, values: Values) -> str:
    """For text that stays inside, so that escapes stay too."""
    return TOKEN.sub(lambda found: str(values[found[0]].typed) if found[0] in values else found[0], text)


def restore(value: Json, values: Values, *, normal: bool = False) -> Json:
    """For what goes out. A token that is not among `values` stays, and one that stood for a number is one again."""

    def within(found: re.Match[str]) -> str:
        if known := values.get(found[0]):
            return known.normal if normal else str(known.typed)
        return found[0].replace("[~", "[", 1)

    def restored(text: str) -> Json:
        return values[text].typed if text in values and not normal else _SHAPED.sub(within, text)

    return map_texts(value, restored)


def map_texts(value: Json, change: Callable[[str], Json]) -> Json:
    """Keys too. Two that become the same are kept apart, or one entry would be lost."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list | tuple):
        return type(value)(map_texts(item, change) for item in value)
    if not isinstance(value, dict):
        return value
    changed: dict[str, Json] = {}
    for place, (key, item) in enumerate(value.items(), 1):
        name = str(change(key))
        while name in changed:
            name += f" ({place})"
        changed[name] = map_texts(item, change)
    return changed
