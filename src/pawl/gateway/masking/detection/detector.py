"""The detector of personal data and secrets, which searches a text for each kind and merges the findings."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from copy import copy
from functools import cached_property
from pathlib import Path

from ahocorasick_rs import BytesAhoCorasick

from pawl.domain.placeholders import Finding
from pawl.gateway.masking.detection.credentials import (
    NAME_ENDINGS,
    OPENINGS,
    find_credentials,
    find_passwords,
    is_secret_field,
)
from pawl.gateway.masking.detection.custom_rules import PatternMatcher, WordListMatcher
from pawl.gateway.masking.detection.emails import SIGNS_OF_SPELLING, find_emails, find_spelt_emails
from pawl.gateway.masking.detection.fields import MAX_LABEL, FieldHint, LabelledSpan, field_named
from pawl.gateway.masking.detection.name_model.finder import NameFinder
from pawl.gateway.masking.detection.numbers import find_ibans, find_numbers, with_ascii_digits
from pawl.gateway.masking.detection.people import find_people
from pawl.gateway.masking.detection.structured_text import Tables
from pawl.gateway.masking.detection.text_forms import LatinText, PlainText, is_plain, lower
from pawl.workspace.sections.masking import Masking

# Most keys and many values of a JSON document. No built-in kind is this short or this plain.
_HARMLESS = re.compile(r"[A-Za-z_]{0,15}|(?![Mm]rs? )[A-Za-z][a-z ]{0,10}|[0-9.-]{0,6}|20[0-9]{2}-[0-9]{2}-[0-9]{2}")
_LONGEST_HARMLESS = 15
_NO_FIELD = field_named("")
# Most texts are short and have none of these, so one search spares them three.
_RARE_WORDS = BytesAhoCorasick([word.lower().encode() for word in (*OPENINGS, *NAME_ENDINGS, *SIGNS_OF_SPELLING)])
_LONG_TEXT = 2000
_FEWEST_DIGITS = 7
"""The fewest digits that an IBAN, a phone number or any other masked number has."""


class Detector:
    """Finds personal data and secrets in text, by a workspace's settings. Threads may share one."""

    def __init__(self, settings: Masking, root: Path) -> None:
        """Compile the workspace's masking rules. Raises `PawlError` if a word list or a model's file is missing."""
        self._regions = settings.regions
        self._patterns = PatternMatcher(settings.patterns) if settings.patterns else None
        self._words = WordListMatcher(settings.words, root) if settings.words else None
        model = settings.presidio
        self._name_finder = NameFinder(model, root) if model and "name" in model.kinds else None
        self.has_own_rules = bool(self._patterns or self._words)
        """Whether the workspace adds its own regular expressions or word lists to the built-in detection."""
        self._built_in_only = not (self.has_own_rules or self._name_finder)
        # Narrow for kinds that are not known here, so that brackets cannot hide an IBAN or a phone number.
        self._placeholder = re.compile(
            rf"\[(?:~*+(?:(?:{'|'.join(settings.kinds).upper()})(?:_[0-9]{{1,6}}|_[0-9]{{1,4}}\.[0-9]{{1,2}}| blocked)?"
            r"|(?:[A-Z_][0-9]{0,2}){1,32}(?:_[0-9]{1,4}| blocked))|hidden)\]"
        )

    @property
    def is_quick(self) -> bool:
        """Whether this detector runs without the slow model that recognises people's names."""
        return self._name_finder is None

    @cached_property
    def without_model(self) -> "Detector":
        """A copy of this detector that skips the slow model that recognises people's names."""
        quick = copy(self)
        quick._name_finder = None
        return quick

    def load(self) -> None:
        """Load the model that finds people's names, if any, ahead of first use. Raises `PawlError` if damaged."""
        if self._name_finder:
            self._name_finder.load()

    def find(self, text: str, label: str = "") -> list[Finding]:
        """Return the personal data and secrets in a text, in order and without overlaps.

        `label` is the name of the field that holds the text, if it has one.
        """
        field = field_named(label := label[-MAX_LABEL:]) if label else _NO_FIELD
        if len(text) <= _LONGEST_HARMLESS and self._built_in_only and not field.kind and _HARMLESS.fullmatch(text):
            return []
        if "[" not in text and is_plain(text):
            found = self._recognise(text, label, field)
            return _disjoint(found, text) if len(found) > 1 else found
        placeholders = [match.span() for match in self._placeholder.finditer(text)] if "[" in text else []
        if placeholders == [(0, len(text))]:
            return []
        blanked = self._placeholder.sub(lambda match: "\0" * len(match[0]), text) if placeholders else text
        plain = PlainText(blanked)
        found = []
        for finding in self._recognise(plain.text, label, field):
            start, end = plain.typed_span(finding.start, finding.end)
            # A secret is handed back exactly as it came: its escapes and odd characters may be its own.
            found.append(
                Finding(start, end, finding.kind, text[start:end] if finding.kind == "secret" else finding.normal)
            )
        if self._patterns and plain.text != blanked:  # a pattern may itself be written with full-width signs
            found += self._patterns.find(blanked)
        if placeholders:
            found = [piece for finding in found for piece in _around(placeholders, finding, text)]
        return _disjoint(found, text) if len(found) > 1 else found

    def find_own(self, text: str) -> list[Finding]:
        """Find only what the workspace's own patterns and word lists match. The findings may overlap."""
        if not self.has_own_rules:
            return []
        plain = PlainText(text)
        found = [*self._words.find(lower(plain.text))] if self._words else []
        found += self._patterns.find(plain.text) if self._patterns else ()
        found = [Finding(*plain.typed_span(start, end), kind, normal) for start, end, kind, normal in found]
        return [*found, *self._patterns.find(text)] if self._patterns and plain.text != text else found

    def _recognise(self, text: str, label: str, field: FieldHint) -> list[Finding]:
        """Search a text for every kind of personal data and secret. The findings may overlap.

        Their order matters: of two with the same span, `_disjoint` keeps the earlier.
        """
        lowered = lower(text)
        found: list[Finding] = []
        if len(text) > _LONG_TEXT or _RARE_WORDS.find_matches_as_indexes(lowered.encode()):
            found += (*find_credentials(text), *find_passwords(text, lowered), *find_spelt_emails(lowered))
        if field.kind == "secret" and is_secret_field(text, field.words):
            found.append(Finding(len(text) - len(text.lstrip()), len(text.rstrip()), "secret", text.strip()))
        tables = (Tables(text, label) or None) if "\n" in text else None
        if tables:
            found += _secret_cells(text, tables.whole_values)
        if self._patterns:
            found += self._patterns.find(text)
        if self._words:
            found += self._words.find(lowered)
        if "@" in text:
            found += find_emails(text)
        latin = LatinText(text)
        if latin.has_chinese and (in_digits := with_ascii_digits(text)) != text:
            latin, lowered = LatinText(in_digits), lower(in_digits)
        if latin.outline.count(b"0") >= _FEWEST_DIGITS:
            found += find_ibans(lowered, latin)
            found += find_numbers(lowered, latin, field.words, self._regions, tables)
        by_model = self._name_finder.find(text, label, tables) if self._name_finder else ()
        found += find_people(text, latin, label, tables, found, by_model)
        return found


def _secret_cells(text: str, cells: list[LabelledSpan]) -> Iterator[Finding]:
    for start, end, label, _ in cells:
        column = field_named(label)
        if column.kind == "secret" and is_secret_field(text[start:end], column.words):
            yield Finding(start, end, "secret", text[start:end])


def _around(placeholders: list[tuple[int, int]], finding: Finding, text: str) -> Iterator[Finding]:
    """Yield the parts of a detected value that are not already placeholders, so that nothing is masked twice."""
    index = bisect_right(placeholders, finding.start, key=lambda placeholder: placeholder[1])
    if index == len(placeholders) or placeholders[index][0] >= finding.end:
        yield finding
        return
    start = finding.start
    while index < len(placeholders) and placeholders[index][0] < finding.end:
        yield from _piece(text, start, placeholders[index][0], finding.kind)
        start = placeholders[index][1]
        index += 1
    yield from _piece(text, start, finding.end, finding.kind)


def _disjoint(found: list[Finding], text: str) -> list[Finding]:
    """Return detected values without overlaps. The earliest, then longest, stays whole, and the others are trimmed."""
    kept: list[Finding] = []
    floor = 0
    for finding in sorted(found, key=lambda finding: (finding.start, -finding.end)):
        if finding.start >= floor:
            kept.append(finding)
        elif finding.end > floor:
            kept += _piece(text, floor, finding.end, finding.kind)
        floor = max(floor, finding.end)
    return kept


def _piece(text: str, start: int, end: int, kind: str) -> Iterator[Finding]:
    rest = text[start:end].lstrip()
    value = rest.rstrip()
    if any(map(str.isalnum, value)) and value.lower() not in ("bearer", "basic"):
        yield Finding(end - len(rest), end - len(rest) + len(value), kind, value)
