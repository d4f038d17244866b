"""Summing up a running total's entries for people."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal

import sqlalchemy as sa

from pawl.domain.events import Decision
from pawl.domain.trees import root_of
from pawl.domain.values import Frozen
from pawl.features.totals.counting import unfinished_runs
from pawl.gateway.masking.vault_keys import Keys
from pawl.policies.facts import from_parts
from pawl.policies.measures import measure_of
from pawl.runtime.totals import Entry, RunningTotal, party_meter, read_unassigned_entries, window_start
from pawl.workspace.rules import Rule


class TotalView(Frozen):
    """What one rule's window holds."""

    rule: str
    decision: Decision
    shadow: bool
    limit: Decimal
    within: float | None
    """The window, in seconds."""
    per: tuple[str, ...]
    spent: Decimal | None
    """With `per`, by the party that has spent most. Absent if it would show a masked value."""
    entered: Decimal
    """The part of every party's total that an operator entered."""
    parties: int
    parties_at_limit: int
    closed: bool
    """Some amounts are unknown, so the rule matches every call that it counts."""
    unknown_calls: int
    """Calls that were erased, or for which the rule cannot be evaluated."""
    restored: bool
    """A restore has lost the calls made after its backup."""
    closed_until: datetime | None
    """When the last unknown amount leaves the window."""


def describe_totals(
    connection: sa.Connection,
    keys: Keys,
    tenant: str,
    rules: Iterable[Rule],
    totals: Iterable[tuple[RunningTotal, list[Entry]]],
    now: datetime,
) -> list[TotalView]:
    """Describe each rule that has a total, given every running total with its entries."""
    held = {measure_of(total.rule): (total, entries) for total, entries in totals}
    views = []
    for rule in sorted(rules, key=lambda rule: rule.id):
        if rule.total:
            total, entries = held[measure_of(rule)]
            start = window_start(now, rule.total.within)
            meters = {entry.meter for entry in entries} | {party_meter(keys, tenant, total.id, ())}
            unassigned = [each for each in read_unassigned_entries(connection, tenant, start) if each.meter in meters]
            current = list({entry.key: entry for entry in (*unassigned, *entries) if entry.time > start}.values())
            if rule.total.is_per_run:
                runs = unfinished_runs(connection, tenant)
                current = [entry for entry in current if entry.kind == "entered" or root_of(entry.run_id) in runs]
            views.append(_describe(rule, current))
    return views


def _describe(rule: Rule, entries: list[Entry]) -> TotalView:
    assert rule.total
    unknown = [entry for entry in entries if entry.kind == "unknown"]
    shared = {entry.meter for entry in entries if entry.kind in ("unknown", "settled")}
    by_meter: Counter[str] = Counter()
    for entry in entries:
        by_meter[entry.meter] += entry.parts
    entered = max((by_meter.pop(meter) for meter in shared), default=0)
    spent = [from_parts(parts + entered) for parts in by_meter.values()]
    limit, last = Decimal(str(rule.total.above)), max((entry.time for entry in unknown), default=None)
    restores = sum(entry.is_restore for entry in unknown)
    return TotalView(
        rule=rule.id,
        decision=rule.decision,
        shadow=rule.shadow,
        limit=Decimal(f"{limit.normalize():f}"),
        within=rule.total.within,
        per=rule.total.per,
        spent=None if any(entry.masked for entry in entries) else max(spent, default=from_parts(entered)),
        entered=from_parts(entered),
        parties=len(spent),
        parties_at_limit=sum(each >= limit for each in spent),
        closed=bool(unknown),
        unknown_calls=len(unknown) - restores,
        restored=bool(restores),
        closed_until=(
            datetime.fromisoformat(last) + timedelta(seconds=rule.total.within) if last and rule.total.within else None
        ),
    )
