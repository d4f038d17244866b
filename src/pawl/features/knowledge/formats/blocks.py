"""The blocks of text that every file format is read into, and how a table's rows become text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple, TypeAlias

from pawl.domain.errors import InvalidRequest

MAX_CHARS = 4_000_000
TOO_LONG = f"It holds more than {MAX_CHARS:,} characters. Split it."

_MAX_HEADING_CHARS = 100
_JUNK = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\xad\u200b\ufeff\ud800-\udfff]")
MAX_SPAN = 1000
MAX_CELLS = 2_000_000


class Unreadable(InvalidRequest):
    """A file's text cannot be extracted. The message does not name the file."""

    code = "document_unreadable"


class Block(NamedTuple):
    """A piece of a document's text, with its heading and page number."""

    text: str
    heading: str = ""
    """The heading over the text, after its parent headings, joined by " > "."""
    page: int | None = None


class BlockBuilder:
    """Collects a document's paragraphs, each with its headings. A heading with nothing under it is kept as text."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._headings: dict[int, str] = {}
        self._is_bare = False
        self._chars = 0

    def heading(self, level: int, text: str) -> None:
        if not (text := " ".join(_JUNK.sub("", text).split())):
            return
        if len(text) > _MAX_HEADING_CHARS:  # a paragraph in a heading's style
            self.text(text)
            return
        if self._is_bare and level <= max(self._headings):
            self._keep_bare_heading()
        self._headings = {above: title for above, title in self._headings.items() if above < level} | {level: text}
        self._is_bare = True

    def text(self, text: str, page: int | None = None) -> None:
        text = "\n".join(" ".join(line.split()) for line in _JUNK.sub("", text).splitlines()).strip()
        self._chars += len(text)
        if self._chars > MAX_CHARS:
            raise Unreadable(TOO_LONG)
        if text or page:
            self._blocks.append(Block(text, " > ".join(self._headings.values()), page))
            self._is_bare = False

    def paragraphs(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.text(text)

    def finish(self) -> list[Block]:
        if self._is_bare:
            self._keep_bare_heading()
        return self._blocks

    def _keep_bare_heading(self) -> None:
        self.text(self._headings[max(self._headings)])


class Cell:
    def __init__(self, text: str = "", *, is_header: bool = False) -> None:
        self.text = " ".join(text.split())
        self.is_header = is_header


Row: TypeAlias = Sequence[Cell]
"""A table row, with one entry for each column. A merged cell is one object, repeated."""


class CellBudget:
    """Limits the table cells of one file, since a few bytes of markup can describe millions."""

    def __init__(self) -> None:
        self._left = MAX_CELLS

    def spend(self, cells: int) -> None:
        self.check(cells)
        self._left -= cells

    def check(self, cells: int) -> None:
        if cells > self._left:
            raise Unreadable(f"Its tables have more than {MAX_CELLS:,} cells, counting those merged. Split it.")


def lay_out(rows: Iterable[Iterable[tuple[Cell, int, int]]], budget: CellBudget) -> Iterator[Row]:
    """Place table cells in columns as a browser does. Each comes with the number of columns and rows that it spans."""
    reaching: dict[int, tuple[Cell, int]] = {}  # by column: a cell, and the first row that it does not cover
    for number, cells in enumerate(rows):
        reaching = {column: entry for column, entry in reaching.items() if entry[1] > number}
        column = 0
        for cell, columns, height in cells:
            while column in reaching:
                column += 1
            budget.check(column + columns)
            reaching |= dict.fromkeys(range(column, column + columns), (cell, number + height))
        width = max(reaching, default=-1) + 1
        budget.spend(width)
        yield [reaching[place][0] if place in reaching else Cell() for place in range(width)]


def lines_of(rows: Sequence[Row]) -> Iterator[str]:
    """Yield a line of text for each table row, with every value after its column's name.

    The first row with several values is the header, if it is marked as one or the table is wide.
    """
    start = next((number for number, row in enumerate(rows) if len(_texts(row)) > 1), len(rows))
    header = _header(rows[start:])
    if sum(len(cell.text) for row in header for cell in row) > MAX_CHARS:
        raise Unreadable(TOO_LONG)
    names = [" / ".join(dict.fromkeys(_texts(column))) for column in zip(*header, strict=True)]
    is_marked = bool(header) and _is_marked(header[0])
    for number, row in enumerate(rows):
        fits = len(row) <= len(names) or is_marked  # an unmarked first row that is narrower may be no header at all
        if fits and number >= start + len(header) and len(set(row)) > 1:
            named = zip(chain(names, repeat("")), row, strict=False)
            pairs = dict.fromkeys((name, cell) for name, cell in named if cell.text)
            if sum(len(name) + len(cell.text) for name, cell in pairs) > MAX_CHARS:
                raise Unreadable(TOO_LONG)
            yield "; ".join(f"{name}: {cell.text}" if name else cell.text for name, cell in pairs)
        else:
            yield " | ".join(_texts(row))


def _header(rows: Sequence[Row]) -> Sequence[Row]:
    """Return the leading rows of a table that name its columns."""
    if not rows or not (_is_marked(rows[0]) or any(len(set(row)) > 2 for row in rows)):
        return []
    height = 1
    while height < len(rows) - 1 and _continues_header(rows[height - 1], rows[height]):
        height += 1
    # A cell that reaches down into the values is a value itself.
    reaches_down = height < len(rows) and any(cell.text for cell in set(rows[0]) & set(rows[height]))
    return [] if reaches_down and not _is_marked(rows[0]) else rows[:height]


def _continues_header(above: Row, row: Row) -> bool:
    """Tell whether a table row subdivides the merged headings above it, as months do under a quarter."""
    if len(above) != len(row):
        return False
    below: dict[Cell, set[Cell]] = {}
    for heading, cell in zip(above, row, strict=True):
        below.setdefault(heading, set()).add(cell)
    undivided = [(heading, *cells) for heading, cells in below.items() if len(cells) == 1]
    if len(undivided) == len(below):
        return False
    holds_no_value = all(cell is heading or not (cell.text and heading.text) for heading, cell in undivided)
    return _is_marked(row) or (bool(undivided) and holds_no_value)


def _is_marked(row: Row) -> bool:
    return all(cell.is_header for cell in row if cell.text)


def _texts(cells: Iterable[Cell]) -> list[str]:
    return [cell.text for cell in dict.fromkeys(cells) if cell.text]
