"""Simplified forms of a text to search for personal data, with positions that map back to the original."""

import re
import string
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Generic, TypeAlias, TypeVar
from urllib.parse import unquote

from ahocorasick_rs import BytesAhoCorasick, Implementation

_URL_SPACE = "\xa0"
"""The stand-in for %20 in a URL. It counts as a gap within a phone number, but does not end a password."""

_INVISIBLE = "\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0f\ufeff"
_SPACES = "\xa0\u2000-\u200a\u202f\u205f\u3000"
_DASHES = "\u2010-\u2015\u2212\ufe58\ufe63"
# Without the full-width ! , ; and ?, which end a clause and are never part of a value.
_FULL_WIDTH = "\uff02-\uff0b\uff0d-\uff1a\uff1c-\uff1e\uff20-\uff5e\ufe6b"
_ARABIC_DIGITS = "\u0660-\u0669\u06f0-\u06f9"
_ODD = re.compile(
    rf"[\\%。\ud800-\udfff{_INVISIBLE}{_SPACES}{_DASHES}{_FULL_WIDTH}{_ARABIC_DIGITS}](?:"
    r"""(?<=\\)(?:u[0-9A-Fa-f]{4}|\\{0,3}[nrt"/])"""
    r"|(?<=%)(?:2[02BCFbcf]|3[ADad]|40|0[ADad]|[C-Ec-e][0-9A-Fa-f](?:%[89ABab][0-9A-Fa-f]){1,2})"
    r"|(?<=[A-Za-z0-9]。)(?=(?:com|cn|net|org|edu|gov)(?![a-z]))"
    r"|(?<![\\%。]))"
)
_SQL_STRING_WITH_A_QUOTE = re.compile(r"(?<![\w'])'[^'\n]{1,200}+(?<=\w)''")
"""Matches a SQL string with a doubled quote, such as 'O''Brien'."""
_ODD_IN_SQL = re.compile(rf"(?<=\w)''(?=[\w ])|{_ODD.pattern}")
_ASCII = bytes(range(128))
_LONG_TEXT = 200
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "/": "/", "'": "'"}
T = TypeVar("T")
Span: TypeAlias = tuple[int, int]
Reader: TypeAlias = Callable[[str, int, int], Span | None]
"""A function that takes a text and a keyword's span, and returns the span of the value beside it."""
_ACCENTED = re.compile("[À-ÖØ-öø-\u052f\u1e00-\u1eff\u2019]")
_CHINESE = re.compile("[\u3007\u4e00-\u9fff]")
_WITHOUT_DECOMPOSITION = dict(zip("ßæÆøØłŁđĐðÐþÞıœŒ\u2019", "saAoOlLdDdDtTioO'", strict=True))
_KEPT = dict(zip(string.ascii_letters + string.digits, string.ascii_lowercase * 2 + "0" * 10, strict=True))
_OUTLINE = "".join(_KEPT.get(chr(code), " ") for code in range(256)).encode()


class PlainText:
    """A text with escapes decoded, invisible characters dropped, and wide or odd signs made ASCII."""

    __slots__ = ("_marks", "_shifts", "_typed_ends", "text")

    def __init__(self, typed: str) -> None:
        # From `_marks[i]` on, `text` is `_shifts[i]` characters behind what was typed.
        self._marks = [0]
        self._shifts = [0]
        self._typed_ends: dict[int, int] = {}
        odd = _ODD_IN_SQL if "''" in typed and _SQL_STRING_WITH_A_QUOTE.search(typed) else _ODD
        self.text = typed if is_plain(typed) else odd.sub(self._replace, typed)

    def typed_span(self, start: int, end: int) -> tuple[int, int]:
        """Map a span of the simplified text to the matching span of the original."""
        if len(self._marks) == 1:
            return start, end
        return self._typed(start), self._typed_ends.get(end) or self._typed(end)

    def _typed(self, position: int) -> int:
        return position + self._shifts[bisect_right(self._marks, position) - 1]

    def _replace(self, match: re.Match[str]) -> str:
        odd = match[0]
        plain = _plainly(odd)
        if len(plain) != len(odd):
            start, end = match.span()
            mark = start - self._shifts[-1] + len(plain)
            if not plain:  # a value that ends here ends before the invisible character
                self._typed_ends.setdefault(mark, start)
            self._marks.append(mark)
            self._shifts.append(end - mark)
        return plain


def is_plain(text: str) -> bool:
    """Tell whether a text has no escapes, invisible characters or unusual punctuation for `PlainText` to simplify."""
    if "''" in text and _SQL_STRING_WITH_A_QUOTE.search(text):
        return False
    return (text.isascii() and "\\" not in text and "%" not in text) or not _ODD.search(text)


def _beyond_ascii(text: str) -> str:
    """Return the text to search for non-ASCII characters. A long text has its ASCII removed first, for speed."""
    if len(text) < _LONG_TEXT:
        return text
    return text.encode(errors="replace").translate(None, _ASCII).decode()


def lower(text: str) -> str:
    """Convert a text to lower case without changing its length, whatever surrounds a letter."""
    return text.lower() if text.isascii() else text.replace("İ", "i").lower().replace("ς", "σ")


@lru_cache(maxsize=8192)
def _plainly(odd: str) -> str:
    if odd == "%20":
        return _URL_SPACE
    if len(odd) > 1:
        decoded = _decode(odd)
        return _plainly(decoded) if _ODD.match(decoded) else decoded
    if odd.isdecimal():
        return str(int(odd))
    if odd in "。\u2212":
        return "." if odd == "。" else "-"
    by_category = {"Cf": "", "Mn": "", "Zs": " ", "Pd": "-", "Cs": "\ufffd"}
    return by_category.get(unicodedata.category(odd), unicodedata.normalize("NFKC", odd))


def _decode(escape: str) -> str:
    if escape[0] == "%":
        return unquote(escape)[0]
    return chr(int(escape[2:], 16)) if escape[1] == "u" else _ESCAPES[escape[-1]]


class LatinText:
    """A text with each accented letter replaced by one ASCII letter, so that positions stay the same.

    Names and street addresses in European alphabets can then be read with ASCII patterns.
    """

    __slots__ = ("has_chinese", "outline", "text")

    def __init__(self, original: str) -> None:
        self.text, self.has_chinese = original, False
        if not original.isascii():
            foreign = _beyond_ascii(original)
            for letter in set(_ACCENTED.findall(foreign)):
                self.text = self.text.replace(letter, _ascii_letter(letter))
            self.has_chinese = bool(_CHINESE.search(foreign))
        self.outline = f" {self.text} ".encode("ascii", "replace").translate(_OUTLINE)
        """The text in lower case and padded with spaces, with 0 for each digit and a space for punctuation."""


class KeywordSearch(Generic[T]):
    """Finds many keywords in a text in one pass, ignoring case and punctuation. `-strasse` matches a word's ending."""

    def __init__(self, meanings: Mapping[T, str]) -> None:
        """Index the keywords. `meanings` maps each value that `find` returns to its keywords, separated by `|`."""
        entries = [(meaning, word) for meaning, words in meanings.items() for word in words.split("|")]
        # A match ends two places after its word, because the outline begins with a space and the match ends with one.
        self._entries = [(meaning, len(word.lstrip("-")) + 2) for meaning, word in entries]
        patterns = [f" {word} ".replace(" -", "").encode() for _, word in entries]
        self._search = BytesAhoCorasick(patterns, implementation=Implementation.DFA)

    def find(self, latin: LatinText, skipped: Sequence[Span] = ()) -> list[tuple[T, int, int]]:
        """Return each keyword outside `skipped` as (the value it was indexed under, start, end), ordered by end."""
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
    return text if text.isascii() else LatinText(text).text


@cache
def _ascii_letter(letter: str) -> str:
    base = _WITHOUT_DECOMPOSITION.get(letter) or unicodedata.normalize("NFD", letter)[0]
    return base if base.isascii() else "X" if letter.isupper() else "x"
