"""Following the journal: measuring each run that ends, and comparing it with its agent's baseline."""

import asyncio
from functools import partial
from typing import NamedTuple

import structlog

from pawl.audit.chain import Entry
from pawl.audit.event_store import EventQuery
from pawl.audit.filters import ALL_TENANTS
from pawl.audit.journal import read_entries, replay
from pawl.audit.run_store import RunQuery
from pawl.audit.tail import Tail
from pawl.domain.errors import PawlError
from pawl.domain.events import RunEnded
from pawl.domain.users import KERNEL, User
from pawl.features.baselines.alert_rules import act
from pawl.features.baselines.comparison import Judge
from pawl.features.baselines.measures import Sample
from pawl.features.baselines.samples import counts, sample_of
from pawl.gateway.gateway import Gateway
from pawl.runtime import switch_store
from pawl.runtime.background_jobs import Retry, repeat
from pawl.runtime.lease import is_taken
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.workspace.settings import Settings

log = structlog.get_logger()

_NAME = "baselines"
_PASS_SECONDS = 2.0
_RETRY_SECONDS = 30.0
_SPAN = 250
"""Events to a transaction, which a kill may have to wait for."""


class Ended(NamedTuple):
    tenant: str
    agent: str
    sample: Sample
    counted: bool


async def measure_runs(system: System) -> None:
    """Measure each run that ends, and compare it with its agent's baseline."""

    async def measure() -> None:
        while await asyncio.to_thread(_advance, system):
            pass

    await repeat(measure, _PASS_SECONDS, Retry("the watch on baselines is postponed", delay=_RETRY_SECONDS))


def catch_up(system: System) -> None:
    """Deal with every run that has ended, whether or not a server is doing the same. It blocks."""
    while _advance(system):
        pass


def stand_in(system: System, caller: User) -> None:
    """For a command, while no server keeps the figures up to date."""
    system.access.require(caller, "read every run")
    if not is_taken(system.state, system.database):
        system.settings.require("baselines")
        catch_up(system)


def _advance(system: System) -> bool:
    """Says whether there is more."""
    tail = Tail(system.database, _NAME, EventQuery(ALL_TENANTS, [RunEnded.type]))
    with system.database.read() as connection:
        began = tail.position(connection)
    batch = tail.read(_SPAN)

    def commit(ended: list[Ended], transaction: Transaction) -> bool:
        transaction.lock(locks.BASELINES)
        if tail.position(transaction.connection) != began or not tail.keep(transaction, batch):
            return True  # another process was quicker, or has restored a backup
        _record(system, transaction, ended)
        return batch.more

    more = batch.position != (began or 0) and system.database.write(
        partial(commit, _measure(system.gateway, system.settings, batch.entries))
    )
    act(system.journal, system.recorder)
    return more


def _record(system: System, transaction: Transaction, ended: list[Ended]) -> None:
    for tenant in sorted({each.tenant for each in ended}):
        transaction.lock(locks.HOLDS, tenant)  # so that no sample outlives the erasure of its run
    kept = set(RunQuery(ALL_TENANTS, among=[each.sample.run_id for each in ended]).ids(transaction.connection))
    for tenant, agent, sample, counted in sorted(ended, key=lambda each: each.tenant):  # the order of locks
        if sample.run_id in kept:
            Judge(system, transaction, tenant, agent).take(sample, counted=counted)


def _measure(gateway: Gateway, settings: Settings, endings: list[Entry]) -> list[Ended]:
    ended, redact = [], gateway.scanner.redact
    with gateway.database.read() as connection:
        actions = switch_store.switches_with(connection, set_by=KERNEL) if endings else []
        for ending in endings:
            entries = read_entries(connection, ending.stream)
            if entries[0].payload is None:
                continue
            try:
                run = replay(entries)
            except (PawlError, ValueError, LookupError):
                log.error("a run cannot be measured: run `pawl audit verify`", run=ending.stream)
                continue
            sample = sample_of(run, entries, ending, settings.cost(run.usage.by_model))
            sample.makeup |= {part: redact(name) for part, name in sample.makeup.items() if part.startswith("served:")}
            ended.append(Ended(run.tenant, run.created.agent, sample, counts(run, actions)))
    return ended
