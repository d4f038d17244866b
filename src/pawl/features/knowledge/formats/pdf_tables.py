"""Marking the columns of a PDF's tables, which the file records only as the positions of words."""

import re
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeAlias

Cells: TypeAlias = Sequence[re.Match[str]]
"""One line's cells, each with its position."""

_GAP = 3
"""The fewest spaces between two columns."""
_CELL = re.compile(rf"\S+(?: {{1,{_GAP - 1}}}\S+)*")


def with_columns(text: str, layout: str) -> str:
    """Write each table row in a page's `text` as `| a | | c |`, so that an empty cell shifts no value.

    `layout` is the same page with its words spaced as they are printed. Prose that is set in columns stays as it is,
    because there a printed line is not a line of `text`.
    """
    lines = text.splitlines()
    known = set(map(_without_spaces, lines))
    printed = [list(_CELL.finditer(line)) for line in layout.splitlines() if line.strip()]
    marked: dict[str, deque[str]] = defaultdict(deque)
    for is_table, rows in groupby(printed, lambda row: len(row) > 1 and _without_spaces(row[0].string) in known):
        for row, values in _in_columns(list(rows)) if is_table else ():
            marked[_without_spaces(row[0].string)].append(f"| {' | '.join(values)} |")
    return "\n".join(waiting.popleft() if (waiting := marked.get(_without_spaces(line))) else line for line in lines)


def _in_columns(rows: Sequence[Cells]) -> Iterator[tuple[Cells, list[str]]]:
    """Yield each row with one value for each column, or nothing if the first row does not match the columns."""
    starts: list[int] = []
    end = -_GAP
    for left, right in sorted(cell.span() for row in rows for cell in row):
        if left - end >= _GAP:
            starts.append(left)
        end = max(end, right)
    has_empty_corner = len(starts) > 1 and rows[0][0].start() >= starts[1]
    if len(rows) < 2 or len(starts) != len(rows[0]) + has_empty_corner:
        return
    for row in rows:
        columns: list[list[str]] = [[] for _ in starts]
        for cell in row:
            columns[bisect(starts, cell.start()) - 1].append(cell[0])
        yield row, [" ".join(words) for words in columns]


def _without_spaces(line: str) -> str:
    return "".join(line.split())
