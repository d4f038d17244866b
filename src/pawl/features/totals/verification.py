"""Checking the stored sums for cumulative limits against the journal, as part of `pawl audit verify`."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from pawl.audit.event_store import events_of
from pawl.domain.run_ids import root_of
from pawl.features.policy.reevaluate import RecordedContext
from pawl.features.totals.counting import CallCounter
from pawl.features.totals.events import TotalEntered
from pawl.features.totals.service import entered_entries
from pawl.gateway.masking.vault_keys import VaultKeys
from pawl.policies.totals import measure_of
from pawl.runtime.editions import rules_in_force
from pawl.runtime.system import System
from pawl.runtime.totals import (
    RunningTotal,
    TotalEntry,
    count_open_totals,
    has_negative_entry,
    read_entries_of,
    read_running_totals,
    window_start,
)


def check_totals(system: System, connection: sa.Connection, keys: VaultKeys, tenant: str) -> Iterator[str]:
    """Yield a message for each way in which the stored sums for cumulative limits disagree with the recorded calls.

    What an erased call added can no longer be worked out, so its stored amount is accepted.
    """
    now, in_force = system.journal.clock(), {measure_of(rule) for rule in rules_in_force(connection) if rule.total}
    stored = [total for total in read_running_totals(connection, keys) if total.is_counted]
    # The gate treats a total that is missing or uncounted as closed, so that needs no finding.
    totals = [total for total in stored if measure_of(total.rule) in in_force]
    if count_open_totals(connection, keys, in_force) > len(totals):
        yield "The rule that is stored with a total was changed, so that total cannot be checked."
    totals = [replace(total, rule=total.rule.model_copy(update={"id": str(n)})) for n, total in enumerate(totals)]
    names = {total.id: total.rule.id for total in stored}
    counter = CallCounter(RecordedContext(system, connection), keys, tenant, totals, now)
    derived = [entry for run_id in counter.runs_with_calls() for entry in counter.count_run(run_id)]
    figures = events_of(connection, tenant, TotalEntered)
    derived += counter.count_restores() + [entry for figure in figures for entry in entered_entries(tenant, figure)]
    for total in totals:
        expected = [entry for entry in derived if entry.total == total.id]
        settled_until = max(
            (each.spent_at for each in figures if each.total == total.id and not each.party), default=""
        )
        for problem in _differences(connection, tenant, total, counter, expected, settled_until, now):
            yield f"The total of the rule '{names[total.id]}' disagrees with the journal: {problem}."
    if has_negative_entry(connection):
        yield "A total has an entry with a negative amount, which no call can have."


def _differences(
    connection: sa.Connection,
    tenant: str,
    total: RunningTotal,
    counter: CallCounter,
    derived: list[TotalEntry],
    settled_until: str,
    now: datetime,
) -> Iterator[str]:
    start = window_start(now, total.seconds)
    found = {entry.key: entry for entry in read_entries_of(connection, tenant, total.id, start)}
    expected = {entry.key: entry for entry in derived if entry.time > start}
    for key in sorted(found.keys() | expected.keys()):
        stored, due = found.get(key), expected.get(key)
        entry = due or stored
        assert entry
        name = "an operator's figure" if entry.kind == "entered" else f"{entry.call} of {entry.run_id}"
        is_history = total.total.is_per_run and entry.kind != "entered" and root_of(key[0]) not in counter.unfinished
        if stored and stored.kind == "settled" and stored.time > settled_until:
            yield f"the entry for {name} was changed"
        elif is_history or (entry.run_id in counter.partly_erased and not entry.is_restore):
            continue
        elif stored is None:
            yield f"the entry for {name} is missing"
        elif due is None:
            yield f"the entry for {name} has no basis there"
        elif (stored.parts, stored.time, stored.kind.replace("settled", "unknown")) != (due.parts, due.time, due.kind):
            yield f"the entry for {name} was changed"
