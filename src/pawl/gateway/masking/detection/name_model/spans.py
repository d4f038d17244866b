"""What both languages do with a model's probabilities."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import TypeVar

T = TypeVar("T")
Span = tuple[int, int]


def in_windows(items: Sequence[T], score: Callable[[Sequence[T]], list[float]], size: int, margin: int) -> list[float]:
    """Score any number of items, `size` at a time. Each is scored with at least `margin` neighbours on either side."""
    scores: list[float] = []
    while len(scores) < len(items):
        start = max(0, len(scores) - margin)
        window = score(items[start : start + size])
        scores += window[len(scores) - start : None if start + size >= len(items) else -margin]
    return scores


def likely_runs(scores: Sequence[float], *, peak: float, floor: float) -> Iterator[Span]:
    """Find each run of scores above `floor` that reaches `peak` somewhere."""
    start = 0
    for _, group in groupby(scores, lambda score: score > floor):
        run = list(group)
        if max(run) >= peak:
            yield start, start + len(run)
        start += len(run)
