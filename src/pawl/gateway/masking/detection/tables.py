"""CSV, TSV and Markdown tables inside a text, whose headings say what the values below them are.

The `csv` module cannot be used here, because it does not say where in the text a cell is.
"""

import re
from bisect import bisect_right
from functools import cache
from typing import NamedTuple

from pawl.gateway.masking.detection.cues import OTHER, cue_of_label
from pawl.gateway.masking.detection.fields import Cell, field_named, labels_of
from pawl.gateway.masking.detection.latin import Span

_HEADING = r" *+(?:[^\n,;\t|{}=@ ]{1,48}+ *+){0,5}+"
_HEADER = re.compile(rf"\n(?=[^\n,;\t|]*+[^\n]++\n){_HEADING}([,;\t|])(?:{_HEADING}\1)*+{_HEADING}(?=\n)")
_ONE_COLUMN = re.compile(r'"?(\w[\w -]{0,30}+)"?\r?\n')
_RULE = re.compile(r"[ \t|:+]*+--[ \t|:+-]*+\r?(?:\n|\Z)")
_LINE = re.compile(r"[^\r\n]+")
_NOT_IN_A_HEADING = re.compile(r"""@|: |\(['")]|\A(?:TEXT|INTEGER|(?i:varchar.*|character varying.*))\Z""")
_VALUE_HEADINGS = ("value", "values", "值", "内容")
_MAX_HEADING_WORDS = 5


class _Row(NamedTuple):
    start: int
    edges: list[int]
    """Where each cell ends, which is at its delimiter."""
    labels: tuple[str, ...]


class Tables:
    """All the tables of one text. It is false if there are none."""

    def __init__(self, text: str, label: str) -> None:
        """`label` is that of the whole text."""
        self._text = text
        self._rows: list[_Row] = []
        self._starts: list[int] = []
        self.whole_values: list[Cell] = []
        """The cells of those columns that hold names, addresses or secrets."""
        padded, position = "\n" + text, 0
        while header := _HEADER.search(padded, position):
            delimiter, position = header[1], header.end()
            if not _has_columns(text, position, delimiter, header[0].count(delimiter)):
                continue
            headings = self._values(header.start(), _edges(text, header.start(), delimiter))
            named = [heading for heading in headings if heading]
            if len(named) == 2 and named[1].lower() in _VALUE_HEADINGS:
                position = self._read_pairs(position, delimiter, headings.index(named[0]))
            elif len(named) > (delimiter != "|") and is_header(headings):
                position = self._read_rows(position, delimiter, labels_of(label, headings))
            elif (delimiter == "|" or len(named) == len(headings)) and ", " not in header[0]:
                position = _end_of_table(text, position, delimiter, len(headings) - 1)
        if not self._rows and (heading := _ONE_COLUMN.match(text)):
            self._read_single_column(heading)

    def __bool__(self) -> bool:
        return bool(self._rows)

    def cell_at(self, position: int) -> Cell | None:
        row = self._rows[bisect_right(self._starts, position) - 1]
        column = bisect_right(row.edges, position)
        return self._cell(row, column) if row.start <= position and column < len(row.edges) else None

    def within_cells(self, spans: list[Span]) -> list[Span]:
        """Cut each span at the end of the cell in which it begins."""
        cut = [(start, min(end, cell.end) if (cell := self.cell_at(start)) else end) for start, end in spans]
        return [(start, end) for start, end in cut if start < end]

    def _read_rows(self, position: int, delimiter: str, labels: tuple[str, ...]) -> int:
        """Read the rows from `position` on, and return where the table ends."""
        text, is_first, follows_gap = self._text, True, False
        columns = [column for column, label in enumerate(labels) if field_named(label).kind]
        while position < len(text):
            if is_first and (rule := _RULE.match(text, position)):
                position = rule.end()
                continue
            edges = _edges(text, position, delimiter)
            if len(edges) == 1:
                if text[position : edges[0]].strip():
                    break
            elif (is_first and len(edges) < len(labels) - 1) or (
                follows_gap and is_header(self._values(position, edges))
            ):
                break
            elif len(edges) <= len(labels) or not any(self._values(position, edges)[len(labels) :]):
                self._add(_Row(position, edges[: len(labels)], labels), columns)
                is_first = False
            elif not is_first or any(text[edge + 1 : edge + 2] != " " for edge in edges[:-1]):  # else it is prose
                self._add_overlong(position, edges, labels)
            position, follows_gap = edges[-1] + 1, len(edges) == 1
        return position

    def _read_pairs(self, position: int, delimiter: str, column: int) -> int:
        """Read a table of one record, in which `column` holds the names of the fields and the next their values."""
        rows = []
        while len(edges := _edges(self._text, position, delimiter)) > column + 1:
            rows.append((position, edges, self._values(position, edges)[column].strip("*`")))
            position = edges[-1] + 1
        for (start, edges, _), label in zip(rows, labels_of("", tuple(name for *_, name in rows)), strict=True):
            labels = ("",) * (column + 1) + (label,)
            self._add(_Row(start, edges[: column + 2], labels), [column + 1] if field_named(label).kind else [])
        return position

    def _read_single_column(self, header: re.Match[str]) -> None:
        """A first line that is nothing but a heading may be a document's, so the lines below it must be short."""
        if header[1].count(" ") > 1 or not _is_telling(header[1]):
            return
        kind = field_named(header[1]).kind
        lines = [*_LINE.finditer(self._text, header.end())]
        if not any(line[0].count(" ") > (0 if kind == "secret" else 8) or ":" in line[0] for line in lines):
            for line in lines:
                self._add(_Row(line.start(), [line.end()], (header[1],)), [0] if kind else [])

    def _add(self, row: _Row, columns: list[int]) -> None:
        self._rows.append(row)
        self._starts.append(row.start)
        for column in columns:
            if column < len(row.edges) and (cell := self._cell(row, column)).start < cell.end:
                self.whole_values.append(cell)

    def _add_overlong(self, start: int, edges: list[int], labels: tuple[str, ...]) -> None:
        """Add a row that has an unquoted delimiter in a cell. Usually a space follows that one, as in an address."""
        joined = [edge for edge in edges[:-1] if self._text[edge + 1 : edge + 2] != " "] + edges[-1:]
        if len(joined) != len(labels):  # the last cell takes what is left
            joined = [*edges[: len(labels) - 1], edges[-1]]
            labels = tuple(label if cue_of_label(field_named(label).words).topic != OTHER else "" for label in labels)
        self._add(
            _Row(start, joined, labels), [column for column, label in enumerate(labels) if field_named(label).kind]
        )

    def _cell(self, row: _Row, column: int) -> Cell:
        start = row.edges[column - 1] + 1 if column else row.start
        written = self._text[start : row.edges[column]]
        value = written.strip()
        start += written.find(value)
        is_quoted = len(value) > 1 and value[0] == value[-1] == '"'
        return Cell(start + is_quoted, start + len(value) - is_quoted, row.labels[column])

    def _values(self, start: int, edges: list[int]) -> tuple[str, ...]:
        starts = [start, *(edge + 1 for edge in edges)]
        return tuple(self._text[start:end].strip(' \r"') for start, end in zip(starts, edges, strict=False))


def is_header(headings: tuple[str, ...]) -> bool:
    """Whether these are all short phrases, and at least one of them says something about the values below it."""
    return all(map(_is_heading, headings)) and any(map(_is_telling, labels_of("", headings)))


def _has_columns(text: str, row: int, delimiter: str, expected: int) -> bool:
    """A quick test of the row below a possible header, which most lines of prose fail."""
    end = text.find("\n", row + 2)
    return (
        text.count(delimiter, row, end if end >= 0 else None) >= max(1, expected - 1) or text.find('"', row, end) >= 0
    )


def _end_of_table(text: str, position: int, delimiter: str, delimiters: int) -> int:
    """Pass over a table whose headings say nothing, so that none of its rows is taken for a header."""
    while (end := text.find("\n", position)) >= 0 and text.count(delimiter, position, end) >= delimiters:
        if text.count(delimiter, position, end) > delimiters and text.find('"', position, end) < 0:
            break
        position = end + 1
    return position


def _is_heading(text: str) -> bool:
    is_data = bool(_NOT_IN_A_HEADING.search(text)) or (text[:1].isdigit() and not text.startswith("20"))
    return len(text) <= 48 and text.count(" ") < _MAX_HEADING_WORDS and not is_data


def _is_telling(label: str) -> bool:
    named = field_named(label)
    return bool(named.kind) or cue_of_label(named.words).direct


def _edges(text: str, start: int, delimiter: str) -> list[int]:
    """Where each cell of the row ends. A quoted cell may hold delimiters and line breaks."""
    end = text.find("\n", start)
    line = text[start:end] if end >= 0 else text[start:]
    edges, edge = [], start - 1
    if '"' not in line:
        for text_of_cell in line.split(delimiter):
            edge += len(text_of_cell) + 1
            edges.append(edge)
        return edges
    for cell in _cell_pattern(delimiter).finditer(text, start):
        edges.append(cell.start(1))
        if cell[1] != delimiter:
            break
    return edges


@cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    return re.compile(rf' *+(?:"(?:[^"]|""){{0,2000}}+" *+\r?|[^\n{delimiter}]*+)([\n{delimiter}]|\Z)')
