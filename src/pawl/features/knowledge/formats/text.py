"""Reading plain text, Markdown and HTML files into blocks."""

import re
import warnings
from contextlib import suppress
from itertools import groupby, islice

from bs4 import BeautifulSoup, Tag, UnusualUsageWarning
from bs4.dammit import EncodingDetector
from bs4.element import PageElement, PreformattedString
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from pawl.domain.text import decode
from pawl.features.knowledge.formats import blocks
from pawl.features.knowledge.formats.blocks import Block, BlockBuilder, Cell, CellBudget, Row, Unreadable
from pawl.features.knowledge.formats.gb18030 import decode_gb18030

_MAX_TAGS = 300_000
_MAX_WRAPPERS = 8
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n\w+:.*?\n---[ \t]*\n", re.DOTALL)
_SECTIONS = ("thead", "tbody", "tfoot", "table")
_HEADING = re.compile("h[1-6]")
_UNSEEN = re.compile("head|script|style|template|noscript|svg|nav|iframe|select")
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_BREAKING = re.compile(
    "p|div|li|[uod]l|d[dt]|h[1-6r]|pre|blockquote|table|t[rdh]|caption|section|article|main|header|footer|aside"
    "|figure|figcaption|details|summary|address|form|fieldset"
)

warnings.filterwarnings("ignore", category=UnusualUsageWarning)


def read_text(suffix: str, content: bytes) -> list[Block]:
    is_html, outline = suffix in (".html", ".htm"), BlockBuilder()
    text = _decoded(content, is_html).replace("\r\n", "\n").replace("\r", "\n")
    if is_html:
        _read_html(text, outline, CellBudget())
    elif len(text) > blocks.MAX_CHARS:
        raise Unreadable(blocks.TOO_LONG)
    elif suffix in (".md", ".markdown"):
        _read_markdown(_FRONT_MATTER.sub("", text), outline)
    else:
        outline.paragraphs(re.split(r"\n[^\S\n]*\n", text))
    return outline.finish()


def _decoded(content: bytes, is_html: bool) -> str:
    try:
        text = decode(content)
    except UnicodeDecodeError as error:
        if (legacy := _legacy(content, is_html)) is None:
            line = content.count(b"\n", 0, error.start) + 1
            raise Unreadable(
                f"Line {line} is neither UTF-8 nor GB18030: it is damaged, or in another encoding, such as Big5, "
                "Shift-JIS or Windows-1252. Save the file as UTF-8."
            ) from None
        text = legacy
    if text.rstrip("\0").count("\0") > len(text) // 50 + 1:  # exports leave a stray one here and there
        raise Unreadable("It is not text, or it is UTF-16 without a byte order mark. Save it as UTF-8.")
    return text.replace("\0", "")


def _legacy(content: bytes, is_html: bool) -> str | None:
    """Decode a file in the charset that its HTML declares, or as GB18030 if it looks like that. None on failure."""
    declared = EncodingDetector.find_declared_encoding(content, is_html=True) if is_html else None
    if not declared or declared.startswith("utf"):
        return decode_gb18030(content)
    with suppress(UnicodeError, LookupError):
        if declared.startswith("gb"):
            return content.decode("gb18030")
        return content.decode("cp1252" if declared == "iso-8859-1" else declared)
    return None


def _read_markdown(text: str, outline: BlockBuilder) -> None:
    lines, budget = text.split("\n"), CellBudget()
    for node in SyntaxTreeNode(MarkdownIt("commonmark").enable("table").parse(text)).children:
        if node.type == "heading":
            outline.heading(int(node.tag[1]), _words(node))
        elif node.type == "table":
            rows = (row.children for row in node.walk() if row.type == "tr")
            cells = [[Cell(_words(cell), is_header=cell.type == "th") for cell in row] for row in rows]
            outline.paragraphs(blocks.lines_of(cells))
        elif node.type == "html_block":
            _read_html(node.content, outline, budget)
        elif node.map and node.type != "hr":
            outline.text("\n".join(lines[slice(*node.map)]))


def _words(node: SyntaxTreeNode) -> str:
    return "".join(" " if each.type == "html_inline" else each.content for each in node.walk() if not each.children)


def _read_html(text: str, outline: BlockBuilder, budget: CellBudget) -> None:
    if text.count("<") > _MAX_TAGS:
        raise Unreadable(f"It has more than {_MAX_TAGS:,} tags. Split it.")
    page = BeautifulSoup(text, "lxml")
    for tag in page.find_all(_is_unseen):
        tag.extract()
    for tag in page.find_all("br"):
        tag.replace_with("\0")  # which the parser lets no text hold
    pieces: list[str] = []
    ahead: list[PageElement | None] = [None, page]  # a stack, because pages nest deeply. None ends a paragraph.
    while ahead:
        node = ahead.pop()
        if node is None or (isinstance(node, Tag) and _BREAKING.fullmatch(node.name)):
            outline.text(" ".join("".join(pieces).split()).replace("\0", "\n"))
            pieces.clear()
        if not isinstance(node, Tag):
            pieces += [] if node is None or isinstance(node, PreformattedString) else [str(node)]
        elif _HEADING.fullmatch(node.name):
            outline.heading(int(node.name[1]), _inner(node))
        elif node.name == "pre":
            outline.text(node.get_text().replace("\0", "\n"))
        elif node.name == "table" and node.tr and not node.find(("table", "h1", "h2", "h3")):  # else it is for layout
            outline.text(_inner(node.caption, " ") if node.caption else "")
            outline.paragraphs(blocks.lines_of(_html_rows(node, budget)))
        else:
            if _BREAKING.fullmatch(node.name):
                ahead.append(None)
            ahead += reversed(node.contents)


def _html_rows(table: Tag, budget: CellBudget) -> list[Row]:
    """Return an HTML table's rows. Its thead, tbody and tfoot are laid out separately, as no cell spans two."""
    rows: list[Row] = []
    for _, section in groupby(table.find_all("tr"), lambda row: id(_section_of(row))):
        rows += blocks.lay_out((map(_html_cell, row.find_all(("th", "td"))) for row in section), budget)
    return rows


def _section_of(tag: Tag) -> Tag | None:
    """Return the section that holds a row or a cell. A search as far as the root would be slow in a deep page."""
    return next((parent for parent in islice(tag.parents, _MAX_WRAPPERS) if parent.name in _SECTIONS), None)


def _html_cell(tag: Tag) -> tuple[Cell, int, int]:
    def span(attribute: str) -> int:
        digits = re.match(r"\s*\+?([0-9]{1,9})", str(tag.get(attribute, "")))
        return int(digits[1]) if digits else 1

    section = _section_of(tag)
    cell = Cell(_inner(tag, " "), is_header=tag.name == "th" or (section is not None and section.name == "thead"))
    return cell, min(span("colspan") or 1, blocks.MAX_SPAN), span("rowspan") or _MAX_TAGS  # 0 means all that follow


def _inner(tag: Tag, between: str = "") -> str:
    return tag.get_text(between).replace("\0", " ")


def _is_unseen(tag: Tag) -> bool:
    return bool(_UNSEEN.fullmatch(tag.name) or tag.has_attr("hidden") or _HIDING.search(str(tag.get("style", ""))))
