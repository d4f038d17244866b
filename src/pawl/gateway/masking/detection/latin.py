"""A view of a text in which names and street addresses in European alphabets can be read with ASCII patterns."""

import re
import string
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Generic, TypeAlias, TypeVar

from ahocorasick_rs import BytesAhoCorasick, Implementation

from pawl.gateway.masking.detection.plain import beyond_ascii

T = TypeVar("T")
Span: TypeAlias = tuple[int, int]
Reader: TypeAlias = Callable[[str, int, int], Span | None]
"""Given `Latin.text` and the start and end of a keyword in it, returns the value that the keyword points to."""

_ACCENTED = re.compile("[À-ÖØ-öø-\u052f\u1e00-\u1eff\u2019]")
_CHINESE = re.compile("[\u3007\u4e00-\u9fff]")
_WITHOUT_DECOMPOSITION = dict(zip("ßæÆøØłŁđĐðÐþÞıœŒ\u2019", "saAoOlLdDdDtTioO'", strict=True))
_KEPT = dict(zip(string.ascii_letters + string.digits, string.ascii_lowercase * 2 + "0" * 10, strict=True))
_OUTLINE = "".join(_KEPT.get(chr(code), " ") for code in range(256)).encode()


class Latin:
    """Positions in `text` are those of the original."""

    __slots__ = ("has_chinese", "outline", "text")

    def __init__(self, original: str) -> None:
        self.text, self.has_chinese = original, False
        if not original.isascii():
            foreign = beyond_ascii(original)
            for letter in set(_ACCENTED.findall(foreign)):
                self.text = self.text.replace(letter, _ascii_letter(letter))
            self.has_chinese = bool(_CHINESE.search(foreign))
        self.outline = f" {self.text} ".encode("ascii", "replace").translate(_OUTLINE)
        """In lower case, with 0 for each digit, a space for each other sign, and a space at both ends."""


class Keywords(Generic[T]):
    """Finds many words in one pass. Each is spelt as in `Latin.outline`; a leading `-` marks the ending of a word."""

    def __init__(self, meanings: Mapping[T, str]) -> None:
        """Each meaning comes with its words, separated by `|`."""
        entries = [(meaning, word) for meaning, words in meanings.items() for word in words.split("|")]
        # A match ends two places after its word, because the outline begins with a space and the match ends with one.
        self._entries = [(meaning, len(word.lstrip("-")) + 2) for meaning, word in entries]
        patterns = [f" {word} ".replace(" -", "").encode() for _, word in entries]
        self._search = BytesAhoCorasick(patterns, implementation=Implementation.DFA)

    def find(self, latin: Latin, skipped: Sequence[Span] = ()) -> list[tuple[T, int, int]]:
        """The meaning, start and end of each keyword outside `skipped`, in the order of their ends."""
        outline, found = latin.outline, []
        if skipped:
            blanked = bytearray(outline)
            for start, end in skipped:
                blanked[start + 1 : end + 1] = b" " * (end - start)
            outline = bytes(blanked)
        for index, _, end in self._search.find_matches_as_indexes(outline, overlapping=True):
            meaning, back = self._entries[index]
            found.append((meaning, end - back, end - 2))
        return found


def without_accents(text: str) -> str:
    """Replace each accented letter with one ASCII letter. A Greek or Cyrillic one becomes an x of the same case."""
    return text if text.isascii() else Latin(text).text


@cache
def _ascii_letter(letter: str) -> str:
    base = _WITHOUT_DECOMPOSITION.get(letter) or unicodedata.normalize("NFD", letter)[0]
    return base if base.isascii() else "X" if letter.isupper() else "x"
