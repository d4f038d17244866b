"""A page as `outline.js` reports it, in the parts in which a model is shown it. No I/O."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from pawl.domain.values import JsonObject, to_text

PART_CHARS = 5000
"""With the address, notices and marks, a part stays within what a model sees of a result by default."""

Item: TypeAlias = str | JsonObject
"""A run of text, or an element. No text on a page can pass for an element."""


@dataclass(frozen=True)
class Outline:
    document: str
    """It differs after each navigation, and the numbers then start again."""
    address: str
    title: str
    items: list[Item]
    cut: bool
    """The page goes on beyond the limits."""
    state: str
    """All that must stay the same for an action to go ahead. It holds passwords, and never leaves the backend."""

    @cached_property
    def parts(self) -> list[range]:
        """Of `items`. There is always one."""
        starts, used = [0], 0
        for index, item in enumerate(self.items):
            size = len(to_text([item]))
            if used and used + size > PART_CHARS:
                starts.append(index)
                used = 0
            used += size
        return list(map(range, starts, [*starts[1:], len(self.items)]))

    def index_of(self, element: int | None) -> int | None:
        return next((at for at, item in enumerate(self.items) if element and number_of(item) == element), None)

    def part_with(self, index: int) -> int:
        return next((number for number, part in enumerate(self.parts, 1) if index in part), 1)


def number_of(item: Item) -> int | None:
    return None if isinstance(item, str) else item.get("element")
