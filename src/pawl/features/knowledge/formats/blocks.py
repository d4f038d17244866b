"""What every format is read into."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pawl.domain.errors import InvalidRequest

MAX_CHARS = 4_000_000
TOO_LONG = f"It holds more than {MAX_CHARS:,} characters. Split it."

_MAX_HEADING_CHARS = 100
_JUNK = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\xad\u200b\ufeff\ud800-\udfff]")


class Unreadable(InvalidRequest):
    """The fault is one file's. The message does not name it."""

    code = "document_unreadable"


class Block(NamedTuple):
    text: str
    heading: str = ""
    """With those above it."""
    page: int | None = None


class Outline:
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
