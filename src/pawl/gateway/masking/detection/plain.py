"""One spelling of a text for the recognisers to read, and the way back to what was typed."""

import re
import unicodedata
from bisect import bisect_right
from functools import lru_cache
from urllib.parse import unquote

URL_SPACE = "\xa0"
"""What %20 becomes: it parts the groups of a number, and does not end a password."""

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
"""Such as 'O''Brien'."""
_ODD_IN_SQL = re.compile(rf"(?<=\w)''(?=[\w ])|{_ODD.pattern}")
_ASCII = bytes(range(128))
_LONG_TEXT = 200
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "/": "/", "'": "'"}


class Plain:
    """Full-width forms, odd spaces and dashes are made ASCII, escapes are decoded, invisible characters dropped."""

    __slots__ = ("_marks", "_shifts", "_typed_ends", "text")

    def __init__(self, typed: str) -> None:
        # From `_marks[i]` on, `text` is `_shifts[i]` characters behind what was typed.
        self._marks = [0]
        self._shifts = [0]
        self._typed_ends: dict[int, int] = {}
        odd = _ODD_IN_SQL if "''" in typed and _SQL_STRING_WITH_A_QUOTE.search(typed) else _ODD
        self.text = typed if is_plain(typed) else odd.sub(self._replace, typed)

    def typed_span(self, start: int, end: int) -> tuple[int, int]:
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
    """Whether `Plain` would leave the text as it is."""
    if "''" in text and _SQL_STRING_WITH_A_QUOTE.search(text):
        return False
    return (text.isascii() and "\\" not in text and "%" not in text) or not _ODD.search(text)


def beyond_ascii(text: str) -> str:
    """A text to search for characters that are not ASCII. A long one is stripped of the rest, which is quicker."""
    if len(text) < _LONG_TEXT:
        return text
    return text.encode(errors="replace").translate(None, _ASCII).decode()


def lower(text: str) -> str:
    """Lower case of the same length, whatever surrounds a letter."""
    return text.lower() if text.isascii() else text.replace("İ", "i").lower().replace("ς", "σ")


@lru_cache(maxsize=8192)
def _plainly(odd: str) -> str:
    if odd == "%20":
        return URL_SPACE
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
