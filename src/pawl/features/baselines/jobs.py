"""Following the journal: measuring each run that ends, and comparing it with its agent's baseline."""

import asyncio
from dataclasses import dataclass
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
from pawl.domain.values import new_id
from pawl.features.baselines import queries
from pawl.features.baselines.alert_rules import Alerter, apply_alert_actions, build_finding
from pawl.features.baselines.config import MOST_RUNS, BaselineSettings
from pawl.features.baselines.detector import EPISODE, Alarm, ShiftDetector, Signal
from pawl.features.baselines.events import BaselineLearnt, Finding
from pawl.features.baselines.measures import RunSample, is_representative, learn, sample_of
from pawl.features.baselines.queries import Baseline, BaselineStore, save_detector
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
    sample: RunSample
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


def catch_up_without_server(system: System, caller: User) -> None:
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
        if tail.position(transaction.connection) != began or not tail.save_position(transaction, batch):
            return True  # another process was quicker, or has restored a backup
        _record(system, transaction, ended)
        return batch.more

    more = batch.position != (began or 0) and system.database.write(
        partial(commit, _measure(system.gateway, system.settings, batch.entries))
    )
    apply_alert_actions(system.journal, system.recorder)
    return more


def _record(system: System, transaction: Transaction, ended: list[Ended]) -> None:
    for tenant in sorted({each.tenant for each in ended}):
        transaction.lock(locks.HOLDS, tenant)  # so that no sample outlives the erasure of its run
    kept = set(RunQuery(ALL_TENANTS, among=[each.sample.run_id for each in ended]).ids(transaction.connection))
    for tenant, agent, sample, counted in sorted(ended, key=lambda each: each.tenant):  # the order of locks
        if sample.run_id in kept:
            _Comparer(system, transaction, tenant, agent).take(sample, counted=counted)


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
            ended.append(Ended(run.tenant, run.created.agent, sample, is_representative(run, actions)))
    return ended


@dataclass(frozen=True)
class _Comparer:
    system: System
    transaction: Transaction
    tenant: str
    agent: str

    def take(self, sample: RunSample, *, counted: bool) -> None:
        baseline = self._shelf.in_force(sample.version) if counted else None
        queries.save_sample(self.transaction, self.tenant, self.agent, sample, baseline, counted=counted)
        if baseline:
            self._compare(sample, baseline)
        if counted and (baseline is None or baseline.version not in (None, sample.version)):
            self._learn(sample.version, baseline)

    def _compare(self, sample: RunSample, baseline: Baseline) -> None:
        watch, alerter = self._shelf.watch(baseline), self._alerter(baseline)
        was_shifted = bool(watch.shifts)
        alarm = watch.see(baseline.yardstick, sample)
        save_detector(self.transaction, baseline, watch)
        if alarm:
            alerter.tell(self._finding(alarm, baseline, sample), follows=alarm.follows)
        if was_shifted:
            alerter.follow_up(watch, sample)

    def _finding(self, alarm: Alarm, baseline: Baseline, sample: RunSample) -> Finding:
        connection = self.transaction.connection
        depth = min(max(signal.span for signal in alarm.signals), MOST_RUNS) + 4 * EPISODE
        # The run itself is added last, so that it keeps its place even if the clock was set back.
        earlier = queries.latest_samples(
            connection, depth, without_run=sample.run_id, tenant=self.tenant, agent=self.agent, baseline=baseline.id
        )
        return build_finding(connection, alarm.kind, alarm.signals, baseline.profile, [*earlier, sample])

    def _learn(self, version: str, predecessor: Baseline | None) -> None:
        """Not while a shift lasts that nobody has acknowledged: it would become normal unnoticed."""
        connection, wanted = self.transaction.connection, self.system.settings.of(BaselineSettings).baselines.runs
        if queries.count_samples(connection, wanted, tenant=self.tenant, agent=self.agent, version=version) < wanted:
            return
        if predecessor and self._alerter(predecessor).awaits_a_person():
            return
        runs = queries.latest_samples(connection, wanted, tenant=self.tenant, agent=self.agent, version=version)
        anchor = self._check_drift(runs, predecessor) if predecessor else None
        learnt = BaselineLearnt(
            baseline=new_id("bl"), agent=self.agent, version=version, anchor=anchor, profile=learn(runs)
        )
        self.system.journal.append_admin(self.transaction, self.tenant, learnt, KERNEL)

    def _check_drift(self, runs: list[RunSample], predecessor: Baseline) -> str | None:
        """Each version may be close to the one before, and the last far from the first.

        So each is also held against the oldest that it is not known to differ from. Returns that, if it still agrees.
        """
        anchor, told = self._shelf.anchor_of(predecessor), self._shelf.watch(predecessor).shifts
        watch = ShiftDetector()
        for sample in runs if anchor is not predecessor else ():
            watch.see(anchor.yardstick, sample)
        if signals := [Signal(measure, rose, len(runs)) for measure, rose in sorted(watch.shifts - told)]:
            finding = build_finding(self.transaction.connection, "drift", signals, anchor.profile, runs)
            self._alerter(anchor).tell(finding, follows=False)
        return None if signals or told else anchor.id

    @property
    def _shelf(self) -> BaselineStore:
        return BaselineStore(self.transaction.connection, self.tenant, self.agent)

    def _alerter(self, baseline: Baseline) -> Alerter:
        return Alerter(self.system, self.transaction, self.tenant, self.agent, baseline.id)
