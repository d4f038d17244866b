"""Quoting a service's or a driver's words to the model, without the credentials that they may repeat."""

from collections.abc import Iterable

from pawl.domain.shortening import shortened
from pawl.domain.values import storable
from pawl.workspace.credentials import HIDDEN, pattern_for

MAX_CHARS = 500


def excerpt(text: str, secrets: Iterable[str] = ()) -> str:
    """One short line. Secrets go before the cut is made, which could otherwise leave half of one."""
    line: str = storable(" ".join(pattern_for(secrets).sub(HIDDEN, text).replace("\0", " ").split()))
    return shortened(line, MAX_CHARS)
