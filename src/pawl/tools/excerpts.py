"""Quoting a service's or a driver's words to the model, without the credentials that they may repeat."""

import re
from collections.abc import Iterable

from pawl.domain.values import storable
from pawl.workspace.credentials import HIDDEN, pattern_for

MAX_CHARS = 500

_PUNCTUATION = '"{}[]<>,;，。；、！？'
_PIECE = re.compile(f"[ {re.escape(_PUNCTUATION)}]|[^ {re.escape(_PUNCTUATION)}]+")


def excerpt(text: str, secrets: Iterable[str] = ()) -> str:
    """One short line. Secrets go before the cut is made, which could otherwise leave half of one."""
    line: str = storable(" ".join(pattern_for(secrets).sub(HIDDEN, text).replace("\0", " ").split()))
    return line if len(line) <= MAX_CHARS else _beginning(line) + "…"


def _beginning(line: str) -> str:
    """Masking comes after this, and would not recognise half of an email address or of a card number."""
    *pieces, _cut = _PIECE.findall(line[: MAX_CHARS + 1])
    while pieces and pieces[-1] not in _PUNCTUATION and _may_go_on(pieces[-1]):
        pieces.pop()
    return "".join(pieces)


def _may_go_on(piece: str) -> bool:
    """Whether it could be one group of a number that is written in several, like GB82 WEST 1234 or +1 (415) 555."""
    return any(map(str.isdigit, piece)) or piece.isupper() or not any(map(str.isalpha, piece))
