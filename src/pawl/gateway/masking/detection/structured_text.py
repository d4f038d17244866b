"""Finding labelled values in structured text: JSON, XML, YAML, query strings, forms and tables."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from pawl.gateway.masking.detection.fields import (
    OTHER,
    LabelledSpan,
    cue_of_label,
    field_named,
    is_header,
    is_informative,
    labels_of,
)
from pawl.gateway.masking.detection.text_forms import Span

_FLAT_OBJECT = re.compile(r"\{\s*+\"[^{}\[\]]{0,2000}+\}")
_QUOTED_KEY = re.compile(r'"([^"]{1,48}+)" ?:')
_STRUCTURE = re.compile(r"[:=>{}\[\]\n](?:(?<=[:=>])(?<![0-9]{2}.)(?![/=])|(?<=[{}\[\]])|(?<=\n)[ \t\r]*\n)")
_AFTER_KEY = {
    ":": re.compile(r":(?<![0-9]{2}:)(?![/=])"),
    "=": re.compile("=(?!=)"),
    "</": re.compile(r">(?=[^<>]{1,200}+</)"),
}
_KEY_BACKWARDS = re.compile(r"""[ *]{0,8}+(?:(["'])([^"'\n]{1,48})\1|(\w[\w'-]{0,31}+(?: [\w'-]{1,20}+){0,2}))""")
_TAG_BACKWARDS = re.compile(r"([\w.-]{1,48}+)(?::\w+)?<")
# After a key: a bracket, or else the first key or tag of a record that it holds.
_OPENING = re.compile(
    r"""[ \t*]{0,40}+(?:(?P<bracket>["']?[{\[])|\s{0,40}+<\w|\r?\n[ \t-]{0,40}+(?P<key>[\w ]{1,32}+:))"""
)
_VALUE = re.compile(
    r"""[ \t*]{0,40}+(?:(?P<opens>["']?[{\[])|(?P<quote>["'])(?P<quoted>(?s:.){0,300}?)(?P=quote)(?!\w| \w+["'])"""
    r"|(?:\r?\n[ \t]{0,16})?(?P<bare>[^\n<|;&。；]{0,200}))"
)
_NEXT_KEY = re.compile(
    r"[,， \t\r\xa0.!?](?:(?<![.!?])\s*+(?:- )?(?:[A-Z][a-z]++ (?=[a-z]))?[^\W\d][\w-]{0,24}+[:=]"
    r"|(?<=\t)|(?<= ) {2}|(?<=[.!?]) (?<!\b\w\w. )(?<!\b\w. ))"
)
_LISTED = re.compile(r"""\s*+(["'])([^"'\n]{1,200})\1\s*+,?""")
_MAX_DEPTH = 64


class _Record:
    def __init__(self, parent: str) -> None:
        self.parent = parent
        self.members: dict[str, list[LabelledSpan]] = {}

    def close(self) -> list[LabelledSpan]:
        """Return a parsed record's values with their field names, refined by its other keys, and empty the record."""
        members, self.members = self.members, {}
        if not any(members.values()):
            return []
        return [
            # On a form, `Name:` is a person's unless the other lines say otherwise.
            LabelledSpan(start, end, "personal name" if label == "Name" and not is_delimited else label, is_delimited)
            for label, values in zip(labels_of(self.parent, tuple(members)), members.values(), strict=True)
            for start, end, _, is_delimited in values
        ]


def record_values(text: str, label: str) -> list[LabelledSpan]:
    """Find the possible names and addresses in JSON, XML, YAML or forms inside a text, even truncated ones."""
    cells: list[LabelledSpan] = []
    for needed, after_key in _AFTER_KEY.items():
        if needed not in text:
            continue
        position = 0
        while sign := after_key.search(text, position):
            position = sign.end()
            if _may_hold_a_person(_key_before(text, sign.start())):
                start, position = _paragraph_around(text, position)
                cells += _read_paragraph(text, start, position, label)
    return cells


def _paragraph_around(text: str, position: int) -> Span:
    """Return the paragraph around a position. No record goes on over an empty line."""
    start = text.rfind("\n\n", 0, position)
    end = text.find("\n\n", position)
    return max(0, start), end if end >= 0 else len(text)


def _read_paragraph(text: str, position: int, end: int, label: str) -> list[LabelledSpan]:
    cells: list[LabelledSpan] = []
    stack, opened_by = [_Record(label)], ""
    while sign := _STRUCTURE.search(text, position, end):
        record, (at, position), character = stack[-1], sign.span(), sign[0][0]
        if character in "{[":
            parent, opened_by = labels_of(record.parent, (opened_by,))[0] if opened_by else record.parent, ""
            if (flat := _FLAT_OBJECT.match(text, at)) and _is_impersonal(parent, flat[0]):
                position = flat.end()
            elif len(stack) < _MAX_DEPTH:
                stack.append(_Record(parent))
        elif character in "}]":
            cells += (stack.pop() if len(stack) > 1 else record).close()
        elif character == "\n":
            cells += record.close()
            record.parent = label if len(stack) == 1 else record.parent
        elif key := _key_before(text, at):
            if key in record.members:
                cells += record.close()
            opening = _OPENING.match(text, position)
            if opening and opening["bracket"]:
                opened_by = key
            elif opening and (character == ">" or opening["key"]):
                cells += record.close()
                record.parent = key
                continue
            record.members[key] = [*_values(text, position, is_tag=character == ">")] if _may_hold_a_person(key) else []
    return cells + [cell for record in stack for cell in record.close()]


def _key_before(text: str, sign: int) -> str:
    backwards = (_TAG_BACKWARDS if text[sign] == ">" else _KEY_BACKWARDS).match(text[max(0, sign - 56) : sign][::-1])
    return backwards[backwards.lastindex or 0][::-1] if backwards else ""


def _is_impersonal(parent: str, flat_object: str) -> bool:
    """Tell whether a JSON object needs no search: none of its keys suggests personal data, and it nests no object."""
    keys = tuple(_QUOTED_KEY.findall(flat_object))
    return flat_object.count(":") == len(keys) and _are_impersonal(parent, keys)


@lru_cache(maxsize=256)
def _are_impersonal(parent: str, keys: tuple[str, ...]) -> bool:
    return not any(field_named(label).kind for label in labels_of(parent, keys))


@lru_cache(maxsize=4096)
def _may_hold_a_person(key: str) -> bool:
    """Tell whether a key could label a name or an address in any record."""
    labels = (key, *(labels_of(parent, (key, "street"))[0] for parent in ("address", "name")))
    return any(field_named(label).kind in ("name", "address") for label in labels)


def _values(text: str, position: int, *, is_tag: bool) -> Iterator[LabelledSpan]:
    if not (value := _VALUE.match(text, position)):
        return
    if value["opens"] == "[":
        position = value.end()
        while listed := _LISTED.match(text, position):
            position = listed.end()
            yield LabelledSpan(*listed.span(2), "")
    elif value["quoted"]:
        yield LabelledSpan(*value.span("quoted"), "")
    elif bare := value["bare"]:
        following = _NEXT_KEY.search(bare, 1)
        length = len(bare[: following.start() if following else None].rstrip(" \r,，.}])"))
        yield LabelledSpan(value.start("bare"), value.start("bare") + length, "", is_delimited=is_tag)


# Tables

_HEADING = r" *+(?:[^\n,;\t|{}=@ ]{1,48}+ *+){0,5}+"
_HEADER = re.compile(rf"\n(?=[^\n,;\t|]*+[^\n]++\n){_HEADING}([,;\t|])(?:{_HEADING}\1)*+{_HEADING}(?=\n)")
_ONE_COLUMN = re.compile(r'"?(\w[\w -]{0,30}+)"?\r?\n')
_RULE = re.compile(r"[ \t|:+]*+--[ \t|:+-]*+\r?(?:\n|\Z)")
_LINE = re.compile(r"[^\r\n]+")
_VALUE_HEADINGS = ("value", "values", "值", "内容")


class _Row(NamedTuple):
    start: int
    edges: list[int]
    """The position of the delimiter that ends each cell."""
    labels: tuple[str, ...]


class Tables:
    """The CSV, TSV and Markdown tables in one text. An instance is false if there are none.

    The `csv` module cannot be used, because it does not say where in the text a cell is.
    """

    def __init__(self, text: str, label: str) -> None:
        """Find the tables in `text`, whose own field is named `label`."""
        self._text = text
        self._rows: list[_Row] = []
        self._starts: list[int] = []
        self.whole_values: list[LabelledSpan] = []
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

    def cell_at(self, position: int) -> LabelledSpan | None:
        row = self._rows[bisect_right(self._starts, position) - 1]
        column = bisect_right(row.edges, position)
        return self._cell(row, column) if row.start <= position and column < len(row.edges) else None

    def within_cells(self, spans: list[Span]) -> list[Span]:
        """Return the spans, each cut off at the end of the table cell in which it begins."""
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
        """Read a table with one field per row, its name in `column` and its value in the next. Return where it ends."""
        rows = []
        while len(edges := _edges(self._text, position, delimiter)) > column + 1:
            rows.append((position, edges, self._values(position, edges)[column].strip("*`")))
            position = edges[-1] + 1
        for (start, edges, _), label in zip(rows, labels_of("", tuple(name for *_, name in rows)), strict=True):
            labels = ("",) * (column + 1) + (label,)
            self._add(_Row(start, edges[: column + 2], labels), [column + 1] if field_named(label).kind else [])
        return position

    def _read_single_column(self, header: re.Match[str]) -> None:
        """Read a text as a one-column table, unless long lines suggest that it is prose under a title."""
        if header[1].count(" ") > 1 or not is_informative(header[1]):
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
        """Add a table row with more cells than headings, treating ", " (as in an address) as text within a cell."""
        joined = [edge for edge in edges[:-1] if self._text[edge + 1 : edge + 2] != " "] + edges[-1:]
        if len(joined) != len(labels):  # the last cell takes what is left
            joined = [*edges[: len(labels) - 1], edges[-1]]
            labels = tuple(label if cue_of_label(field_named(label).words).topic != OTHER else "" for label in labels)
        self._add(
            _Row(start, joined, labels), [column for column, label in enumerate(labels) if field_named(label).kind]
        )

    def _cell(self, row: _Row, column: int) -> LabelledSpan:
        start = row.edges[column - 1] + 1 if column else row.start
        written = self._text[start : row.edges[column]]
        value = written.strip()
        start += written.find(value)
        is_quoted = len(value) > 1 and value[0] == value[-1] == '"'
        return LabelledSpan(start + is_quoted, start + len(value) - is_quoted, row.labels[column])

    def _values(self, start: int, edges: list[int]) -> tuple[str, ...]:
        starts = [start, *(edge + 1 for edge in edges)]
        return tuple(self._text[start:end].strip(' \r"') for start, end in zip(starts, edges, strict=False))


def _has_columns(text: str, row: int, delimiter: str, expected: int) -> bool:
    """Tell whether the row below a possible header has enough cells. Most prose fails this quickly."""
    end = text.find("\n", row + 2)
    return (
        text.count(delimiter, row, end if end >= 0 else None) >= max(1, expected - 1) or text.find('"', row, end) >= 0
    )


def _end_of_table(text: str, position: int, delimiter: str, delimiters: int) -> int:
    """Return the end of a table whose headings suggest no personal data, so none of its rows is taken for a header."""
    while (end := text.find("\n", position)) >= 0 and text.count(delimiter, position, end) >= delimiters:
        if text.count(delimiter, position, end) > delimiters and text.find('"', position, end) < 0:
            break
        position = end + 1
    return position


def _edges(text: str, start: int, delimiter: str) -> list[int]:
    """Return where each cell of a row ends. A quoted cell may hold delimiters and line breaks."""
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
