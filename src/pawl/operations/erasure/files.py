"""Getting searchable text out of a file of any kind."""

import codecs
import io
import re
import zipfile
import zlib

from pawl.memory import formats

MAX_UNPACKED = 200 * 2**20

_TAG = re.compile(r"<[^<>]{1,2000}>")
_PARAGRAPH_END = re.compile(r"</(?:\w+:)?(?:p|si|c|td|div|li)>")
_ENCODINGS = ("utf-8", "gb18030", "cp1252")


def searchable_text(content: bytes) -> str | None:
    """Return a file's text, or None for a picture, a scan or anything else that has none.

    The text is only ever searched, so it may hold several readings of the file, one after another.
    """
    if content.startswith(b"%PDF"):
        try:
            return "\n".join(block.text for block in formats.read("file.pdf", content))
        except formats.Unreadable:
            return None
    if content.startswith(b"PK\3\4"):
        return _zipped_text(content)
    return _plain_text(content)


def _zipped_text(content: bytes) -> str | None:
    """Read the text files in an archive. Word and Excel files are archives of XML."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                return None
            return "\n".join(f"{name}\n{_plain_text(archive.read(name)) or ''}" for name in archive.namelist())
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError):  # damaged or encrypted
        return None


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
