"""Telling whether a value stands whole in a text, or is only a piece of a longer one."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from itertools import chain

from pawl.domain.placeholders import NAME_AND_ADDRESS, PLACEHOLDER, Values, parse_placeholder, restore

_OPENING = "\"'`([{<“‘«#"
_CURRENCIES = "$€£¥￥"
_QUOTES = ('"', "`", "**")
_CLOSING = "\"'`)]}>”’».:!?€"
_SEPARATING = "，。；：！？、（）【】《》「」『』“”;"
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_NUMBER = re.compile(r"-?(?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,6}|0|[1-9][0-9]{0,24})(?:\.[0-9]{1,12})?")
_KEY = re.compile(r"""(?:^|[\s,;({])"?[A-Za-z_]{1,40}"?[:=]$""")
_URL = re.compile(r"""://[!#-&(-~]+""")
_GROUPED = re.compile(r"(?<![0-9])[0-9]{1,3}(?:[ \xa0\u202f][0-9]{3}(?![0-9]))+|[0-9][十百千万亿]")
"""Matches numbers such as 1 250 and 5万, so that their first digits are not taken for a whole number."""
_MAX_WRAPPING = 6
_MAX_OCCURRENCES = 200


def occurrences(text: str, value: str) -> Iterator[tuple[int, int]]:
    start = -1
    for _ in range(_MAX_OCCURRENCES):
        if (start := text.find(value, start + 1)) < 0:
            return
        yield start, start + len(value)


class RestoredText:
    """A masked text with its real values put back, in which to check whether a value occurs as a whole word or number.

    A match may not begin or end inside a masked value, unless that is a name or an address.
    """

    def __init__(self, masked: str, values: Values) -> None:
        self._inside: set[int] = set()
        self._normals: dict[str, list[tuple[int, int]]] = {}
        pieces, length, done = [], 0, 0
        for found in (found for found in PLACEHOLDER.finditer(masked) if found[0] in values):
            before, value = restore(masked[done : found.start()], {}), values[found[0]]
            start, length = length + len(before), length + len(before) + len(str(value.typed))
            pieces += [before, str(value.typed)]
            if parse_placeholder(found[0]).kind not in NAME_AND_ADDRESS:
                self._inside.update(range(start + 1, length))
            self._normals.setdefault(value.normal, []).append((start, length))
            done = found.end()
        self.text = "".join([*pieces, restore(masked[done:], {})])

    def holds(self, value: str | int | float) -> bool:
        """Tell whether a text or a number occurs whole, and not as part of a longer word or number."""
        if isinstance(value, bool):
            return False
        if not isinstance(value, str):
            return Decimal(str(value)) in self._numbers
        if value != value.strip() or not any(map(str.isalnum, value)):
            return False
        return any(self._is_whole(*span) for span in chain(self._normals.get(value, ()), occurrences(self.text, value)))

    @cached_property
    def _numbers(self) -> set[Decimal]:
        whole = (found[0] for found in _NUMBER.finditer(self.text) if self._is_whole(*found.span()))
        return {Decimal(number.replace(",", "")) for number in whole}

    @cached_property
    def _unbreakable(self) -> set[int]:
        """The positions inside masked values, grouped numbers and URLs, where a match may not begin or end."""
        places = set(self._inside)
        for found in _GROUPED.finditer(self.text):
            places.update(range(found.start() + 1, found.end()))
        for found in _URL.finditer(self.text):
            places.update(range(found.start(), found.start() + len(found[0].rstrip(_CLOSING + ",;*"))))
        return places

    def _is_whole(self, start: int, end: int) -> bool:
        text = self.text
        if start in self._unbreakable or end in self._unbreakable:
            return False
        if any(text.endswith(quote, 0, start) and text.startswith(quote, end) for quote in _QUOTES):
            return True
        before = text[max(0, start - 1) : start]
        is_keyed = before in (":", "=") and _KEY.search(text, max(0, start - 44), start)
        begins = is_keyed or (before and before in _CURRENCIES) or self._ends(start, -1, _OPENING)
        return bool(begins) and self._ends(end - 1, 1, _CLOSING)

    def _ends(self, edge: int, step: int, wrapping: str) -> bool:
        """Tell whether a word boundary lies beyond `edge` in direction `step`, allowing a few punctuation marks."""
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
