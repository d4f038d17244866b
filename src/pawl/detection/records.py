"""Tables and `key: value` records inside a text, read as values with the labels of their fields."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

from pawl.detection.cues import cue_before
from pawl.detection.fields import field_named, labels_of


class Cell(NamedTuple):
    start: int
    end: int
    label: str
    is_delimited: bool = True
    """If not, the value may end before `end`, and the sentence go on."""


_HEADING = r'[ \t]{0,40}?"?(?:[^\W\d][^\n,;\t|"{}=:]{0,47}+)?"? *+'
_HEADER = re.compile(rf"\n(?={_HEADING}([,;\t|]))((?:{_HEADING}\1)++{_HEADING})\r?(?=\n)")
_ONE_COLUMN = re.compile(r'\A\ufeff?"?(\w[\w -]{0,30})"?\r?\n')
_RULE = re.compile(r"[ \t|:+-]*--[ \t|:+-]*\r?(?:\n|\Z)")
_LINE = re.compile(r"[^\r\n]+")
_MAX_HEADING_WORDS = 5


def is_header(headings: tuple[str, ...]) -> bool:
    """Whether these are all short phrases, and at least one of them says something about the values below it."""
    return all(_is_heading(heading) for heading in headings) and any(map(_is_telling, labels_of("", headings)))


@lru_cache(maxsize=4096)
def _is_telling(label: str) -> bool:
    named = field_named(label)
    return bool(named.kind) or cue_before("", 0, named.words).direct


def _is_heading(text: str) -> bool:
    return len(text) <= 48 and text.count(" ") < _MAX_HEADING_WORDS and not text[:1].isdigit() and "@" not in text


def table_cells(text: str, label: str) -> list[Cell]:
    """The cells of CSV, TSV and Markdown tables, in order. `label` is that of the whole text."""
    cells: list[Cell] = []
    padded, position = "\n" + text, 0
    while header := _HEADER.search(padded, position):
        delimiter, position = header[1], header.end()
        spans, below = _row(text, header.start(), delimiter)
        headings = tuple(text[start:end] for start, end in spans)
        if sum(map(bool, headings)) > (delimiter != "|") and is_header(headings):
            position = max(position, _read_rows(text, below, delimiter, labels_of(label, headings), cells))
    return cells or _single_column(text)


def cell_at(table: Sequence[Cell], position: int) -> Cell | None:
    index = bisect_right(table, position, key=lambda cell: cell.start) - 1
    return table[index] if index >= 0 and position < table[index].end else None


def _read_rows(text: str, position: int, delimiter: str, labels: tuple[str, ...], cells: list[Cell]) -> int:
    """Add the cells of the rows from `position` on, and return where the table ends."""
    first = len(cells)
    while position < len(text):
        if skipped := _RULE.match(text, position):
            position = skipped.end()
            continue
        spans, below = _row(text, position, delimiter)
        values = tuple(text[start:end] for start, end in spans)
        if len(spans) == 1 and values[0]:
            break
        if len(cells) == first and any(values) and len(spans) < len(labels) - 1:  # two lines of prose
            break
        if len(cells) > first and text.endswith(("\n\n", "\n\r\n"), 0, position) and is_header(values):
            break
        # A row with too many cells has an unquoted delimiter in it, and its columns cannot be told.
        if len(spans) > 1 and not any(values[len(labels) :]):
            cells += [Cell(*span, label) for span, label in zip(spans, labels, strict=False) if span[0] < span[1]]
        position = below
    return position


def _row(text: str, position: int, delimiter: str) -> tuple[list[tuple[int, int]], int]:
    """The span of each cell without its quotes and padding, and the start of the next row.

    The `csv` module cannot be used here, because it does not say where a cell is.
    """
    spans = []
    for cell in _cell_pattern(delimiter).finditer(text, position):
        start, end = cell.span(1 if cell[1] is not None else 2)
        spans.append((start, start + len(text[start:end].rstrip())))
        if cell[3] != delimiter:
            return spans, cell.end()
    return spans, len(text)


@cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    return re.compile(rf' *+(?:"((?:[^"]|""){{0,2000}}+)" *+\r?|([^\n{delimiter}]*+))([\n{delimiter}]|\Z)')


def _single_column(text: str) -> list[Cell]:
    """A text whose first line is nothing but a heading. It may be a document's, so the lines must be short."""
    header = _ONE_COLUMN.match(text)
    if not header or header[1].count(" ") > 1 or not _is_telling(header[1]):
        return []
    most_spaces = 0 if field_named(header[1]).kind == "secret" else 8
    lines = [*_LINE.finditer(text, header.end())]
    if any(line[0].count(" ") > most_spaces or ":" in line[0] for line in lines):
        return []
    return [Cell(line.start() + (quote := line[0][0] == '"'), line.end() - quote, header[1]) for line in lines]


_STRUCTURE = re.compile(r"[:=>{}\[\]\n](?:(?<=[:=>])(?<![0-9]{2}.)(?![/=])|(?<=[{}\[\]])|(?<=\n)[ \t\r]*\n)")
_KEY_BACKWARDS = re.compile(r"""[ *]{0,8}+(?:(["'])([^"'\n]{1,48})\1|(\w[\w'-]{0,31}+(?: [\w'-]{1,20}+){0,2}))""")
_TAG_BACKWARDS = re.compile(r"()()([\w.-]{1,48}+)(?::\w+)?<")
_VALUE = re.compile(
    r"""[ \t*]{0,40}+(?:(?P<opens>["']?[{\[])|(?P<quote>["'])(?P<quoted>(?s:.){0,300}?)(?P=quote)(?!\w| \w+["'])"""
    r"|(?P<below>\r?\n[ \t]{0,16})?(?P<bare>[^\n<|;&。；]{0,200}))"
)
_NEXT_KEY = re.compile(
    r"(?:[,，\s]|\A)\s*+(?:- )?(?:[A-Z][a-z]+ (?=[a-z]))?[^\W\d][\w-]{0,24}+[:=]|\t| {3}|[.!?] (?<!\b\w\w. )(?<!\b\w. )"
)
_LISTED = re.compile(r"""\s*+(["'])([^"'\n]{1,200})\1\s*+,?""")
_MAX_DEPTH = 64


@dataclass
class _Record:
    parent: str
    members: dict[str, list[Cell]] = field(default_factory=dict)

    def close(self) -> Iterator[Cell]:
        """Its values, now that all its keys are known. It is empty afterwards."""
        members, self.members = self.members, {}
        if not any(members.values()):
            return
        for label, values in zip(labels_of(self.parent, tuple(members)), members.values(), strict=True):
            for value in values:
                is_form = label == "Name" and not value.is_delimited
                yield value._replace(label="personal name" if is_form else label)


def record_values(text: str, label: str) -> Iterator[Cell]:
    """The values in JSON, XML, YAML, query strings and forms, even if the text is cut short. They are not in order."""
    stack, opened_by = [_Record(label)], ""
    for sign in _STRUCTURE.finditer(text):
        record, at = stack[-1], sign.start()
        if sign[0] in "{[":
            if len(stack) < _MAX_DEPTH:
                stack.append(_Record(labels_of(record.parent, (opened_by,))[0] if opened_by else record.parent))
            opened_by = ""
        elif sign[0] in "}]":
            yield from (stack.pop() if len(stack) > 1 else record).close()
        elif sign[0][0] == "\n":
            yield from record.close()
            record.parent = label if len(stack) == 1 else record.parent
        elif backwards := (_TAG_BACKWARDS if sign[0] == ">" else _KEY_BACKWARDS).match(
            text[max(0, at - 56) : at][::-1]
        ):
            key = (backwards[2] or backwards[3])[::-1]
            if key in record.members:
                yield from record.close()
            if not (value := _VALUE.match(text, at + 1)):
                continue
            if value["opens"]:
                opened_by = key
            elif (value["below"] and _NEXT_KEY.match(value["bare"])) or (sign[0] == ">" and value["bare"] == ""):
                yield from record.close()
                record.parent = key
                continue
            record.members[key] = [*_values(value, is_tag=sign[0] == ">")] if _may_hold_a_person(key) else []
    for record in stack:
        yield from record.close()


@lru_cache(maxsize=4096)
def _may_hold_a_person(key: str) -> bool:
    labels = (key, *(labels_of(parent, (key, "street"))[0] for parent in ("address", "name")))
    return any(field_named(label).kind in ("name", "address") for label in labels)


def _values(value: re.Match[str], *, is_tag: bool) -> Iterator[Cell]:
    if value["opens"] == "[":
        position = value.end()
        while listed := _LISTED.match(value.string, position):
            position = listed.end()
            yield Cell(*listed.span(2), "")
    elif value["quoted"]:
        yield Cell(*value.span("quoted"), "")
    elif bare := value["bare"]:
        following = _NEXT_KEY.search(bare, 1)
        length = len(bare[: following.start() if following else None].rstrip(" \r,，.}])"))
        yield Cell(value.start("bare"), value.start("bare") + length, "", is_delimited=is_tag)
