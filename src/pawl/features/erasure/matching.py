"""Deciding whether stored content is about a person, and whether erasing its masked values is enough. It has no I/O."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from pawl.domain.placeholders import PLACEHOLDER, Values, of_kinds, parts_of, plain_placeholder, restore
from pawl.domain.values import Json
from pawl.features.erasure.spellings import LONGEST_SPELLING, KeywordFilter, KnownValue, normalize
from pawl.gateway.masking.detection.vocabulary import GIVEN_NAMES, is_ordinary
from pawl.gateway.masking.known_values import refers_to_person

_FREE_FORM = {"arguments", "result", "output", "content", "facts", "trusted", "metadata", "answer", "query"}
"""The event fields that hold arbitrary JSON from users, models or tools, whose keys and numbers are searched too."""
_FROM_THE_WORKSPACE = {"agent", "model", "today"}
_WHO_ACTED = {"by", "user", "users", "covering", "attributes", "found", "supplier", "absent", "deputy"}
_ID_OR_DIGEST = re.compile(r"[0-9a-f]{64}|[a-z]{2,8}_[0-9a-f]{25}[.\d]*")
_SHORT_FIELD_NAME = re.compile("[a-z]{1,5}")
_ROW_END = re.compile(r"[\n\0\[\]{}()]|</tr>")
_CELL_END = re.compile(r"""[;\t|]|,(?! \w)|["'],|</?t[dh]\b[^<>]{0,200}>""")
_KEY_AND_VALUE = re.compile(
    r"""(?<!\w)(\w[\w -]{0,30}+)["'*]{0,2} ?[:=>]\*{0,2} *+["']?+([^"\n\0,;&<{}\[\]]{0,100}+)|[{}\0]|\n\r?\n"""
)
"""Matches a key and its value written in JSON, XML, a form or a query string, or a delimiter that ends a record."""
_WORD_BEFORE, _WORD_AFTER = re.compile(r"\b([A-Z]\w+) \Z"), re.compile(r" ([A-Z][a-zäöü]+)\b")
_WORD_AFTER_A_COMMA = re.compile(r", ?([A-Z]\w+)")
_REMOVED = "[erased]"
_WINDOW = 8000
"""The size of the chunks in which a long text is prefiltered by keyword, as the patterns are much slower."""


class PersonMatch(NamedTuple):
    """What a piece of masked content holds of a person's data."""

    inputs: set[int]
    """Which of the person's values the content has, by their position in the erasure request."""
    placeholders: set[str]
    """The placeholders that stand for the person's values, in all their spellings."""
    is_in_the_clear: bool
    """Whether some of the data is unmasked, so that destroying the masked values would not be enough."""


class Person:
    """The known values of the person who is being erased, and the ways to find them in content."""

    def __init__(self, values: Sequence[str]) -> None:
        self.values = [KnownValue(value) for value in values]
        self.filter = KeywordFilter(self.values)

    def inputs_in(self, content: Json) -> set[int]:
        """Return the indexes in `values` of the person's names, addresses and numbers found in a text or JSON value."""
        found: set[int] = set()
        for record in _records(content):
            if not (candidates := self.filter.candidates("\0".join(record)) - found):
                continue
            fields = list(map(normalize, record))
            text = "\0".join(fields)
            for start in range(0, len(text), _WINDOW):
                likely = self.filter.candidates(text[start : start + _WINDOW + LONGEST_SPELLING]) - found
                found.update(index for index in likely if _occurs(self.values[index], text, start))
            for cells in chain([fields], *map(_records_in_text, fields)):
                if candidates <= found:
                    break
                likely = self.filter.candidates("\0".join(cells)) - found
                found.update(index for index in likely if self.values[index].is_split_over(cells))
        return found

    def shortened_in(self, texts: Iterable[Json]) -> set[int]:
        """Return the indexes in `values` of the names of which one of these texts is a part, such as "Schmidt"."""
        plain = [normalize(text) for text in texts if isinstance(text, str)]
        return {
            index
            for index, value in enumerate(self.values)
            if any(value.is_part(text) and any(value.parts_in(text)) for text in plain)
        }

    def has_trace_in(self, text: str) -> bool:
        """Tell whether a text contains any of the person's names, addresses or numbers, or even one word of a name."""
        plain = normalize(text)
        return any(value.occurs_in(plain) or any(value.parts_in(plain)) for value in self.values)

    def examine(self, content: Json, values: Values, nearby: Collection[int] = ()) -> PersonMatch:
        """Report which of the person's values occur in masked content, behind which placeholders, and whether unmasked.

        Where a full name occurs, its single words count too: "Ms Schmidt" is then Anna Schmidt. `nearby` are the
        indexes of the person's values known to occur in related content, such as earlier in the conversation.
        """
        whole = {placeholder: self.inputs_in([str(value.typed), value.normal]) for placeholder, value in values.items()}
        for placeholder in of_kinds(values, ["name"]):  # within a masked name, even "Price" is a name
            name = normalize(str(values[placeholder].typed))
            whole[placeholder].update(
                at for at, value in enumerate(self.values) if value.only_word and value.occurs_in(name)
            )
        inputs = self.inputs_in(restore(content, values)).union(*whole.values())
        if not (named := inputs.union(nearby)):
            return PersonMatch(set(), set(), False)
        chosen = set()
        # A model may have asked for a part that the admin did not give, such as a middle name or the postcode.
        split_off = {part for each in values if whole[each] for part in parts_of(each, values[each]).values()}
        for placeholder, value in values.items():
            plain = normalize(str(value.typed))
            parts = {index for index in named if self.values[index].is_part(plain)}
            if parts or whole[placeholder] or value.typed in split_off:
                chosen.add(plain_placeholder(placeholder))
                inputs |= parts
        kept = {each: value for each, value in values.items() if plain_placeholder(each) not in chosen}
        clear_text = normalize(
            PLACEHOLDER.sub("[]", "\0".join(text for record in _records(content) for text in record))
        )
        clear_parts = {index for index in named if _is_mentioned(self.values[index], clear_text)}
        is_in_the_clear = bool(clear_parts or self.inputs_in(restore(content, kept)))
        return PersonMatch(inputs | clear_parts, values.keys() - kept.keys(), is_in_the_clear)

    def without(self, text: str) -> str:
        """Return a text, such as the reason for the erasure, with the person's values taken out."""
        removed = plain = normalize(text).partition("\0")[0]
        for value in self.values:
            removed = value.without(removed, _REMOVED)
        return text if removed == plain else removed


def split_payload(payload: str) -> tuple[list[Json], list[Json]]:
    """Split an event's payload, for searching, into its content and the fields that name who acted.

    Field names, and values that Pawl fills in such as the agent's name, are left out.
    """
    said: list[Json] = []
    who: list[Json] = []
    try:
        unread = [json.loads(payload)]
    except ValueError:  # a damaged payload is searched as the text that it is
        unread = [payload]
    while unread:
        item = unread.pop()
        if isinstance(item, dict):
            for name, value in item.items():
                if name not in _FROM_THE_WORKSPACE:
                    (said if name in _FREE_FORM else who if name in _WHO_ACTED else unread).append(value)
        elif isinstance(item, list):
            unread += item
        elif isinstance(item, str):
            said.append(item)
    return said, who


def _occurs(value: KnownValue, text: str, start: int) -> bool:
    """Tell whether a person's value starts within the `_WINDOW` characters of text from `start`.

    A surname that is also an ordinary word, such as Price, counts only where it is used as a name.
    """
    spellings = value.spellings_in(text, start, start + _WINDOW)
    return any(map(_is_used_as_a_name, spellings)) if is_ordinary(value.only_word) else any(spellings)


def _is_used_as_a_name(found: re.Match[str]) -> bool:
    """Tell whether a matched word is used as a name, as in "Mr Price" or "Price, John", and not as a plain word."""
    text, (start, end) = found.string, found.span()
    before, after = _WORD_BEFORE.search(text, max(0, start - 30), start), _WORD_AFTER_A_COMMA.match(text, end)
    is_beside_a_name = any(word and word[1].lower() in GIVEN_NAMES for word in (before, after))
    return (is_beside_a_name and found[0][0].isupper()) or refers_to_person(text, start, end, beside_a_name=False)


def _is_mentioned(name: KnownValue, text: str) -> bool:
    """Say whether a text refers to someone by one word of their name.

    "Green shoes" does not refer to Mark Green, nor do "Anna Weber" and "Bob Schmidt" to Anna Schmidt.
    """
    for found in name.parts_in(text):
        start, end = found.span()
        if name.is_first_name(found[0]):
            after = _WORD_AFTER.match(text, end)
            is_anothers = after and not (is_ordinary(after[1]) or name.is_part(after[1]))
        else:
            before = _WORD_BEFORE.search(text, max(0, start - 30), start)
            is_anothers = before and before[1].lower() in GIVEN_NAMES and not name.is_part(before[1])
        if not is_anothers and refers_to_person(text, start, end, beside_a_name=False):
            return True
    return False


def _records_in_text(text: str) -> Iterator[list[str]]:
    """Yield the values of each record written out in a text, such as a CSV row, a table row or a JSON object."""
    yield from (cells for row in _ROW_END.split(text) if len(cells := _CELL_END.split(row)) > 1)
    fields: dict[str, str] = {}
    for key, value in _KEY_AND_VALUE.findall(text):
        if fields and (not key or (key in fields and value.strip())):
            yield list(fields.values())
            fields = {}
        if key and value.strip():
            fields[key] = value.strip()
    yield list(fields.values())


def _is_field_name(key: str) -> bool:
    return bool(_SHORT_FIELD_NAME.fullmatch(key)) or is_ordinary(key)


def _records(content: Json) -> Iterator[list[str]]:
    """Yield, for each object and list in a JSON value, the strings that are directly in it."""
    unread: list[Json] = [[content]]
    while unread:
        item = unread.pop()
        members = list(item)
        if isinstance(item, dict):
            members = [*item.values(), *(key for key in item if not _is_field_name(key))]
        unread += [member for member in members if isinstance(member, dict | list)]
        texts = [str(member) for member in members if not isinstance(member, dict | list | bool | None)]
        if record := [text for text in texts if not _ID_OR_DIGEST.fullmatch(text)]:
            yield record
