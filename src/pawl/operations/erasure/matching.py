"""Deciding whether stored content is about a person, and how much of it has to go. It does no I/O."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from pawl.detection.known_values import KeywordFilter, KnownValue, normalize
from pawl.domain.tokens import Values, plain_token, restore
from pawl.domain.values import Json

_FREE_FORM = {"arguments", "result", "output", "content", "facts", "trusted", "metadata", "answer"}
"""Fields of events whose keys and numbers come from outside. Elsewhere those are Pawl's own."""
_WHO_ACTED = {"by", "user", "users", "covering", "attributes", "found", "supplier", "absent", "deputy"}
_ID_OR_DIGEST = re.compile(r"[0-9a-f]{64}|[a-z]{2,8}_[0-9a-f]{25}[.\d]*")
_FIELD_NAME = re.compile("[a-z]+")
_REMOVED = "[erased]"


class Verdict(NamedTuple):
    """What some masked content holds of a person."""

    inputs: set[int]
    """The positions of the values that it holds."""
    placeholders: set[str]
    """Those that stand for the person's values, in all their spellings."""
    is_in_the_clear: bool
    """Destroying those values would not be enough."""


class Person:
    """The values that are known of someone."""

    def __init__(self, values: Sequence[str]) -> None:
        self.values = [KnownValue(value) for value in values]
        self.filter = KeywordFilter(self.values)

    def inputs_in(self, content: Json) -> set[int]:
        """Return the positions of the values that occur in a text, or anywhere in a JSON value."""
        found = set()
        for record in _records(content):
            if not self.filter.passes(self.filter.keywords_in("\0".join(record))):
                continue
            fields = list(map(normalize, record))
            text = "\0".join(fields)
            for index, value in enumerate(self.values):
                if index not in found and (value.occurs_in(text) or value.is_split_over(fields)):
                    found.add(index)
        return found

    def has_trace_in(self, text: str) -> bool:
        """Say whether a text has one of the values, or one word of a name."""
        plain = normalize(text)
        return any(value.occurs_in(plain) or value.part_occurs_in(plain) for value in self.values)

    def examine(self, content: Json, values: Values, nearby: Collection[int] = ()) -> Verdict:
        """Judge masked content together with the values behind its placeholders.

        Where the whole of a name occurs, its single words count too: "Ms Schmidt" is then Anna Schmidt.
        `nearby` are the inputs that are known to occur in related content, such as earlier in the conversation.
        """
        whole = {token: self.inputs_in([str(value.typed), value.normal]) for token, value in values.items()}
        inputs = self.inputs_in(restore(content, values)).union(*whole.values())
        if not (named := inputs.union(nearby)):
            return Verdict(set(), set(), False)
        chosen = set()
        for token, value in values.items():
            parts = {index for index in named if self.values[index].is_part(normalize(str(value.typed)))}
            if parts or whole[token]:
                chosen.add(plain_token(token))
                inputs |= parts
        kept = {token: value for token, value in values.items() if plain_token(token) not in chosen}
        clear_text = normalize("\0".join(text for record in _records(content) for text in record))
        clear_parts = {index for index in named if self.values[index].part_occurs_in(clear_text)}
        is_in_the_clear = bool(clear_parts or self.inputs_in(restore(content, kept)))
        return Verdict(inputs | clear_parts, values.keys() - kept.keys(), is_in_the_clear)

    def without(self, text: str) -> str:
        """Return a text, such as the reason for the erasure, with the person's values taken out."""
        removed = plain = normalize(text).partition("\0")[0]
        for value in self.values:
            removed = value.without(removed, _REMOVED)
        return text if removed == plain else removed


def split_payload(payload: str) -> tuple[list[Json], list[Json]]:
    """Split an event's payload into what was said, and who acted. Pawl's own keys and counters are in neither."""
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
                (said if name in _FREE_FORM else who if name in _WHO_ACTED else unread).append(value)
        elif isinstance(item, list):
            unread += item
        elif isinstance(item, str):
            said.append(item)
    return said, who


def _records(content: Json) -> Iterator[list[str]]:
    """Yield the texts that lie side by side in each object and list."""
    unread: list[Json] = [[content]]
    while unread:
        item = unread.pop()
        members = list(item)
        if isinstance(item, dict):
            members = [*item.values(), *(key for key in item if not _FIELD_NAME.fullmatch(key))]
        unread += [member for member in members if isinstance(member, dict | list)]
        texts = [str(member) for member in members if not isinstance(member, dict | list | bool | None)]
        if record := [text for text in texts if not _ID_OR_DIGEST.fullmatch(text)]:
            yield record
