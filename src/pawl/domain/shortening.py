"""Cutting text that has not been masked yet."""

import re

_PUNCTUATION = '"{}[]<>,;，。；、！？'
_PIECE = re.compile(f"[ {re.escape(_PUNCTUATION)}]|[^ {re.escape(_PUNCTUATION)}]+")


def shortened(line: str, limit: int) -> str:
    """Masking comes after this, and would not recognise half of an email address or of a card number."""
    if len(line) <= limit:
        return line
    *pieces, _cut = _PIECE.findall(line[: limit + 1])
    while pieces and pieces[-1] not in _PUNCTUATION and _may_go_on(pieces[-1]):
        pieces.pop()
    return "".join(pieces) + "…"


def _may_go_on(piece: str) -> bool:
    """Whether it could be one group of a number that is written in several, like GB82 WEST 1234 or +1 (415) 555."""
    return any(map(str.isdigit, piece)) or piece.isupper() or not any(map(str.isalpha, piece))
