"""Getting searchable text out of a file of any kind."""

import codecs
import gzip
import io
import re
import zipfile
import zlib

from pawl.features.knowledge.formats import reader

MAX_UNPACKED = 200 * 2**20
_MAX_DEPTH = 3

_TAG = re.compile(r"<[^<>]{1,2000}>")
_PARAGRAPH_END = re.compile(r"</(?:\w+:)?(?:p|si|c|td|div|li)>")
_ENCODINGS = ("utf-8", "gb18030", "cp1252")


def searchable_text(content: bytes, room: int = MAX_UNPACKED, depth: int = 0) -> str | None:
    """Return a file's text, or None for a picture, a scan or anything else that has none.

    The text is only searched, so it may join several decodings of the file. An archive, nested in `depth` others, may
    unpack to at most `room` bytes.
    """
    if content.startswith(b"%PDF"):
        try:
            return "\n".join(block.text for block in reader.read("file.pdf", content)).strip() or None
        except reader.Unreadable:
            return None
    if not content.startswith((b"PK\3\4", b"\x1f\x8b")):
        return _plain_text(content)
    members = _unpacked(content, room) if depth < _MAX_DEPTH else {}
    size = sum(map(len, members.values())) or 1
    texts = [searchable_text(member, room * len(member) // size, depth + 1) for member in members.values()]
    return "\n".join([*members, *filter(None, texts)]) if any(texts) else None


def _unpacked(content: bytes, room: int) -> dict[str, bytes]:
    """Return the files in a ZIP or gzip archive, by name. Word and Excel files are ZIP archives of XML."""
    try:
        if not content.startswith(b"PK"):
            member = gzip.GzipFile(fileobj=io.BytesIO(content)).read(room + 1)
            return {"": member} if len(member) <= room else {}
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            fits = sum(member.file_size for member in archive.infolist()) <= room
            return {name: archive.read(name) for name in archive.namelist()} if fits else {}
    except (zipfile.BadZipFile, zlib.error, OSError, RuntimeError, EOFError, ValueError):  # damaged or encrypted
        return {}


def _plain_text(content: bytes) -> str | None:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        readings = [content.decode("utf-16", "replace")]
    elif b"\0" in content:
        return None
    else:
        readings = list(dict.fromkeys(content.decode(encoding, "replace") for encoding in _ENCODINGS))
    # Markup can cut a name in two, as Word does wherever someone has corrected a letter.
    unmarked = [_TAG.sub("", _PARAGRAPH_END.sub("\n", text)) for text in readings if "</" in text]
    return "\n".join([*readings, *unmarked])
