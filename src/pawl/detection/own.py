"""A workspace's own patterns and word lists."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ahocorasick_rs import AhoCorasick, Implementation

from pawl.detection.plain import Plain, lower
from pawl.domain.errors import PawlError
from pawl.domain.findings import Finding
from pawl.workspace.sections.masking import OwnPattern, WordList, compile_pattern
from pawl.workspace.variables import decode

_SURROGATE = re.compile("[\ud800-\udfff]")
_WITHIN_WORD = re.compile(r"(?<=[a-z0-9])[a-z0-9]")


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
    def __init__(self, lists: Sequence[WordList], root: Path) -> None:
        entries: dict[str, tuple[str, str]] = {}
        for listed in lists:
            for row in (*listed.words, *(_rows(root, listed.file) if listed.file else ())):
                if word := " ".join(Plain(row).text.split()):
                    entries.setdefault(lower(word), (listed.kind, word))
        self._entries = list(entries.values())
        self._search = AhoCorasick(entries, store_patterns=False, implementation=Implementation.ContiguousNFA)

    def find(self, lowered: str) -> Iterator[Finding]:
        # Overlapping, because the longest match may be part of a longer word where a shorter one is not.
        for index, start, end in self._search.find_matches_as_indexes(lowered, overlapping=True):
            if not _WITHIN_WORD.match(lowered, start) and not _WITHIN_WORD.match(lowered, end):
                yield Finding(start, end, *self._entries[index])


def _rows(root: Path, name: str) -> list[str]:
    try:
        data = (root / name).read_bytes()
    except OSError as error:
        raise PawlError(
            f"The word list {name} cannot be read: {error.strerror}. Correct masking.words in pawl.yaml."
        ) from None
    try:
        text = decode(data)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # a guess at the encoding would quietly leave the words unmasked
        raise PawlError(f"The word list {name} is neither UTF-8 nor UTF-16 with a byte order mark. Save it as UTF-8.")
    return text.splitlines()
