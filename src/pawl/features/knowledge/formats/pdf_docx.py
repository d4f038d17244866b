"""A subprocess that reads a PDF or DOCX file from stdin, and prints its text and headings, or an error, as JSON."""

import io
import json
import re
import resource
import sys
import zipfile
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, TypeAlias

from pawl.features.knowledge.formats.blocks import MAX_SPAN, BlockBuilder, Cell, CellBudget, Row, Unreadable, lines_of

MAX_MEMORY = 2 * 2**30
MAX_UNPACKED = 200 * 2**20
MAX_PAGES = 5000

_WRAPPED_HAN = re.compile("(?<=[\u3400-\u9fff])\n(?=[\u3400-\u9fff])")
_OLE = b"\xd0\xcf\x11\xe0"
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_MARKS = {f"{_W}tab": " ", f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}p": "\n", f"{_W}noBreakHyphen": "-"}
_UNSEEN = ".//w:del | .//w:moveFrom | .//w:r[w:rPr/w:vanish[not(@w:val='0' or @w:val='false')]]"
_SECOND_COPY = ".//*[local-name()='Fallback']"
Cells: TypeAlias = Sequence[re.Match[str]]
"""The cells of one printed line of a PDF, each with its position in the line."""
_GAP = 3
"""The fewest spaces between two columns of a PDF's table."""
_CELL = re.compile(rf"\S+(?: {{1,{_GAP - 1}}}\S+)*")


def _read_pdf(content: bytes, outline: BlockBuilder) -> None:
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(content))
    if reader.is_encrypted and not reader.decrypt(""):
        raise Unreadable("It is encrypted. Save a copy without the password.")
    if len(reader.pages) > MAX_PAGES:
        raise Unreadable(f"It has more than {MAX_PAGES:,} pages. Split it.")
    for number, page in enumerate(reader.pages, 1):
        text = page.extract_text()
        with suppress(Exception):  # layout mode fails on some pages whose text is readable
            text = with_columns(text, page.extract_text(extraction_mode="layout"))
        outline.text(_WRAPPED_HAN.sub("", text), number)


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
    """Yield each row of a PDF's table with one value per column, or nothing if its first row does not fit them."""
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


def _read_docx(content: bytes, outline: BlockBuilder) -> None:
    import docx
    from docx.text.paragraph import Paragraph

    if content.startswith(_OLE):
        raise Unreadable("It is encrypted, or in Word's old format. Save it as .docx, without a password.")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
            raise Unreadable(f"It would unpack to more than {MAX_UNPACKED // 2**20} MiB. Split it.")
    document = docx.Document(io.BytesIO(content))
    for element in document.element.xpath(f"{_UNSEEN} | {_SECOND_COPY}"):
        element.clear()
    _inline_notes(document)
    budget = CellBudget()
    for element in _within(document.element.body, "p", "tbl"):
        if element.tag == f"{_W}tbl":
            outline.paragraphs(lines_of(_docx_rows(element, budget)))
        elif (level := _level(Paragraph(element, document).style)) is not None:
            outline.heading(level, _words(element))
        else:
            outline.text(_words(element))


def _inline_notes(document: Any) -> None:
    """Put the text of each footnote and endnote at its mark, so that it stays with the sentence that it qualifies."""
    from docx.oxml import parse_xml

    for relation in document.part.rels.values():
        kind = relation.reltype.rpartition("/")[2].removesuffix("s")
        if kind not in ("footnote", "endnote") or relation.is_external:
            continue
        notes: Any = parse_xml(relation.target_part.blob)
        for element in notes.xpath(f"{_UNSEEN} | {_SECOND_COPY}", namespaces={"w": _W.strip("{}")}):
            element.clear()
        texts = {note.get(f"{_W}id"): " ".join(_words(note).split()) for note in notes}
        for mark in list(document.element.iter(f"{_W}{kind}Reference")):
            if text := texts.pop(mark.get(f"{_W}id"), None):
                mark.tag, mark.text = f"{_W}t", f" [Note: {text}]"


def _docx_rows(table: Any, budget: CellBudget) -> list[Row]:
    """Place a table's cells in its grid. Word keeps an empty cell wherever a merged one continues."""
    rows: list[Row] = []
    for element in _within(table, "tr"):
        is_header = _setting(element, "trPr", "tblHeader") not in (None, "0", "false", "off")
        above, row = rows[-1] if rows else [], [Cell()] * _span(element, "trPr", "gridBefore")
        for part in _within(element, "tc"):
            if _setting(part, "tcPr", "vMerge") in ("", "continue") and len(row) < len(above):
                cell = above[len(row)]
            elif _setting(part, "tcPr", "hMerge") in ("", "continue") and row:
                cell = row[-1]
            else:
                cell = Cell(_words(part), is_header=is_header)
            row += [cell] * (_span(part, "tcPr", "gridSpan") or 1)
            budget.check(len(row))
        rows.append(row + [Cell()] * _span(element, "trPr", "gridAfter"))
        budget.spend(len(rows[-1]))
    return rows


def _setting(element: Any, group: str, name: str) -> str | None:
    """Return a property of a DOCX table row or cell, or "" if the property has no value."""
    found = element.find(f"{_W}{group}/{_W}{name}")
    return None if found is None else str(found.get(f"{_W}val", ""))


def _span(element: Any, group: str, name: str) -> int:
    return min(int(_setting(element, group, name) or 0), MAX_SPAN)


def _within(parent: Any, *names: str) -> Iterator[Any]:
    """Yield the outermost elements with these tags. python-docx omits those in content controls."""
    for child in parent:
        if child.tag in [_W + name for name in names]:
            yield child
        else:
            yield from _within(child, *names)


def _words(element: Any) -> str:
    """Return an element's text. python-docx would omit tracked insertions and text boxes."""
    return "".join(each.text or "" if each.tag == f"{_W}t" else _MARKS.get(each.tag, "") for each in element.iter())


def _level(style: Any) -> int | None:
    for each in (style, style and style.base_style):
        if each and (named := re.fullmatch(r"heading (\d)|title", (each.name or "").lower())):
            return int(named[1] or 0)
    return None


def _answer(suffix: str, content: bytes) -> object:
    outline = BlockBuilder()
    try:
        (_read_pdf if suffix == ".pdf" else _read_docx)(content, outline)
        return outline.finish()
    except Unreadable as refusal:
        return str(refusal)
    except MemoryError:
        return f"Reading it takes more than {MAX_MEMORY // 2**30} GiB of memory. Split it, or export it again."
    except Exception as error:  # on a damaged file, parsers raise anything
        return f"It is damaged, or is not a {suffix[1:].upper()} file ({type(error).__name__}). Export it again."


if __name__ == "__main__":
    with suppress(ValueError, OSError):  # there is a lower limit already
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    json.dump(_answer(sys.argv[1], sys.stdin.buffer.read()), sys.stdout)
