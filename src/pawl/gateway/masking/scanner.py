"""Finds the values to mask in events and JSON. It needs no database, so it can run before a transaction begins."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from pawl.domain.errors import PawlError
from pawl.domain.placeholders import NAME_AND_ADDRESS, Finding, texts_in
from pawl.domain.values import Json, JsonObject, storable
from pawl.gateway.masking.detection.fields import MAX_LABEL, Certainty, field_named, is_header, labels_of
from pawl.gateway.masking.masked_fields import E, content_of, with_content
from pawl.workspace.sections.masking import Masking

if TYPE_CHECKING:
    from pawl.gateway.masking.detection.detector import Detector

_SMALLEST_SUSPECT_NUMBER = 10**6
_QUICK_CHARS, _CHARS_PER_ITEM = 1000, 20
_NONE: Set[Finding] = frozenset()
_CAPTIONS = ("label", "name", "key", "field")
_COLUMN_KEYS = frozenset({"columns", "cols", "column_names", "columnNames", "header", "headers", "fields"})
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")
_FIELD_NAME = re.compile(r"[a-z_][A-Za-z0-9_]{0,63}")
_JSON_MEMBER = re.compile(r""""([^"\\]{1,64})"\s*:\s*(?:"((?:[^"\\]|\\.)+)|(-?[0-9][0-9.]*))""")
T = TypeVar("T")
_THREADS = ThreadPoolExecutor(32, "pawl-scanner")


class Scanned(str):
    """A string that carries the personal data and secrets that were found in it."""

    __slots__ = ("findings", "is_name", "number", "restricted")

    findings: list[Finding]
    number: int | float | None
    """The JSON number that this text was made from, if any."""
    is_name: bool
    """Whether the text is the name of a field or a tool, and so is not masked just for equalling a masked value."""
    restricted: Set[Finding]
    """The names and addresses in this text that match the workspace's own masking rules, so tools do not get them."""

    @classmethod
    def of(
        cls, text: str, findings: list[Finding], number: int | float | None = None, *, is_name: bool = False
    ) -> Self:
        scanned = cls(text)
        scanned.findings, scanned.number, scanned.is_name, scanned.restricted = findings, number, is_name, _NONE
        return scanned


class Scanner:
    """Runs the detector over events and JSON values, and marks each text with what was found."""

    def __init__(self, settings: Callable[[], Masking], root: Path) -> None:
        """Set up without loading the detector. If `settings` raises, masking fails, but `redact` uses defaults."""
        self._settings = settings
        self._root = root
        self.detector: Callable[[], Detector] = cache(lambda: self._build_detector(settings()))
        self._quick_detector: Callable[[], Detector] = cache(self._build_quick_detector)
        self._prepared: tuple[Masking, Detector] | None = None

    def prepare(self, masking: Masking) -> None:
        """Load the detector for these settings, ready for `use`. Raises `PawlError` if a list or model is missing."""
        detector = self._build_detector(masking)
        detector.load()
        self._prepared = masking, detector

    def use(self, masking: Masking) -> None:
        """Switch to these masking settings for all later scans."""
        if self._prepared is None or self._prepared[0] != masking:
            self.prepare(masking)
        assert self._prepared
        (_, detector), self._prepared = self._prepared, None
        self._settings = lambda: masking
        self.detector = lambda: detector
        self._quick_detector = cache(self._build_quick_detector)

    def without_model(self) -> "Scanner":
        """Return a scanner with the same settings that skips the slow model that recognises people's names."""
        return _ScannerWithoutModel(self)

    def scan_event(self, event: E, fields: Mapping[str, str] | None = None, tool: str = "") -> E:
        """Return an event with its values to mask marked. `fields` maps paths in a tool's result to their kinds."""
        return with_content(event, self.scan_content(content_of(event), fields, tool))

    def scan_content(self, content: JsonObject, fields: Mapping[str, str] | None = None, tool: str = "") -> JsonObject:
        content = dict(content)
        for path, value in content.items():
            if path == "turn.calls":
                content[path] = [[self._name(tool), self.scan_arguments(arguments)] for tool, arguments in value]
            elif path.endswith(("error", "because")) and fields:
                content[path] = self._scan_error(value, fields)
            elif path.endswith("result"):
                content[path] = self.scan(value, tool and f"{tool} result", fields)
            else:
                content[path] = self.scan(value)
        return content

    def is_quick(self, *values: Json) -> bool:
        """Tell whether scanning these values takes less time than handing them to another thread."""
        room, unread = _QUICK_CHARS, list(values)
        while unread and room >= 0:
            if isinstance(item := unread.pop(), str):
                room -= len(item)
            elif isinstance(item, (dict, list, tuple)) and (room := room - _CHARS_PER_ITEM * len(item)) >= 0:
                unread += (*item, *item.values()) if isinstance(item, dict) else item
        return room >= 0 and self.detector().is_quick

    def scan_arguments(self, arguments: Mapping[str, Json]) -> Json:
        labelled = zip(arguments.items(), labels_of("", tuple(arguments)), strict=True)
        return {self._name(name): self.scan(value, label) for (name, value), label in labelled}

    def scan(self, value: Json, label: str = "", fields: Mapping[str, str] | None = None) -> Json:
        """Return `value` with each string, and each possibly personal number, annotated with the data to mask."""
        if isinstance(value, str):
            return value if isinstance(value, Scanned) else self._scan_text(value, label, fields)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return self._scan_record(value, label, fields)
        if isinstance(value, (list, tuple)):
            if len(value) > 1 and (headings := _headings(value[0])) and _is_rows(value) and is_header(headings):
                return type(value)(
                    [self.scan(value[0], "", fields), *self._scan_rows(value[1:], labels_of(label, headings), fields)]
                )
            return type(value)([self.scan(item, label, fields) for item in value])
        if not (fields and fields.get("")) and _is_harmless(value, label):
            return value
        return self._scan_text(str(value if value % 1 else int(value)), label, fields, value)  # Excel exports 1.38e10

    def _scan_text(
        self, text: str, label: str, fields: Mapping[str, str] | None, number: int | float | None = None
    ) -> Scanned:
        text, detector = text if text.isascii() else storable(text), self.detector()
        findings = detector.find(text, label)
        if fields and (kind := fields.get("")) and text.strip():
            if [found[:3] for found in findings] != [(0, len(text), kind)]:
                findings = [Finding(0, len(text), kind, text)]
            return self.mark_restricted(Scanned.of(text, findings, number), findings)
        scanned = Scanned.of(text, findings, number)
        return self.mark_restricted(scanned) if findings and detector.has_own_rules else scanned

    def mark_restricted(self, text: Scanned, declared: Sequence[Finding] = ()) -> Scanned:
        """Withhold from tools each name or address that a custom pattern, a word list or `result.mask` matches."""
        names = [found for found in text.findings if found.kind in NAME_AND_ADDRESS]
        text.restricted = _NONE
        if names and (own := [*declared, *self.detector().find_own(text)]):
            spared = () if self._settings().restrict is None else NAME_AND_ADDRESS  # then `restrict` alone decides
            covered = {at for start, end, kind, _ in own if kind not in spared for at in range(start, end)}
            text.restricted = {found for found in names if not covered.isdisjoint(range(found.start, found.end))}
        return text

    def redact(self, text: str) -> str:
        """Replace each detected value with its kind, such as [EMAIL], without keeping the value."""
        pieces, done = [], 0
        for found in self._quick_detector().find(text) if text else ():
            pieces += [text[done : found.start], f"[{found.kind.upper()}]"]
            done = found.end
        return "".join(pieces) + text[done:]

    def _scan_record(self, record: JsonObject, label: str, fields: Mapping[str, str] | None) -> JsonObject:
        scanned, columns = {}, _columns(record)
        for (key, item), own_label in zip(record.items(), labels_of(label, tuple(record)), strict=True):
            below = fields and _below(fields, key)
            if key == "value":  # a form's field says beside its value what that is
                own_label = next((record[name] for name in _CAPTIONS if isinstance(record.get(name), str)), own_label)
            if columns and _is_rows(item):
                scanned[self._key(key, fields)] = self._scan_rows(item, labels_of(own_label, columns), below)
            else:
                scanned[self._key(key, fields)] = self.scan(item, own_label, below)
        return scanned

    def _scan_rows(self, rows: Sequence[Json], labels: tuple[str, ...], fields: Mapping[str, str] | None) -> list[Json]:
        return [
            [self.scan(cell, label, fields) for cell, label in zip(row, chain(labels, repeat("")), strict=False)]
            for row in rows
        ]

    def _name(self, name: str) -> Json:
        """Scan a tool's or argument's name for personal data, unless it is an identifier, which policy must see."""
        return Scanned.of(name, [], is_name=True) if _IDENTIFIER.fullmatch(name) else self.scan(name)

    def _key(self, key: str, fields: Mapping[str, str] | None) -> Json:
        """Scan a JSON key for personal data. Under a `result.mask` path, any key but an identifier is masked."""
        if isinstance(key, Scanned) or not _FIELD_NAME.fullmatch(key):
            return self.scan(key, fields=fields)
        scanned = Scanned.of(key, self.detector().find(key), is_name=True)
        return self.mark_restricted(scanned) if scanned.findings else scanned

    def _scan_error(self, error: str, fields: Mapping[str, str]) -> Scanned:
        """Scan an error message for personal data, also marking quoted JSON values whose key is in `fields`."""
        kinds, text = {path.rpartition(".")[2].casefold(): kind for path, kind in fields.items()}, storable(error)
        named = [
            Finding(*member.span(member.lastindex or 0), kinds[member[1].casefold()], member[member.lastindex or 0])
            for member in _JSON_MEMBER.finditer(text)
            if member[1].casefold() in kinds
        ]
        return self.mark_restricted(Scanned.of(text, [*named, *self.detector().find(text)]), named)

    def _build_detector(self, masking: Masking) -> "Detector":
        from pawl.gateway.masking.detection.detector import Detector  # it compiles hundreds of patterns

        return Detector(masking, self._root)

    def _build_quick_detector(self) -> "Detector":
        """Build a detector for redaction, which neither loads a model nor fails on a bad file."""
        try:
            return self._build_detector(self._settings().model_copy(update={"presidio": None}))
        except PawlError:
            return self._build_detector(Masking())


class _ScannerWithoutModel(Scanner):
    def __init__(self, full: Scanner) -> None:
        self._settings = lambda: full._settings()
        self.detector = lambda: full.detector().without_model
        self._quick_detector = lambda: full._quick_detector()


def _is_harmless(number: float, label: str) -> bool:
    return bool(number % 1) or (number < _SMALLEST_SUSPECT_NUMBER and not field_named(label[-MAX_LABEL:]).kind)


def _columns(record: JsonObject) -> tuple[str, ...]:
    """Return the column headings of a table in JSON, such as `{"columns": [...], "rows": [...]}`, or an empty tuple."""
    if _COLUMN_KEYS.isdisjoint(record):
        return ()
    return next((headings for key in record if key in _COLUMN_KEYS and (headings := _headings(record[key]))), ())


def _headings(row: Json) -> tuple[str, ...]:
    """Read a row of headings, each a text or an object with a `name`. Any other row gives none."""
    if not isinstance(row, list):
        return ()
    names: tuple[Json, ...] = tuple(cell.get("name") if isinstance(cell, dict) else cell for cell in row)
    return names if all(isinstance(name, str) for name in names) else ()


def _is_rows(value: Json) -> bool:
    return isinstance(value, (list, tuple)) and all(isinstance(row, list) for row in value)


def _below(fields: Mapping[str, str], key: str) -> dict[str, str]:
    """Return the paths to mask that lie under `key`, relative to it. The path "" means the whole value."""
    steps = ((path.partition("."), kind) for path, kind in fields.items())
    return {rest: kind for (first, _, rest), kind in steps if not first or first.casefold() == key.casefold()}


def in_scanning_thread(scan: Callable[[], T]) -> asyncio.Future[T]:
    """Run a scan on another thread. The name model can take minutes, so it is kept out of the loop's shared pool."""
    return asyncio.get_running_loop().run_in_executor(_THREADS, copy_context().run, scan)


class Columns:
    """Finds personal data in the columns that a model's SQL reads. It implements `tools.query.backend.ColumnScanner`.

    It runs within the tool's timeout, so it skips the slow model that finds names. Every result is scanned with that
    later.
    """

    def __init__(self, scanner: Scanner) -> None:
        self._scanner, self._quick = scanner, scanner.without_model()

    def labels(self, table: str, columns: Sequence[str]) -> Sequence[str]:
        return labels_of(table, tuple(columns))

    def is_telling(self, name: str) -> bool:
        return is_header((name,))

    def kind_named(self, label: str) -> str | None:
        field = field_named(label)
        return field.kind if field.kind in NAME_AND_ADDRESS and field.certainty is Certainty.SURE else None

    def is_name_of_thing(self, label: str) -> bool:
        return label == "thing name"

    def as_figure(self, number: int) -> Json:
        return Scanned.of(str(number), [], number)

    def find(self, text: str, label: str) -> Sequence[Finding]:
        return self._quick.detector().find(text, label)

    def scan_whole(self, value: Json, kind: str, *, declared: bool) -> Json:
        scanned = self._quick.scan(value, fields={"": kind})
        for text in () if declared else texts_in(scanned):
            if isinstance(text, Scanned):
                self._quick.mark_restricted(text)
        return scanned

    def scan_as_any(self, value: Json, labels: Sequence[str], fields: Mapping[str, str]) -> Json:
        scanned = {label: self._quick.scan(value, label, fields) for label in labels}
        best = max(scanned, key=lambda label: _found_length(scanned[label]))
        found = _found_length(scanned[best])
        if self._scanner.detector().is_quick or (found and found == len(str(value))):
            return scanned[best]
        needs_label = fields or found > _found_length(self._quick.scan(value))
        return self._scanner.scan(value, best, fields) if needs_label else value


def _found_length(scanned: Json) -> int:
    texts = (text for text in texts_in(scanned) if isinstance(text, Scanned))
    return sum(found.end - found.start for text in texts for found in text.findings)
