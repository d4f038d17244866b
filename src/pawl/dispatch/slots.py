"""Sharing the runs that a process advances at once among tenants."""

from collections import Counter
from collections.abc import Iterable

_GUARANTEED = 10
"""Each tenant can count on one in this many slots."""


class Slots:
    """A slot is not taken back, since that could put a call in doubt.

    So while all are taken, a tenant with less than its guarantee gets extra ones, up to as many again for all tenants.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.ceiling = 2 * capacity
        self._guarantee = max(capacity // _GUARANTEED, 1)
        self._held: Counter[str] = Counter()
        self._turns: dict[str, int] = {}
        self._turn = 0

    @property
    def are_full(self) -> bool:
        return self._held.total() >= self.capacity

    def has_room(self, tenant: str) -> bool:
        return not self.are_full or (self._held[tenant] < self._guarantee and self._held.total() < self.ceiling)

    def next_of(self, tenants: Iterable[str]) -> str | None:
        """The one that holds the fewest, and of those the one that has waited longest."""
        eligible = filter(self.has_room, tenants)
        return min(eligible, key=lambda tenant: (self._held[tenant], self._turns.get(tenant, 0)), default=None)

    def take(self, tenant: str) -> None:
        self._held[tenant] += 1
        self._turns[tenant] = self._turn = self._turn + 1

    def free(self, tenant: str) -> None:
        self._held[tenant] -= 1
