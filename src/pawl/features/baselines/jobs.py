"""The background job that measures each finished run, and compares it with its agent's baseline.

A baseline is learnt once for each version and never updated, so that slow drift is reported and not absorbed.
"""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import structlog

from pawl.audit.chain import Entry
from pawl.audit.event_store import EventQuery
from pawl.audit.filters import ALL_TENANTS
from pawl.audit.journal import Journal, read_entries, replay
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
from pawl.features.baselines.events import AlertFinding, BaselineLearnt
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
"""The most events processed in one transaction. It is small because stopping an agent may wait for the transaction."""


class _EndedRun(NamedTuple):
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
    """Measure every finished run not yet measured, and compare it with its agent's baseline.

    It blocks, and is safe while a server does the same.
    """
    while _advance(system):
        pass


def catch_up_without_server(system: System, caller: User) -> None:
    """Bring the baselines up to date for a command, unless a server is running."""
    system.access.require(caller, "read every run")
    if not is_taken(system.state, system.database):
        system.settings.require("baselines")
        catch_up(system)


def _advance(system: System) -> bool:
    """Measure one batch of finished runs, and return whether there are more."""
    tail = Tail(system.database, _NAME, EventQuery(ALL_TENANTS, [RunEnded.type]))
    with system.database.read() as connection:
        began = tail.position(connection)
    batch = tail.read(_SPAN)

    def commit(ended: list[_EndedRun], transaction: Transaction) -> bool:
        transaction.lock(locks.BASELINES)
        if tail.position(transaction.connection) != began or not tail.save_position(transaction, batch):
            return True  # another process was quicker, or has restored a backup
        _record(system.journal, system.settings, transaction, ended)
        return batch.more

    more = False
    if batch.position != (began or 0):
        ended = _measure(system.gateway, system.settings, batch.entries)
        more = system.database.write(partial(commit, ended))
    apply_alert_actions(system.journal, system.recorder)
    return more


def _record(journal: Journal, settings: Settings, transaction: Transaction, ended: list[_EndedRun]) -> None:
    for tenant in sorted({each.tenant for each in ended}):
        transaction.lock(locks.HOLDS, tenant)  # so that no sample outlives the erasure of its run
    kept = set(RunQuery(ALL_TENANTS, among=[each.sample.run_id for each in ended]).ids(transaction.connection))
    for tenant, agent, sample, counted in sorted(ended, key=lambda each: each.tenant):  # the order of locks
        if sample.run_id in kept:
            _Comparer(journal, settings, transaction, tenant, agent).take(sample, counted=counted)


def _measure(gateway: Gateway, settings: Settings, endings: list[Entry]) -> list[_EndedRun]:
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
            ended.append(_EndedRun(run.tenant, run.created.agent, sample, is_representative(run, actions)))
    return ended


@dataclass(frozen=True)
class _Comparer:
    """Compares one agent's runs with its baseline, and learns a baseline once a version has enough runs."""

    journal: Journal
    settings: Settings
    transaction: Transaction
    tenant: str
    agent: str

    def take(self, sample: RunSample, *, counted: bool) -> None:
        baseline = self._store.in_force(sample.version) if counted else None
        queries.save_sample(self.transaction, self.tenant, self.agent, sample, baseline, counted=counted)
        if baseline:
            self._compare(sample, baseline)
        if counted and (baseline is None or baseline.version not in (None, sample.version)):
            self._learn(sample.version, baseline)

    def _compare(self, sample: RunSample, baseline: Baseline) -> None:
        detector, alerter = self._store.detector_of(baseline), self._alerter(baseline)
        was_shifted = bool(detector.shifts)
        alarm = detector.observe(baseline.model, sample)
        save_detector(self.transaction, baseline, detector)
        if alarm:
            alerter.report(self._finding(alarm, baseline, sample), follows=alarm.follows)
        if was_shifted:
            alerter.follow_up(detector, sample)

    def _finding(self, alarm: Alarm, baseline: Baseline, sample: RunSample) -> AlertFinding:
        connection = self.transaction.connection
        depth = min(max(signal.span for signal in alarm.signals), MOST_RUNS) + 4 * EPISODE
        # The run itself is added last, so that it keeps its place even if the clock was set back.
        earlier = queries.latest_samples(
            connection, depth, without_run=sample.run_id, tenant=self.tenant, agent=self.agent, baseline=baseline.id
        )
        return build_finding(connection, alarm.kind, alarm.signals, baseline.profile, [*earlier, sample])

    def _learn(self, version: str, predecessor: Baseline | None) -> None:
        """Learn a baseline for an agent version, once it has enough runs.

        This waits while the previous baseline has an unacknowledged alert about a lasting change.
        """
        connection, wanted = self.transaction.connection, self.settings.of(BaselineSettings).baselines.runs
        if queries.count_samples(connection, wanted, tenant=self.tenant, agent=self.agent, version=version) < wanted:
            return
        if predecessor and self._alerter(predecessor).has_unacknowledged_shift():
            return
        runs = queries.latest_samples(connection, wanted, tenant=self.tenant, agent=self.agent, version=version)
        anchor = self._check_drift(runs, predecessor) if predecessor else None
        learnt = BaselineLearnt(
            baseline=new_id("bl"), agent=self.agent, version=version, anchor=anchor, profile=learn(runs)
        )
        self.journal.append_admin(self.transaction, self.tenant, learnt, KERNEL)

    def _check_drift(self, runs: list[RunSample], predecessor: Baseline) -> str | None:
        """Raise an alert if small changes over several agent versions add up to a large one.

        The runs are compared with the oldest baseline that they are not known to differ from. Return that baseline's id
        if they match it, or else None.
        """
        anchor, reported = self._store.anchor_of(predecessor), self._store.detector_of(predecessor).shifts
        detector = ShiftDetector()
        for sample in runs if anchor is not predecessor else ():
            detector.observe(anchor.model, sample)
        if signals := [Signal(measure, rose, len(runs)) for measure, rose in sorted(detector.shifts - reported)]:
            finding = build_finding(self.transaction.connection, "drift", signals, anchor.profile, runs)
            self._alerter(anchor).report(finding, follows=False)
        return None if signals or reported else anchor.id

    @property
    def _store(self) -> BaselineStore:
        return BaselineStore(self.transaction.connection, self.tenant, self.agent)

    def _alerter(self, baseline: Baseline) -> Alerter:
        return Alerter(self.journal, self.settings, self.transaction, self.tenant, self.agent, baseline.id)
