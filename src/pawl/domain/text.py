"""Decoding and shortening text from outside, before it is masked."""

import re

import webencodings

_PUNCTUATION = '"{}[]<>,;，。；、！？'
_PIECE = re.compile(f"[ {re.escape(_PUNCTUATION)}]|[^ {re.escape(_PUNCTUATION)}]+")


def shortened(line: str, limit: int) -> str:
    """Cut a line to a limit, but not within a value: masking would not recognise half of a card number."""
    if len(line) <= limit:
        return line
    *pieces, _cut = _PIECE.findall(line[: limit + 1])
    while pieces and pieces[-1] not in _PUNCTUATION and _may_go_on(pieces[-1]):
        pieces.pop()
    return "".join(pieces) + "…"


def _may_go_on(piece: str) -> bool:
    """Tell whether a piece of text could be one group of a longer number, as in the IBAN GB82 WEST 1234."""
    return any(map(str.isdigit, piece)) or piece.isupper() or not any(map(str.isalpha, piece))


def decode(data: bytes) -> str:
    """Decode a text file: UTF-8, or UTF-16 with a byte order mark. Raises `UnicodeDecodeError`."""
    return str(webencodings.decode(data, "utf-8", errors="strict")[0])
