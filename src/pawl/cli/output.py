"""Prints to the terminal. Text from users, models and tools is escaped, and is never read as markup.

Rich and pydantic are imported on first use, because `pawl --help` imports this module.
"""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from pawl.domain.errors import PawlError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

STATUS_STYLES = {"succeeded": "green", "approved": "green", "failed": "red", "killed": "red", "in_doubt": "red"}

_PIPE_WIDTH = 200


def visible(text: str) -> str:
    """Escape the characters that could move the terminal's cursor, hide text or reverse its direction."""
    if text.isprintable():
        return text
    return "".join(ascii(character)[1:-1] if _is_hidden(character) else character for character in text)


def _is_hidden(character: str) -> bool:
    return character != "\n" and unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")


def one_line(text: str) -> str:
    """Escape the text and its line breaks, so that it cannot imitate further lines of Pawl's own output."""
    return visible(text).replace("\n", "\\n")


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    screen = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not screen.is_terminal:
        screen.width = _PIPE_WIDTH
    return screen


def say(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    from rich.text import Text

    console(stderr=stderr).print(Text(visible(text), style), soft_wrap=True)


def show(grid: "Table") -> None:
    """Print a table without the trailing spaces that Rich pads its lines with."""
    from rich.text import Text

    screen = console()
    for segments in screen.render_lines(grid, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        screen.print(line)


def emit(value: object, *, indent: int | None = 2) -> None:
    """Print a model or plain data as JSON. It is all ASCII, so it cannot hold a terminal escape sequence."""
    from pydantic import BaseModel

    plain = value.model_dump(mode="json") if isinstance(value, BaseModel) else value
    print(json.dumps(plain, indent=indent), flush=True)


def error(failure: PawlError | OSError, *, as_json: bool) -> None:
    """Print an expected failure to standard error and, with `as_json`, also as JSON to standard output."""
    if as_json:
        emit({"error": str(failure), "code": failure.code if isinstance(failure, PawlError) else "os_error"})
    say(str(failure), "red", stderr=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str, cursor: str | None = None) -> None:
    """Print a table, or `empty` if it has no rows. The first column is never wrapped, so that ids can be copied."""
    from rich.table import Table

    grid = Table(box=None, pad_edge=False, header_style="dim")
    for index, header in enumerate(headers):
        grid.add_column(header, overflow="fold", no_wrap=index == 0)
    for row in rows:
        grid.add_row(*map(_cell, row))
    if grid.row_count:
        show(grid)
    else:
        say(empty, "dim")
    if cursor:
        say(f"There are more: --cursor {cursor}", "dim")


def diff(lines: Iterable[str]) -> None:
    for line in lines:
        say(one_line(line), {"+": "green", "-": "red"}.get(line[0], "dim"))


def fields(*pairs: tuple[str, object]) -> None:
    """Print labelled values in two columns, leaving out the empty ones."""
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in pairs:
        if value not in (None, ""):
            grid.add_row(Text(one_line(label)), _cell(value))
    show(grid)


def _cell(value: object) -> "Text":
    from rich.text import Text

    if value is None:
        return Text()
    text = f"{value:%Y-%m-%d %H:%M:%S}Z" if isinstance(value, datetime) else str(value)
    return Text(one_line(text), STATUS_STYLES.get(text, ""))
