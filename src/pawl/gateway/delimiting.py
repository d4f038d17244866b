"""Whether a value stands whole in a text, as opposed to being a piece of a longer one."""

import re
from collections.abc import Iterator
from decimal import Decimal

from pawl.domain.tokens import TOKEN, Values, restore

_OPENING = "\"'`([{<“‘«$€£¥￥#"
_CLOSING = "\"'`)]}>”’».:!?€"
_SEPARATING = "，。；：！？、（）【】《》「」『』“”;"
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_NUMBER = re.compile(r"-?(?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,6}|0|[1-9][0-9]{0,24})(?:\.[0-9]{1,12})?")
_MAX_WRAPPING = 6
_MAX_OCCURRENCES = 1000


class Prose:
    """A masked text, with its values put back. No part of a masked value counts, even between its own spaces."""

    def __init__(self, masked: str, values: Values) -> None:
        self._inside: set[int] = set()
        self._normals: list[tuple[str, int, int]] = []
        pieces, length, done = [], 0, 0
        for token in (token for token in TOKEN.finditer(masked) if token[0] in values):
            before, value = restore(masked[done : token.start()], {}), values[token[0]]
            start, length = length + len(before), length + len(before) + len(str(value.typed))
            pieces += [before, str(value.typed)]
            self._inside.update(range(start + 1, length))
            self._normals.append((value.normal, start, length))
            done = token.end()
        self.text = "".join([*pieces, restore(masked[done:], {})])

    def holds(self, value: str | int | float) -> bool:
        if isinstance(value, bool):
            return False
        if not isinstance(value, str):
            numbers = (found for found in _NUMBER.finditer(self.text) if self._is_whole(*found.span()))
            return any(Decimal(found[0].replace(",", "")) == Decimal(str(value)) for found in numbers)
        if value != value.strip() or not any(map(str.isalnum, value)):
            return False
        normals = ((start, end) for normal, start, end in self._normals if normal == value)
        return any(self._is_whole(*span) for spans in (normals, self._occurrences(value)) for span in spans)

    def _occurrences(self, value: str) -> Iterator[tuple[int, int]]:
        start = -1
        for _ in range(_MAX_OCCURRENCES):
            if (start := self.text.find(value, start + 1)) < 0:
                return
            yield start, start + len(value)

    def _is_whole(self, start: int, end: int) -> bool:
        if start in self._inside or end in self._inside:
            return False
        return self._ends(start, -1, _OPENING) and self._ends(end - 1, 1, _CLOSING)

    def _ends(self, edge: int, step: int, wrapping: str) -> bool:
        """Beyond its last character there may be quotes or a full stop, and then there has to be a gap."""
        text = self.text
        for distance in range(1, _MAX_WRAPPING + 1):
            at = edge + step * distance
            if not 0 <= at < len(text) or text[at].isspace() or text[at] in _SEPARATING:
                return True
            if text[at] == ",":  # but not the one in 1,000
                return not (at and text[at - 1].isdigit() and text[at + 1 : at + 2].isdigit())
            if _UNSPACED.match(text[at]):  # Chinese needs no space before an address, and has none within a name
                return distance > 1 or not _UNSPACED.match(text[edge])
            if text[at] not in wrapping and not (text[at] == ":" and at and _UNSPACED.match(text[at - 1])):
                return False
        return False
