"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")


def csv_lines(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """Yield the lines of a CSV file, beginning with its headings."""
    yield "\ufeff" + _line(columns)  # without the mark, Excel assumes the machine's legacy encoding
    for row in rows:
        yield _line("" if cell is None else str(cell) for cell in row)


def _line(cells: Iterable[str]) -> str:
    """Write one CSV row. A cell that starts like a formula gets an apostrophe, so that it is not run."""
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(f"'{cell}" if _FORMULA.match(cell) else cell for cell in cells)
    return line.getvalue()
