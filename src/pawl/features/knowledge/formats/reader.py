"""Getting the text out of a file, with the heading or the page of each part."""

import json
import subprocess
import sys
from pathlib import PurePath

from pawl.features.knowledge.formats.blocks import Block, Unreadable

__all__ = ["SUFFIXES", "Block", "Unreadable", "read"]

SUFFIXES = (".md", ".markdown", ".txt", ".text", ".html", ".htm", ".pdf", ".docx")
MAX_SECONDS = 120.0


def read(name: str, content: bytes) -> list[Block]:
    """Return a file's text as blocks, or raise `Unreadable`. A blank page gives an empty block."""
    suffix = PurePath(name).suffix.lower()
    if suffix not in SUFFIXES:
        raise Unreadable("This kind of file cannot be read. Save it as Markdown, text, HTML, PDF or DOCX.")
    if suffix in (".pdf", ".docx") and content:
        blocks = _read_in_subprocess(suffix, content)
    else:
        from pawl.features.knowledge.formats.text import read_text

        blocks = read_text(suffix, content)
    if any(block.text for block in blocks):
        return blocks
    if blocks and suffix == ".pdf":
        raise Unreadable("Its pages hold no text, so it is probably a scan. Run OCR on it first, with ocrmypdf say.")
    raise Unreadable("It holds no text. Fill it in, or delete it.")


def _read_in_subprocess(suffix: str, content: bytes) -> list[Block]:
    """Read a PDF or DOCX file in a subprocess, since it can take unlimited time and memory."""
    command = (sys.executable, "-P", "-m", "pawl.features.knowledge.formats.pdf_docx", suffix)
    try:
        done = subprocess.run(command, input=content, capture_output=True, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise Unreadable(f"Reading it took more than {MAX_SECONDS:g} s. Split it, or export it again.") from None
    if done.returncode:
        raise Unreadable(f"Its reader ended with status {done.returncode}. Split it, or export it again.")
    if isinstance(answer := json.loads(done.stdout), str):
        raise Unreadable(answer)
    return [Block(*block) for block in answer]
