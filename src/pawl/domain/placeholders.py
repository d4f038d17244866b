"""Tokens such as [EMAIL_1], which stand for masked values everywhere inside Pawl.

Text that only looks like a token is escaped with a tilde, as in [~EMAIL_1], and loses it again on its way out.
So within a run every token is one that the gateway made.

A value that comes again in another spelling is [EMAIL_1.2], so that every text can be restored exactly. A model is
shown only the plain token, and so knows that the two are the same. Of a name or an address it sees each spelling.

A model can ask for a part of a name or an address, as in [NAME_1.first]. That is given a token of its own before
it is recorded.
"""

import re
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias

from pawl.domain.name_parts import NameParts, split_address, split_name
from pawl.domain.values import Json

Treatment: TypeAlias = Literal["mask", "block", "pass"]

ALL_KINDS = "all"

_KIND, _NUMBER = r"[A-Z][A-Z0-9_]{0,31}", r"_[0-9]{1,9}(?:\.[0-9]{1,5})?"
PLACEHOLDER = re.compile(rf"\[{_KIND}{_NUMBER}\]")
_PART = r"[a-z_]{1,12}"
PART = re.compile(rf"\[({_KIND}{_NUMBER})\.({_PART})\]")
"""Its groups are the token of the whole value, without brackets, and the part's name."""
_SHAPED = re.compile(rf"\[~*{_KIND}(?:{_NUMBER}(?:\.{_PART})?| blocked)\]")
_STAND_IN = re.compile(rf"\[~*({_KIND})(?:{_NUMBER}(?:\.{_PART})?| blocked)\]")
_OPEN = re.compile(r"\[~*+(?:[A-Z][A-Z0-9_.]{0,48}+(?: ?[a-z_]{0,12})?)?\Z")
_BLOCKED = re.compile(rf"\[{_KIND} blocked\]")


class PlaceholderId(NamedTuple):
    """What a token is made of."""

    kind: str
    number: int
    spelling: int = 1


class Value(NamedTuple):
    """What a token stands for."""

    typed: str | int | float
    normal: str
    unrestricted: bool = False
    """Set for a name or an address that none of the workspace's own patterns, word lists or masked fields covers."""


Values: TypeAlias = Mapping[str, Value]
"""By token."""


def treatment_of(kind: str, masking: Mapping[str, Treatment], unrestricted: Container[str]) -> Treatment:
    """Apply an agent's `masking` to a kind. `all: block` spares the unrestricted kinds, which most tasks hold."""
    default = masking.get(ALL_KINDS, "mask")
    return masking.get(kind) or ("mask" if default == "block" and kind in unrestricted else default)


def format_placeholder(kind: str, number: int, spelling: int = 1) -> str:
    return f"[{kind.upper()}_{number}]" if spelling == 1 else f"[{kind.upper()}_{number}.{spelling}]"


def parse_placeholder(token: str) -> PlaceholderId:
    kind, _, numbers = token[1:-1].rpartition("_")
    return PlaceholderId(kind.lower(), *map(int, numbers.split(".")))


def plain_placeholder(token: str) -> str:
    """The same for every spelling of one value."""
    return f"{token.partition('.')[0]}]" if "." in token else token


def blocked(kind: str) -> str:
    """What is left of a value that was not kept."""
    return f"[{kind.upper()} blocked]"


def texts_in(value: Json) -> list[str]:
    """Keys too."""
    if isinstance(value, str):
        return [value]
    items: Iterable[Json]
    if isinstance(value, dict):
        texts, items = [*value], value.values()
    else:
        texts, items = [], value if isinstance(value, (list, tuple)) else ()
    for item in items:
        if isinstance(item, str):
            texts.append(item)
        elif isinstance(item, (dict, list, tuple)):
            texts += texts_in(item)
    return texts


def placeholders_in(value: Json) -> set[str]:
    return set(PLACEHOLDER.findall("\n".join(texts_in(value))))


def of_kinds(tokens: Iterable[str], kinds: Collection[str]) -> set[str]:
    """Select the placeholders that stand for values of these kinds."""
    return {token for token in tokens if token[1:].rpartition("_")[0].lower() in kinds} if kinds else set()


def unrestricted_values(values: Values, kinds: Collection[str]) -> dict[str, Value]:
    """Select the values that need no `reveal` and no role, given the kinds that the workspace leaves unrestricted."""
    return {token: values[token] for token in of_kinds(values, kinds) if values[token].unrestricted}


def placeholder_lookalikes(value: Json, kinds: Container[str]) -> set[str]:
    """All that a reader would take for a masked value: tokens, their look-alikes, and the marks of blocked values."""
    return {found[0] for text in texts_in(value) for found in _STAND_IN.finditer(text) if found[1].lower() in kinds}


def escape(text: str) -> str:
    """For text from outside."""
    return _SHAPED.sub(lambda found: f"[~{found[0][1:]}", text) if "[" in text else text


def lost_fields(value: Json, values: Values, name: str = "") -> set[str]:
    """The names of the fields in which a value was blocked or has been erased."""
    lost, unread = set(), [(name, value)]
    while unread:
        field, item = unread.pop()
        if isinstance(item, str):
            if "[" in item and (_BLOCKED.search(item) or not values.keys() >= set(PLACEHOLDER.findall(item))):
                lost.add(field)
        elif isinstance(item, dict):
            unread += [(key or field, each) for key, each in item.items()]
            unread += [(field, key) for key in item if "[" in key]
        elif isinstance(item, (list, tuple)):
            unread += [(field, each) for each in item]
    return lost


def adopt_placeholders(text: str, shown: Mapping[str, str]) -> str:
    """For a model's text. A token that it was never shown is its own invention, whether or not it exists."""

    def adopted_part(found: re.Match[str]) -> str:
        whole = shown.get(f"[{found[1]}]")
        return f"{whole[:-1]}.{found[2]}]" if whole else f"[~{found[0][1:]}"

    return PART.sub(adopted_part, PLACEHOLDER.sub(lambda found: shown.get(found[0]) or f"[~{found[0][1:]}", text))


def parts_of(token: str, value: Value) -> dict[str, str]:
    """Give the parts of a value that a model can ask for, by their names."""
    if token.startswith("[ADDRESS_"):
        return split_address(str(value.typed))
    parts = split_name(str(value.typed)) if token.startswith("[NAME_") else None
    return parts._asdict() if parts else {}


def part_of(found: re.Match[str], values: Values) -> str | None:
    """Give the text behind a match of `PART`. A name of one word is its own first and last name."""
    token, part = f"[{found[1]}]", found[2].removesuffix("_name")
    if (value := values.get(token)) is None:
        return None
    is_of_a_name = token.startswith("[NAME_") and part in NameParts._fields
    return parts_of(token, value).get(part, str(value.typed) if is_of_a_name else None)


def without_open_placeholder(text: str) -> str:
    """For a text that will go on: less an end that may turn out to be a token, or to look like one."""
    return _OPEN.sub("", text)


def fill(text: str, replacements: Mapping[str, str]) -> str:
    """For text that stays inside, so that escapes stay too."""
    return PLACEHOLDER.sub(lambda found: replacements.get(found[0], found[0]), text)


def with_values(value: Json, values: Values) -> Json:
    """Put these values in place of their placeholders. Unlike `restore`, it leaves look-alikes escaped."""
    texts = {token: escape(str(each.typed)) for token, each in values.items()}
    return map_texts(value, lambda text: fill(text, texts)) if texts else value


def restore(value: Json, values: Values, *, normal: bool = False) -> Json:
    """For what goes out. A token that is not among `values` stays, and one that stood for a number is one again."""
    if not isinstance(value, (str, dict, list, tuple)) or (isinstance(value, str) and "[" not in value):
        return value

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
    if isinstance(value, (list, tuple)):
        return type(value)([map_texts(item, change) for item in value])
    if not isinstance(value, dict):
        return value
    changed: dict[str, Json] = {}
    for place, (key, item) in enumerate(value.items(), 1):
        name = str(change(key))
        while name in changed:
            name += f" ({place})"
        changed[name] = map_texts(item, change)
    return changed
