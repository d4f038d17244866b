"""A workspace's own patterns and word lists."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from ahocorasick_rs import AhoCorasick, Implementation

from pawl.domain.findings import Finding
from pawl.gateway.masking.detection.latin import without_accents
from pawl.gateway.masking.detection.plain import Plain, lower
from pawl.gateway.masking.detection.word_lists import read_word_list
from pawl.workspace.sections.masking import OwnPattern, WordList, compile_pattern

_SURROGATE = re.compile("[\ud800-\udfff]")
_WITHIN_WORD = re.compile(r"(?<=[a-z0-9])[a-z0-9]")
_PIECE = re.compile(r"\S+")
_LATIN = re.compile(r"[A-Za-z0-9]")
_WORD_BREAK = re.compile(r"(?<=[A-Za-z0-9])\s+(?=[A-Za-z0-9])")


class Patterns:
    def __init__(self, patterns: Sequence[OwnPattern]) -> None:
        self._patterns = [(own.kind, compile_pattern(own.pattern), own.group_number) for own in patterns]

    def find(self, text: str) -> Iterator[Finding]:
        if not text.isascii():
            text = _SURROGATE.sub("\ufffd", text)
        for kind, pattern, group in self._patterns:
            for match in pattern.finditer(text):
                start, end = match.span(group)
                if start < end:
                    yield Finding(start, end, kind, Plain(text[start:end]).text)


class Words:
    """Phrases are compared without their spaces, so that a line break or a missing space does not hide one."""

    def __init__(self, lists: Sequence[WordList], root: Path) -> None:
        entries: dict[str, list[tuple[str, str]]] = {}
        for listed in lists:
            for row in (*listed.words, *(read_word_list(root, listed.file) if listed.file else ())):
                if word := " ".join(Plain(row).text.split()):
                    forms = (
                        (word,) if word.isascii() else (unicodedata.normalize(form, word) for form in ("NFC", "NFD"))
                    )
                    for form in forms:
                        entries.setdefault("".join(_pieces(lower(form))), []).append((listed.kind, word))
        self._entries = list(entries.values())
        self._search = AhoCorasick(entries, store_patterns=False, implementation=Implementation.ContiguousNFA)

    def find(self, lowered: str) -> Iterator[Finding]:
        # Overlapping, because the longest match may be part of a longer word where a shorter one is not.
        matches = self._search.find_matches_as_indexes("".join(_pieces(lowered)), overlapping=True)
        if not matches:
            return
        pieces = [piece.span() for piece in _PIECE.finditer(lowered)]
        starts = [0, *accumulate(end - start for start, end in pieces)]

        def position(without_spaces: int) -> int:
            index = bisect_right(starts, without_spaces) - 1
            return pieces[index][0] + without_spaces - starts[index]

        for index, first, after in matches:
            start, end = position(first), position(after - 1) + 1
            if _WITHIN_WORD.match(lowered, start) or _WITHIN_WORD.match(lowered, end):
                continue
            typed = _word_breaks(lowered[start:end])
            # The word `IAM` is not in `I am`.
            if entry := next((entry for entry in self._entries[index] if typed <= _word_breaks(entry[1])), None):
                yield Finding(start, end, *entry)


def _pieces(text: str) -> list[str]:
    return text.replace("\u2019", "'").split()


def _word_breaks(phrase: str) -> set[int]:
    """Return where a phrase has spaces between Latin letters or digits, as counts of those before each space."""
    return set(accumulate(len(_LATIN.findall(without_accents(part))) for part in _WORD_BREAK.split(phrase)[:-1]))
