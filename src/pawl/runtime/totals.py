"""Storing the running sums and counts over tool calls that policy rules limit, such as payments per day.

An amount is added in the transaction that starts its call. A sum has a counter (a meter) for each value that it is
grouped by (a party), such as a payee. One more, shared counter is added to each of those. It holds the calls whose
amounts are unknown, and the figures that operators enter for them.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Literal, NamedTuple, Self, TypeAlias

import sqlalchemy as sa

from pawl.domain.run import Run
from pawl.domain.run_ids import root_of
from pawl.domain.values import new_id, stamp, to_json
from pawl.gateway.masking.vault_keys import KeyFile, VaultKeys
from pawl.policies.facts import PARTS, UNKNOWN_TOTAL, Charge, from_parts
from pawl.policies.totals import measure_of
from pawl.runtime.tables import entries, running
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.storage.sql import Prepared
from pawl.workspace.rules import Rule, Total

Kind: TypeAlias = Literal["call", "unknown", "settled", "entered"]
"""The kinds of entry in a running sum that policy limits.

While a call's amount is `unknown`, policy cannot use the sum. An operator then adds an `entered` figure, and the
unknown entry becomes `settled`.
"""

RESTORE = "restore"
"""The prefix of the call id in a running sum's entry that stands for the calls lost by restoring a backup."""

_PRUNING_LAG = timedelta(minutes=5)
"""How long a running sum keeps entries beyond its time window, so that processes with skewed clocks agree."""
_BILLION = 10**9
_ROWS_AT_ONCE = 1000

_entries, _running = entries.c, running.c
_RUNNING_TOTAL = Prepared(
    sa.select(_running.id, _running.seconds).filter_by(measure=sa.bindparam("measure"), key_check=sa.bindparam("key"))
)
_SUMS = sa.select(  # the units are summed in two halves, because a sum of 64-bit integers can overflow
    sa.func.sum(_entries.units // _BILLION),
    sa.func.sum(_entries.units % _BILLION),
    sa.func.sum(_entries.fraction),
    sa.func.count().filter(_entries.kind == "unknown"),
).where(_entries.meter.in_([sa.bindparam("party"), sa.bindparam("everyone")]), _entries.time > sa.bindparam("start"))
_SPENT = Prepared(_SUMS)
_SPENT_BY_CALL = Prepared(_SUMS.where(_entries.run_id == sa.bindparam("run"), _entries.call == sa.bindparam("own")))
_PRUNE = Prepared(
    sa.delete(entries).where(_entries.total == sa.bindparam("id"), _entries.time <= sa.bindparam("start"))
)


class TotalEntry(NamedTuple):
    """One amount in a running sum that a policy rule limits."""

    run_id: str
    call: str
    meter: str
    tenant: str
    time: str
    kind: Kind
    total: str | None
    parts: int = 0
    masked: bool = False

    @property
    def key(self) -> tuple[str, str, str]:
        return self.run_id, self.call, self.meter

    @property
    def is_restore(self) -> bool:
        return self.call.startswith(RESTORE)


@dataclass(frozen=True)
class RunningTotal:
    """A running sum over tool calls, shared by all policy rules that add up the same thing."""

    id: str
    rule: Rule
    seconds: float | None
    """How many seconds back the sum's entries are complete. None for a per-run sum without a time window."""
    zone: str | None = None
    former_names: Mapping[str, list[str]] = field(default_factory=dict)
    """The renamed or removed tools and agents whose past calls still count towards this sum."""
    is_counted: bool = False
    """Whether the sum's entries have been checked against the journal, so that policy can rely on them.

    An upgrade, a restore or a tool call's late outcome makes another check necessary.
    """

    @classmethod
    def new(cls, rule: Rule, zone: str) -> Self:
        assert rule.total
        reads_clock = any("now" in expression.variables for expression in rule.expressions)
        return cls(to_json([new_id("total")]), rule, rule.total.within, zone if reads_clock else None)

    @property
    def total(self) -> Total:
        assert self.rule.total
        return self.rule.total

    @cached_property
    def rule_for_past_calls(self) -> Rule:
        """The rule, widened to match the tools and agents that it covered before they were renamed or removed."""
        filters = {key: getattr(self.rule, key) for key in self.former_names}
        return self.rule.model_copy(update={k: (*v, *self.former_names[k]) for k, v in filters.items() if v})


def party_meter(keys: VaultKeys, tenant: str, total_id: str, parties: Iterable[str]) -> str:
    """Return the key of the counter that a running sum keeps for one group, such as one payee.

    It is a keyed hash, because the group's value may be personal data such as an account number.
    """
    return keys.digest("total", tenant, *json.loads(total_id), *parties)


def shared_meter(keys: VaultKeys, tenant: str, total_id: str, top_run: str | None) -> str:
    """Return the key of the counter whose amounts count towards every group, such as every payee, of a running sum.

    A sum that is kept per run has one such counter for each top-level run.
    """
    return keys.digest("shared total", tenant, total_id, top_run)


def window_start(now: datetime, seconds: float | None) -> str:
    return stamp(now - timedelta(seconds=seconds)) if seconds else ""


class Totals:
    """Reads and updates the running sums that policy rules limit, for one run inside one transaction."""

    def __init__(self, transaction: Transaction, key_file: KeyFile, run: Run, now: datetime) -> None:
        self._transaction, self._connection = transaction, transaction.connection
        self._key_file = key_file
        self._run = run
        self._now = now

    def spent(self, call_id: str, charge: Charge) -> Decimal:
        """Return how much other tool calls have added to the running sum that a policy rule limits.

        The tenant's sums stay locked until the commit, so that concurrent calls cannot exceed the limit together.
        """
        run = self._run
        self._transaction.lock(locks.TOTALS, run.tenant)
        if (found := self._running_total(charge)) is None:
            return UNKNOWN_TOTAL
        terms = {
            "party": party_meter(self._keys, run.tenant, found[0], charge.parties),
            "everyone": self._shared_meter(found[0], charge),
            "start": window_start(self._now, charge.within),
        }
        [sums] = _SPENT.rows(self._connection, terms)
        own: Sequence[int | None] = (0, 0, 0, 0)
        if run.calls[call_id].started:
            [own] = _SPENT_BY_CALL.rows(self._connection, terms | {"run": run.id, "own": call_id})
        billions, units, fraction, unknown = (int(a or 0) - int(b or 0) for a, b in zip(sums, own, strict=True))
        return UNKNOWN_TOTAL if unknown else from_parts((billions * _BILLION + units) * PARTS + fraction)

    def reserve(self, call_id: str, charges: Iterable[Charge], masked_rules: Collection[str] = ()) -> None:
        """Add the amounts of a call that is about to start to the running sums that policy limits."""
        run, time = self._run, stamp(self._now)
        for charge in charges:
            if (found := self._running_total(charge)) is None:
                continue  # it will be counted from the journal
            total_id, seconds = found
            if seconds:
                _PRUNE.run(
                    self._connection, [{"id": total_id, "start": window_start(self._now - _PRUNING_LAG, seconds)}]
                )
            if charge.amount == UNKNOWN_TOTAL:
                meter = self._shared_meter(total_id, charge)
                entry = TotalEntry(run.id, call_id, meter, run.tenant, time, "unknown", total_id)
            else:
                meter = party_meter(self._keys, run.tenant, total_id, charge.parties)
                is_masked = charge.rule in masked_rules
                entry = TotalEntry(run.id, call_id, meter, run.tenant, time, "call", total_id, charge.parts, is_masked)
            write_entries(self._transaction, [entry])

    def release(self, call_id: str) -> None:
        """Remove a call's amounts from all running sums, because it had no effect or will be added again."""
        its_own = (_entries.run_id == self._run.id) & (_entries.call == call_id)
        if self._connection.scalar(sa.select(_entries.meter).where(its_own).limit(1)):
            self._transaction.lock(locks.TOTALS, self._run.tenant)
            self._connection.execute(sa.delete(entries).where(its_own))

    @cached_property
    def _keys(self) -> VaultKeys:
        return self._key_file.load(self._connection)

    def _shared_meter(self, total_id: str, charge: Charge) -> str:
        return shared_meter(self._keys, self._run.tenant, total_id, root_of(self._run.id) if charge.per_run else None)

    def _running_total(self, charge: Charge) -> tuple[str, float | None] | None:
        """Return the id and time window of the stored running sum that a rule needs, or None if none is ready."""
        terms = {"measure": charge.measure, "key": _key_check(self._keys)}
        for total_id, seconds in _RUNNING_TOTAL.rows(self._connection, terms):
            if covers(seconds, charge.within):
                return total_id, seconds
        return None


def covers(seconds: float | None, wanted: float | None) -> bool:
    """Tell whether the time window `seconds` is at least as long as `wanted`. None means unlimited."""
    return seconds is None or (wanted is not None and wanted <= seconds)


def read_running_totals(connection: sa.Connection, keys: VaultKeys) -> list[RunningTotal]:
    """Read the running sums that policy limits, except those whose vault key is lost or whose rule no longer loads."""
    found = []
    for row in connection.execute(sa.select(running).order_by(_running.id)):
        try:
            rule = Rule.model_validate_json(row.rule)
            total = RunningTotal(row.id, rule, row.seconds, row.zone, json.loads(row.former_names))
        except ValueError:
            continue
        if rule.total and row.key_check in (None, _key_check(keys)):
            found.append(replace(total, is_counted=row.measure == measure_of(rule)))
    return found


def has_running_totals(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(_running.id).limit(1)) is not None


def replace_running_totals(transaction: Transaction, keys: VaultKeys, totals: Collection[RunningTotal]) -> None:
    """Store exactly these running sums, marked as checked against the journal, and delete all others' entries."""
    connection = transaction.connection
    dropped = connection.scalars(sa.select(_running.id).where(_running.id.not_in([each.id for each in totals]))).all()
    connection.execute(sa.delete(entries).where(_entries.total.in_(dropped)))
    connection.execute(sa.delete(running))
    for total in totals:
        row = {
            "id": total.id,
            "measure": measure_of(total.rule),
            "key_check": _key_check(keys),
            "zone": total.zone,
            "rule": total.rule.model_dump_json(exclude_none=True),
            "former_names": to_json(total.former_names),
            "seconds": total.seconds,
        }
        connection.execute(sa.insert(running), row)


def require_recount(transaction: Transaction) -> None:
    """Mark every running sum as unusable by policy until it has been checked against the journal again."""
    transaction.connection.execute(sa.update(running).values(measure=None))


def is_recount_required(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(_running.id).filter_by(measure=None).limit(1)) is not None


def count_open_totals(connection: sa.Connection, keys: VaultKeys, measures: Collection[str]) -> int:
    """Count the running sums among `measures` that policy can use: checked against the journal, under this vault key.

    A measure is a digest of what a rule adds up.
    """
    usable = sa.select(sa.func.count()).where(_running.measure.in_(measures), _running.key_check == _key_check(keys))
    return connection.scalar(usable) or 0


def has_negative_entry(connection: sa.Connection) -> bool:
    """Tell whether any running sum has a negative entry. All tenants are searched, as sums do not filter by tenant."""
    negative = sa.select(_entries.meter).where((_entries.units < 0) | (_entries.fraction < 0))
    return connection.scalar(negative.limit(1)) is not None


def read_entries_of(connection: sa.Connection, tenant: str, total_id: str, start: str) -> list[TotalEntry]:
    """Read a tenant's entries in one running sum, after the time `start`."""
    own = sa.select(entries).where(_entries.total == total_id, _entries.time > start, _entries.tenant == tenant)
    return [_entry(row) for row in connection.execute(own)]


def read_unassigned_entries(connection: sa.Connection, tenant: str, start: str) -> list[TotalEntry]:
    """Read a tenant's amounts after `start` that are stored without the id of a running sum.

    Each counts towards whichever sum has a counter with its key, `meter`.
    """
    query = sa.select(entries).where(_entries.total.is_(None), _entries.time > start, _entries.tenant == tenant)
    return [_entry(row) for row in connection.execute(query)]


def write_entries(transaction: Transaction, written: Iterable[TotalEntry]) -> None:
    """Store these amounts of running sums, replacing any for the same run, call and counter."""
    rows = [_row(entry) for entry in written]
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        transaction.upsert(entries, *rows[first : first + _ROWS_AT_ONCE])


def _key_check(keys: VaultKeys) -> str:
    return keys.digest("totals")[:16]


def _row(entry: TotalEntry) -> dict[str, object]:
    row = entry._asdict()
    units, fraction = divmod(row.pop("parts"), PARTS)
    return row | {"units": units, "fraction": fraction, "masked": int(entry.masked)}


def _entry(row: sa.Row[*tuple[object, ...]]) -> TotalEntry:
    place = row.run_id, row.call, row.meter, row.tenant, row.time
    return TotalEntry(*place, row.kind, row.total, row.units * PARTS + row.fraction, bool(row.masked))
