"""The pieces of Markdown that every page uses."""

import re
from collections.abc import Iterable, Sequence


def one_line(text: str | None) -> str:
    """Join the lines of a docstring."""
    return " ".join((text or "").split())


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table. Line breaks and vertical bars in its cells are made safe."""
    lines = [_row(headings), "|" + "---|" * len(headings), *map(_row, rows)]
    return "\n".join(lines)


def anchor(heading: str) -> str:
    """Return the fragment by which GitHub links to a heading."""
    return "#" + re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(one_line(cell).replace("|", r"\|") for cell in cells) + " |"
