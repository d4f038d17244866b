"""The sums over calls that rules limit, such as refunds per day: their keys, and an in-memory store for replays."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import TypeAlias

from pawl.domain.values import digest, to_json
from pawl.policies.facts import Charge, from_parts
from pawl.policies.logic import parse
from pawl.workspace.rules import Rule

CallKey: TypeAlias = tuple[str, str]
"""A run's id and the id of one of its calls."""


def measure_of(rule: Rule) -> str:
    """Return a hash of which calls a rule sums, what it adds up and how it groups them. Equal hashes share one sum."""
    assert rule.total
    filters = rule.tools, rule.agents, rule.effects
    return _measure(filters, (rule.when, rule.total.sum, *(party.source for party in rule.total.parties)))


@lru_cache(4096)
def _measure(filters: tuple[tuple[str, ...] | None, ...], expressions: tuple[str | None, ...]) -> str:
    names = [sorted(set(each)) if each else None for each in filters]
    return digest(to_json([names, [source and repr(parse(source)) for source in expressions]]))[:32]


@dataclass(slots=True)
class _Meter:
    shares: OrderedDict[CallKey, tuple[datetime, int]] = field(default_factory=OrderedDict)
    """For each tool call in a rule's sum, when it was added and its fixed-point amount, oldest first."""
    parts: int = 0

    def remove(self, call: CallKey) -> None:
        if share := self.shares.pop(call, None):
            self.parts -= share[1]


class SimulatedTotals:
    """Policy rules' running totals, kept in memory for replays. Calls must be added in their original order."""

    def __init__(self) -> None:
        self._meters: defaultdict[tuple[str, tuple[str, ...]], _Meter] = defaultdict(_Meter)

    def spent(self, call: CallKey, now: datetime, charge: Charge) -> Decimal:
        """Return the sum that `charge` would add to, over the rule's time window and without this call's own amount."""
        if (meter := self._meters.get((charge.rule, charge.parties))) is None:
            return Decimal(0)
        if charge.within:
            start = now - timedelta(seconds=charge.within)
            while meter.shares and meter.shares[oldest := next(iter(meter.shares))][0] <= start:
                meter.remove(oldest)
        own = meter.shares.get(call)
        return from_parts(meter.parts - (own[1] if own else 0))

    def reserve(self, call: CallKey, now: datetime, charges: Iterable[Charge]) -> None:
        """Add a call's amounts to the sums that rules limit, replacing those of any earlier attempt at that call."""
        for charge in charges:
            meter, parts = self._meters[charge.rule, charge.parties], charge.parts
            meter.remove(call)
            meter.shares[call] = now, parts
            meter.parts += parts

    def release(self, call: CallKey, charges: Iterable[Charge]) -> None:
        for charge in charges:
            self._meters[charge.rule, charge.parties].remove(call)
