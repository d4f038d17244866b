"""Placeholders such as [EMAIL_1], which stand for masked values everywhere inside Pawl.

Text that only looks like a placeholder is escaped with a tilde, as in [~EMAIL_1], and loses it
again on its way out. So within a run every placeholder is one that the gateway made.

A value that comes again in another spelling is [EMAIL_1.2], so that every text can be restored
exactly. A model is shown only the *plain* placeholder, [EMAIL_1], and so knows that the two are the
same. Of a name or an address it sees each spelling.

A model can ask for a part of a name or an address, as in [NAME_1.first]. That is given a
placeholder of its own before it is recorded.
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
"""Matches a placeholder for part of a value, as in [NAME_1.first]. Its groups are `NAME_1` and `first`."""
_LOOKALIKE = re.compile(rf"\[~*({_KIND})(?:{_NUMBER}(?:\.{_PART})?| blocked)\]")
_OPEN = re.compile(r"\[~*+(?:[A-Z][A-Z0-9_.]{0,48}+(?: ?[a-z_]{0,12})?)?\Z")
_BLOCKED = re.compile(rf"\[{_KIND} blocked\]")


class PlaceholderId(NamedTuple):
    """A parsed placeholder. [EMAIL_1.2] has the kind `email`, the number 1 and the spelling variant 2."""

    kind: str
    number: int
    spelling: int = 1


class Value(NamedTuple):
    """The real value behind a placeholder, as it was typed and in its standard form."""

    typed: str | int | float
    normal: str
    unrestricted: bool = False
    """Whether any tool may get the value unmasked: it is a name or address that no custom masking rule matches."""


Values: TypeAlias = Mapping[str, Value]
"""Real values, keyed by their placeholders."""


def treatment_of(kind: str, masking: Mapping[str, Treatment], unrestricted: Container[str]) -> Treatment:
    """Return whether an agent masks a kind of value, such as `email`, blocks it, or passes it to the model.

    Under the setting `all: block`, the kinds in `unrestricted` are masked instead of blocked.
    """
    default = masking.get(ALL_KINDS, "mask")
    return masking.get(kind) or ("mask" if default == "block" and kind in unrestricted else default)


def format_placeholder(kind: str, number: int, spelling: int = 1) -> str:
    return f"[{kind.upper()}_{number}]" if spelling == 1 else f"[{kind.upper()}_{number}.{spelling}]"


def parse_placeholder(placeholder: str) -> PlaceholderId:
    kind, _, numbers = placeholder[1:-1].rpartition("_")
    return PlaceholderId(kind.lower(), *map(int, numbers.split(".")))


def plain_placeholder(placeholder: str) -> str:
    """Remove the number of the spelling variant from a placeholder: [EMAIL_1.2] gives [EMAIL_1]."""
    return f"{placeholder.partition('.')[0]}]" if "." in placeholder else placeholder


def blocked(kind: str) -> str:
    """Return the mark, such as [CARD blocked], that replaces a value which may not be stored."""
    return f"[{kind.upper()} blocked]"


def texts_in(value: Json) -> list[str]:
    """List every string in a JSON value, including the keys of objects."""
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


def of_kinds(placeholders: Iterable[str], kinds: Collection[str]) -> set[str]:
    """Select the placeholders that stand for values of these kinds."""
    return (
        {placeholder for placeholder in placeholders if placeholder[1:].rpartition("_")[0].lower() in kinds}
        if kinds
        else set()
    )


def unrestricted_values(values: Values, kinds: Collection[str]) -> dict[str, Value]:
    """Select the masked values, such as names, that tools and requesters may get without special permission."""
    return {
        placeholder: values[placeholder] for placeholder in of_kinds(values, kinds) if values[placeholder].unrestricted
    }


def placeholder_lookalikes(value: Json, kinds: Container[str]) -> set[str]:
    """Find everything that looks like a masked value: [EMAIL_1], the escaped [~EMAIL_1] and [CARD blocked]."""
    return {found[0] for text in texts_in(value) for found in _LOOKALIKE.finditer(text) if found[1].lower() in kinds}


def escape(text: str) -> str:
    """Escape anything in outside text that looks like a placeholder, so that [EMAIL_1] becomes [~EMAIL_1]."""
    return _LOOKALIKE.sub(lambda found: f"[~{found[0][1:]}", text) if "[" in text else text


def lost_fields(value: Json, values: Values, name: str = "") -> set[str]:
    """Return the names of the JSON fields with a value that masking cannot restore, as it was blocked or erased."""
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
    """Map the placeholders in a model's reply back to the run's own, using `shown`. Escape any that it made up."""

    def adopted_part(found: re.Match[str]) -> str:
        whole = shown.get(f"[{found[1]}]")
        return f"{whole[:-1]}.{found[2]}]" if whole else f"[~{found[0][1:]}"

    return PART.sub(adopted_part, PLACEHOLDER.sub(lambda found: shown.get(found[0]) or f"[~{found[0][1:]}", text))


def parts_of(placeholder: str, value: Value) -> dict[str, str]:
    """Return the parts of a name or an address that a model can ask for, keyed as in `first` and `city`."""
    if placeholder.startswith("[ADDRESS_"):
        return split_address(str(value.typed))
    parts = split_name(str(value.typed)) if placeholder.startswith("[NAME_") else None
    return parts._asdict() if parts else {}


def part_of(found: re.Match[str], values: Values) -> str | None:
    """Return the real text behind a part's placeholder, such as [NAME_1.first], or None if there is no such part.

    A one-word name is both the first and the last name.
    """
    placeholder, part = f"[{found[1]}]", found[2].removesuffix("_name")
    if (value := values.get(placeholder)) is None:
        return None
    is_of_a_name = placeholder.startswith("[NAME_") and part in NameParts._fields
    return parts_of(placeholder, value).get(part, str(value.typed) if is_of_a_name else None)


def without_open_placeholder(text: str) -> str:
    """Drop the end of a text that is still streaming if it could be the start of a placeholder."""
    return _OPEN.sub("", text)


def fill(text: str, replacements: Mapping[str, str]) -> str:
    """Replace placeholders in a text. Escaped ones, such as [~EMAIL_1], stay escaped, as the text stays in Pawl."""
    return PLACEHOLDER.sub(lambda found: replacements.get(found[0], found[0]), text)


def with_values(value: Json, values: Values) -> Json:
    """Put real values in place of their placeholders. Unlike `restore`, it leaves [~EMAIL_1] and the like escaped."""
    texts = {placeholder: escape(str(each.typed)) for placeholder, each in values.items()}
    return map_texts(value, lambda text: fill(text, texts)) if texts else value


def restore(value: Json, values: Values, *, normal: bool = False) -> Json:
    """Put real values in place of placeholders and remove escapes, for data that leaves Pawl.

    A placeholder that is not among `values` stays, and one that stood for a number becomes a number again.
    """
    if not isinstance(value, (str, dict, list, tuple)) or (isinstance(value, str) and "[" not in value):
        return value

    def within(found: re.Match[str]) -> str:
        if known := values.get(found[0]):
            return known.normal if normal else str(known.typed)
        return found[0].replace("[~", "[", 1)

    def restored(text: str) -> Json:
        return values[text].typed if text in values and not normal else _LOOKALIKE.sub(within, text)

    return map_texts(value, restored)


def map_texts(value: Json, change: Callable[[str], Json]) -> Json:
    """Apply a function to every string in a JSON value, keys included. Keys that collide are numbered."""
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


NAME_AND_ADDRESS = ("name", "address")
"""The kinds of personal data that are masked for models and logs, but that tools and a run's user get by default."""
BUILT_IN_KINDS = ("email", "phone", "resident_id", "card", "iban", "ssn", "secret", *NAME_AND_ADDRESS)
DERIVED = "derived"
"""The placeholder kind, as in [DERIVED_1], of a value that SQL computed from masked values of several kinds."""


class Finding(NamedTuple):
    """One piece of personal data, or one secret, at `text[start:end]` of a text."""

    start: int
    end: int
    kind: str
    """The kind of value in lower case, such as `email`. In upper case it names the placeholder."""
    normal: str
    """The value in a standard form, such as +8613800138000, however it was typed."""
