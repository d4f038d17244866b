"""Cutting a document into passages, each under one heading and on one page."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import TypeAlias

from pawl.domain.findings import Finding
from pawl.features.knowledge.formats.blocks import Block

Finder: TypeAlias = Callable[[str], Iterable[Finding]]

_CUE_CHARS = 40
"""Some values are known only by the words before them, such as "password"."""
_FREE, _AFTER_CUE, _IN_VALUE = range(3)
_BREAKS = (r"\n\n", r"[.!?]\s|[。！？]", r"\n", r"[;,]\s|[；，、]", r"\s")
_CHOICES = [(tie, re.compile(kind)) for tie in (_FREE, _AFTER_CUE) for kind in _BREAKS]
"""Where to cut, the best first."""


def cut(blocks: Iterable[Block], size: int, find: Finder) -> list[Block]:
    """To `size` bytes, or more rather than through a value that `find` finds: no half of it would be masked."""
    passages = []
    for (heading, page), group in groupby(blocks, lambda block: (block.heading, block.page)):
        text = "\n\n".join(block.text for block in group)
        passages += [Block(piece.strip(), heading, page) for piece in _pieces(text, size, find) if piece.strip()]
    return passages


def _pieces(text: str, size: int, find: Finder) -> Iterator[str]:
    left, start = len(text.encode()), 0
    ties = bytearray(len(text) + 1)
    for found in find(text) if left > size else ():
        for place in range(max(found.start - _CUE_CHARS, 0) + 1, found.end):
            ties[place] = max(ties[place], _IN_VALUE if place > found.start else _AFTER_CUE)
    while left > size:
        share = min(size, round(1.25 * left / math.ceil(left / size)))  # so that the last is no scrap
        length = len(text[start : start + share].encode()[:share].decode(errors="ignore"))
        end = _best_cut(text, start + length // 2, start + length, ties)
        yield text[start:end]
        left, start = left - len(text[start:end].encode()), end
    yield text[start:]


def _best_cut(text: str, earliest: int, latest: int, ties: bytearray) -> int:
    for tie, kind in _CHOICES:
        if places := [found.end() for found in kind.finditer(text, earliest, latest) if ties[found.end()] <= tie]:
            return places[-1]
    return next(place for place in range(latest, len(ties)) if ties[place] != _IN_VALUE)
