"""Adding up past calls for a new policy's cumulative limits, before that policy comes into force.

Reading the journal can take a while, so a `Recount` does that outside any transaction. The transaction that puts the
policy in force then reads only the runs that have changed since.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import sqlalchemy as sa
import structlog

from pawl.audit.actors import known_tenants
from pawl.audit.event_store import EventQuery
from pawl.audit.events import Restored
from pawl.audit.filters import ALL_TENANTS
from pawl.domain.users import KERNEL
from pawl.domain.values import stamp
from pawl.features.policy.reevaluate import RecordedContext
from pawl.features.totals.counting import CallCounter
from pawl.features.totals.events import TotalCounted
from pawl.features.totals.renames import Renames, former_names, is_name_reused
from pawl.gateway.masking.vault_keys import VaultKeys
from pawl.policies.totals import measure_of
from pawl.runtime.editions import rules_in_force
from pawl.runtime.system import System
from pawl.runtime.totals import (
    RunningTotal,
    TotalEntry,
    covers,
    has_running_totals,
    read_entries_of,
    read_running_totals,
    replace_running_totals,
    window_start,
    write_entries,
)
from pawl.storage.database import Transaction
from pawl.storage.locks import exclude_admissions
from pawl.workspace.model import Workspace
from pawl.workspace.rules import Rule

log = structlog.get_logger()

_OVERLAP = timedelta(minutes=1)
"""How much earlier than its commit an event's time can be, allowing for the clocks of other machines."""


@dataclass(frozen=True)
class _RequiredTotal:
    """A sum that one of the policy's cumulative limits needs, with the stored sum that it can continue, if any."""

    total: RunningTotal
    stored_total: RunningTotal | None

    @property
    def is_lengthened(self) -> bool:
        return self.stored_total is not None and not covers(self.stored_total.seconds, self.total.seconds)

    @property
    def needs_counting(self) -> bool:
        return self.stored_total is None or not self.stored_total.is_counted or self.is_lengthened


class Recount:
    """Adds up past tool calls for those of a policy's cumulative limits whose stored sums are missing or incomplete."""

    def __init__(
        self,
        system: System,
        connection: sa.Connection,
        rules: Sequence[Rule],
        workspace: Workspace | None,
        tenants: Collection[str] | None = None,
    ) -> None:
        """Read from the journal the past calls that count towards these rules' limits. Nothing is stored until `apply`.

        `workspace` shows which tools and agents were renamed or removed, and supplies tool definitions that are lost.
        """
        self._system, self._rules, self._workspace = system, [rule for rule in rules if rule.total], workspace
        self._began = system.journal.clock()
        self._stored = read_running_totals(connection, self._keys(connection)) if self._rules else []
        renamed = Renames(connection, "~", workspace).upcoming if self._stored and workspace else set()
        self._required = _match(self._rules, self._stored, workspace, system.settings.timezone, renamed)
        self._restored = _restored_tenants(connection) if any(each.needs_counting for each in self._required) else set()
        self._by_run: dict[str, dict[str, list[TotalEntry]]] = {}
        """The amounts found so far that past calls add towards cumulative limits, by tenant and then by run."""
        self._heads: dict[str, int] = {}
        self._partly_erased: set[str] = set()
        for tenant, counter in self._counters(connection, tenants):
            self._by_run[tenant] = {run_id: counter.count_run(run_id) for run_id in counter.runs_with_calls()}
            self._heads |= counter.heads
            self._partly_erased |= counter.partly_erased

    def apply(self, transaction: Transaction) -> None:
        """Store the recomputed sums for cumulative limits. The lock that blocks new tool calls must be held."""
        connection = transaction.connection
        if not (self._rules or has_running_totals(connection)):
            return
        keys = self._keys(connection)
        if self._rules and read_running_totals(connection, keys) != self._stored:  # another process came first
            Recount(self._system, connection, self._rules, self._workspace).apply(transaction)
            return
        replace_running_totals(transaction, keys, [required.total for required in self._required])
        for tenant, counter in self._counters(connection):
            self._catch_up(connection, tenant, counter)
            for required in (each for each in self._required if each.needs_counting):
                added = self._additions(connection, tenant, counter, required)
                write_entries(transaction, added)
                self._record(transaction, tenant, required.total, added)

    def forecast(self, connection: sa.Connection, tenant: str) -> Iterator[tuple[RunningTotal, list[TotalEntry]]]:
        """Yield each cumulative limit with the amounts that would count towards it under these rules.

        Nothing is stored.
        """
        counter = next((counter for _, counter in self._counters(connection, [tenant])), None)
        for required in self._required:
            total = required.total
            stored = read_entries_of(connection, tenant, total.id, window_start(self._began, total.seconds))
            added = (
                self._additions(connection, tenant, counter, required) if counter and required.needs_counting else []
            )
            yield total, list({entry.key: entry for entry in (*stored, *added)}.values())

    def _counters(
        self, connection: sa.Connection, tenants: Collection[str] | None = None
    ) -> Iterator[tuple[str, CallCounter]]:
        if totals := [required.total for required in self._required if required.needs_counting]:
            context, keys = RecordedContext(self._system, connection, self._workspace), self._keys(connection)
            for tenant in sorted(tenants or known_tenants(connection) | self._restored):
                yield tenant, CallCounter(context, keys, tenant, totals, self._began, self._workspace)

    def _catch_up(self, connection: sa.Connection, tenant: str, counter: CallCounter) -> None:
        """Add up again the calls of runs with new events since the first pass, which was outside the transaction."""
        since, by_run = stamp(self._began - _OVERLAP), self._by_run.setdefault(tenant, {})
        recent = EventQuery(tenant, since=since).lengths(connection)
        grown = {run_id for run_id, seq in recent.items() if seq > self._heads.get(run_id, seq)}
        for run_id in grown | (counter.runs_with_calls(since) - by_run.keys()):
            by_run[run_id] = counter.count_run(run_id)

    def _additions(
        self, connection: sa.Connection, tenant: str, counter: CallCounter, required: _RequiredTotal
    ) -> list[TotalEntry]:
        """Return the past calls' amounts that must be stored for a cumulative limit, given those already stored."""
        total = required.total
        calls = [entry for own in self._by_run[tenant].values() for entry in own if entry.total == total.id]
        restores = [entry for entry in counter.count_restores() if entry.total == total.id]
        if required.stored_total is None:
            return calls + restores
        # The gate counted the calls in the old window when it could still read them.
        complete_after = window_start(self._began, required.stored_total.seconds)
        erased = self._partly_erased | counter.partly_erased
        calls = [e for e in calls if e.kind == "call" or e.time <= complete_after or e.run_id not in erased]
        stored = read_entries_of(connection, tenant, total.id, "")
        settled = [entry for entry in stored if entry.kind == "settled"]
        if required.is_lengthened:  # an operator's figure was for the shorter window
            return calls + restores + [entry._replace(kind="unknown") for entry in settled]
        known = {entry.key for entry in stored if entry.kind != "call"}
        return [entry for entry in calls + restores if entry.key not in known]

    def _record(self, transaction: Transaction, tenant: str, total: RunningTotal, added: list[TotalEntry]) -> None:
        unknown = sum(entry.kind == "unknown" for entry in added)
        if added:
            event = TotalCounted(rule=total.rule.id, total=total.id, calls=len(added) - unknown, unknown=unknown)
            self._system.journal.append_admin(transaction, tenant, event, KERNEL)
        if unknown:
            log.warning("limit closed; see `pawl totals list`", rule=total.rule.id, tenant=tenant)

    def _keys(self, connection: sa.Connection) -> VaultKeys:
        return self._system.gateway.key_file.load(connection)


def recount_in_force(system: System) -> None:
    """Recompute the missing sums for the current rules' cumulative limits, as after a restore or a lost vault key."""
    with system.database.read() as connection:
        rules = rules_in_force(connection)
        recount = Recount(system, connection, rules, None)

    def store(transaction: Transaction) -> None:
        exclude_admissions(transaction)
        if rules_in_force(transaction.connection) == rules:  # or whoever changed the policy has counted
            recount.apply(transaction)

    system.database.write(store)


def start_empty_totals(transaction: Transaction, keys: VaultKeys, workspace: Workspace) -> None:
    """Start the sum for each of the policy's cumulative limits at zero, in a database that has no tool calls yet."""
    required = _match([rule for rule in workspace.rules if rule.total], [], None, workspace.settings.timezone)
    replace_running_totals(transaction, keys, [each.total for each in required])


def _restored_tenants(connection: sa.Connection) -> set[str]:
    """Return the tenants affected by a restore from backup, including those created after the backup was made."""
    return {entry.tenant for entry in EventQuery(ALL_TENANTS, [Restored.type]).entries(connection)}


def _match(
    rules: Sequence[Rule],
    existing: list[RunningTotal],
    workspace: Workspace | None,
    zone: str,
    renamed: Collection[str] = (),
) -> list[_RequiredTotal]:
    """Pair each cumulative limit in the rules with the stored sum that adds up the same thing, if there is one.

    After a tool or agent is renamed, every sum is recomputed. One whose rule reads a `renamed` variable is replaced,
    because the amounts of erased calls cannot be moved to the new name.
    """
    longest_last = sorted((RunningTotal.new(rule, zone) for rule in rules), key=_length)
    needed = {measure_of(total.rule): total for total in longest_last}
    stored = {measure_of(total.rule): total for total in sorted(existing, key=_length)}
    replaced = [total for measure, total in stored.items() if measure not in needed]
    found = []
    for measure, total in needed.items():
        old = stored.get(measure)
        is_affected = any(not each.variables.isdisjoint(renamed) for each in total.rule.expressions)
        if old and old.zone in (None, total.zone) and not (is_affected or is_name_reused(old, workspace)):
            seconds = max(old, total, key=_length).seconds
            old = replace(old, is_counted=False) if renamed else old
            found.append(_RequiredTotal(replace(old, rule=total.rule, seconds=seconds, zone=total.zone), old))
        else:
            earlier = [each for each in (*replaced, old) if each and _is_earlier_form(each, total)]
            found.append(_RequiredTotal(replace(total, former_names=former_names(earlier, workspace)), None))
    return found


def _length(total: RunningTotal) -> float:
    return total.seconds or float("inf")


def _is_earlier_form(old: RunningTotal, new: RunningTotal) -> bool:
    return old.rule.id == new.rule.id or (old.total.sum, old.total.per) == (new.total.sum, new.total.per)
