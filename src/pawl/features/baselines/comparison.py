"""One run against its agent's baseline, and learning a baseline once a version has had enough of them."""

from dataclasses import dataclass

from pawl.domain.users import KERNEL
from pawl.domain.values import new_id
from pawl.features.baselines import queries
from pawl.features.baselines.alert_rules import Alerter
from pawl.features.baselines.config import MOST_RUNS, BaselineSettings
from pawl.features.baselines.detector import EPISODE, Alarm, Signal, Watch
from pawl.features.baselines.events import BaselineLearnt, Finding
from pawl.features.baselines.findings import find
from pawl.features.baselines.measures import Sample
from pawl.features.baselines.profiles import learn
from pawl.features.baselines.queries import Baseline, BaselineStore, keep_watch
from pawl.runtime.system import System
from pawl.storage.database import Transaction


@dataclass(frozen=True)
class Judge:
    system: System
    transaction: Transaction
    tenant: str
    agent: str

    def take(self, sample: Sample, *, counted: bool) -> None:
        baseline = self._shelf.in_force(sample.version) if counted else None
        queries.save_sample(self.transaction, self.tenant, self.agent, sample, baseline, counted=counted)
        if baseline:
            self._compare(sample, baseline)
        if counted and (baseline is None or baseline.version not in (None, sample.version)):
            self._learn(sample.version, baseline)

    def _compare(self, sample: Sample, baseline: Baseline) -> None:
        watch, alerter = self._shelf.watch(baseline), self._alerter(baseline)
        was_shifted = bool(watch.shifts)
        alarm = watch.see(baseline.yardstick, sample)
        keep_watch(self.transaction, baseline, watch)
        if alarm:
            alerter.tell(self._finding(alarm, baseline, sample), follows=alarm.follows)
        if was_shifted:
            alerter.follow_up(watch, sample)

    def _finding(self, alarm: Alarm, baseline: Baseline, sample: Sample) -> Finding:
        connection = self.transaction.connection
        depth = min(max(signal.span for signal in alarm.signals), MOST_RUNS) + 4 * EPISODE
        # The run itself is added last, so that it keeps its place even if the clock was set back.
        earlier = queries.latest_samples(
            connection, depth, without_run=sample.run_id, tenant=self.tenant, agent=self.agent, baseline=baseline.id
        )
        return find(connection, alarm.kind, alarm.signals, baseline.profile, [*earlier, sample])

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

    def _check_drift(self, runs: list[Sample], predecessor: Baseline) -> str | None:
        """Each version may be close to the one before, and the last far from the first.

        So each is also held against the oldest that it is not known to differ from. Returns that, if it still agrees.
        """
        anchor, told = self._shelf.anchor_of(predecessor), self._shelf.watch(predecessor).shifts
        watch = Watch()
        for sample in runs if anchor is not predecessor else ():
            watch.see(anchor.yardstick, sample)
        if signals := [Signal(measure, rose, len(runs)) for measure, rose in sorted(watch.shifts - told)]:
            finding = find(self.transaction.connection, "drift", signals, anchor.profile, runs)
            self._alerter(anchor).tell(finding, follows=False)
        return None if signals or told else anchor.id

    @property
    def _shelf(self) -> BaselineStore:
        return BaselineStore(self.transaction.connection, self.tenant, self.agent)

    def _alerter(self, baseline: Baseline) -> Alerter:
        return Alerter(self.system, self.transaction, self.tenant, self.agent, baseline.id)
