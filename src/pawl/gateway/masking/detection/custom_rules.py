"""Matching of the regular expressions and word lists that a workspace adds to the detector."""

import csv
import io
import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from ahocorasick_rs import AhoCorasick, Implementation

from pawl.domain.errors import PawlError
from pawl.domain.placeholders import Finding
from pawl.domain.text import decode
from pawl.gateway.masking.detection.fields import words_of
from pawl.gateway.masking.detection.text_forms import PlainText, lower, without_accents
from pawl.workspace.sections.masking import CustomPattern, WordList, compile_pattern

_SURROGATE = re.compile("[\ud800-\udfff]")
_WITHIN_WORD = re.compile(r"(?<=[a-z0-9])[a-z0-9]")
_PIECE = re.compile(r"\S+")
_LATIN = re.compile(r"[A-Za-z0-9]")
_WORD_BREAK = re.compile(r"(?<=[A-Za-z0-9])\s+(?=[A-Za-z0-9])")
_DELIMITERS = "\t;,|"
_TITLE_ROWS = 5
_HEADING = re.compile(
    r"(?:(?:name|word|phrase|term|keyword|client|customer|company|project|supplier|vendor|account|alias|full"
    r"|list)s? ?)+"
    r"|(?:客户|公司|项目|供应商)?名[称单]|客户|姓名|关键词|敏感词"
)
_DELIMITER_HINT = re.compile(r"\Asep=.\n")
_EXCEL_TEXT = re.compile(r'\A="(.*)"\Z')
_ROW_NUMBER = re.compile(r"\d{1,3}")


class PatternMatcher:
    """Finds the matches of a workspace's own regular expressions."""

    def __init__(self, patterns: Sequence[CustomPattern]) -> None:
        self._patterns = [(own.kind, compile_pattern(own.pattern), own.group_number) for own in patterns]

    def find(self, text: str) -> Iterator[Finding]:
        if not text.isascii():
            text = _SURROGATE.sub("\ufffd", text)
        for kind, pattern, group in self._patterns:
            for match in pattern.finditer(text):
                start, end = match.span(group)
                if start < end:
                    yield Finding(start, end, kind, PlainText(text[start:end]).text)


class WordListMatcher:
    """Finds the phrases in a workspace's word lists. Spaces are ignored, so a line break cannot hide one."""

    def __init__(self, lists: Sequence[WordList], root: Path) -> None:
        entries: dict[str, list[tuple[str, str]]] = {}
        for listed in lists:
            for row in (*listed.words, *(_read_word_list(root, listed.file) if listed.file else ())):
                if word := " ".join(PlainText(row).text.split()):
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
    """Return where a phrase has spaces, counted in Latin letters and digits: "ab cd ef" gives {2, 4}."""
    return set(accumulate(len(_LATIN.findall(without_accents(part))) for part in _WORD_BREAK.split(phrase)[:-1]))


def _read_word_list(root: Path, name: str) -> list[str]:
    """Read a file of words to mask, and return its lines and any table cells, without headings. Raises `PawlError`."""
    text = _DELIMITER_HINT.sub("", _read_text(root, name).replace("\r\n", "\n").replace("\r", "\n"))
    is_spreadsheet = name.lower().endswith((".csv", ".tsv"))
    delimiter = _delimiter(text, is_spreadsheet=is_spreadsheet)
    try:
        rows = _rows(text, delimiter or "\t")
    except csv.Error:  # a quote that is never closed would swallow the lines below it
        rows = [line.split(delimiter or "\t") for line in text.replace('"', "").split("\n")]
    lines = [line.rstrip(_DELIMITERS + " ") for line in text.split("\n") if line.strip(_DELIMITERS + " ")]
    rows = [cells for row in rows if (cells := [cell.strip() for cell in row if cell.strip()])]
    for index, row in enumerate(rows[: _TITLE_ROWS if delimiter or is_spreadsheet else 1]):
        if any(_HEADING.fullmatch(words_of(cell)) for cell in row):
            del rows[index], lines[index : index + 1]
            break
    cells = [cell for row in rows for cell in row if len(row) == 1 or not _ROW_NUMBER.fullmatch(cell)]
    # A line also counts whole, because in `Acme,Inc.` the comma may be part of the phrase.
    return [_EXCEL_TEXT.sub(r"\1", cell) for cell in cells] + [line for line in lines if not line.startswith('"')]


def _delimiter(text: str, *, is_spreadsheet: bool) -> str:
    """Return the cell delimiter of most lines in a word list, or "". Outside a spreadsheet, ", " is not a delimiter."""
    lines = [line for line in re.sub(r'"[^"]*"', "x", text[:100_000]).split("\n") if line.strip()]
    counts: Counter[str] = Counter()
    for sign in _DELIMITERS:
        between_cells = re.compile(r",(?! )" if sign == "," and not is_spreadsheet else re.escape(sign))
        counts[sign] = sum(bool(between_cells.search(line)) for line in lines)
    [(sign, count)] = counts.most_common(1)
    return sign if count * 2 > len(lines) else ""


def _rows(text: str, delimiter: str) -> list[list[str]]:
    padding_removed = re.sub(r'" +(?=[\t;,|\n]|\Z)', '"', text)
    return list(csv.reader(io.StringIO(padding_removed), delimiter=delimiter, skipinitialspace=True, strict=True))


def _read_text(root: Path, name: str) -> str:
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
        raise PawlError(
            f"The word list {name} is neither UTF-8 nor UTF-16 with a byte order mark. "
            "Save it as UTF-8: in Excel, as 'CSV UTF-8'."
        )
    return text
