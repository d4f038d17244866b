"""Prometheus counters and histograms for each tenant. Every label is a fixed word or a name in the workspace."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import get_args

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric

from pawl.audit.event_store import last_id_before
from pawl.audit.tail import RestorePoint, Tail, last_restore
from pawl.domain.events import Decision, StepThought
from pawl.domain.models import ModelFailure
from pawl.domain.run import ENDED
from pawl.domain.values import stamp
from pawl.features.telemetry import activities
from pawl.features.telemetry.activities import BATCH, FOLLOWED, ActivityTracker, RunActivity
from pawl.storage.database import Database
from pawl.workspace.settings import Settings

_REQUEST_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_WAITING_SECONDS = (1, 2.5, 5, 15, 30, 60, 300, 900, 3600, 4 * 3600, 86400)
_STEPS = (1, 2, 3, 5, 8, 13, 21, 34, 55)
_MODEL_OUTCOMES = ("ok", "unusable", "interrupted", *get_args(ModelFailure))


class JournalCounters:
    """Maintains Prometheus counters and histograms from the events that any process has recorded since a given time."""

    def __init__(self, database: Database, settings: Settings, since: datetime) -> None:
        self._settings = settings
        self._tail, self._tracker = _InMemoryTail(database, since), ActivityTracker(database)
        self._tenants: defaultdict[str, _Instruments] = defaultdict(_Instruments)
        self._counting = threading.Lock()

    def count(self) -> bool:
        """Add one batch of new journal events to the Prometheus metrics, blocking. Return whether more are waiting."""
        with self._counting:
            batch = self._tail.read(BATCH)
            ended = self._tracker.follow(batch.entries)
            self._tail.reached = batch.position
            for activity in ended:
                self._tenants[activity.run.tenant].take(activity, self._settings)
            return batch.more

    def collect(self, tenant: str) -> list[Metric]:
        with self._counting:
            return list(self._tenants[tenant].registry.collect())


class _InMemoryTail(Tail):
    """Reads new journal events for the metrics. Like the counters, its position is kept only in memory."""

    def __init__(self, database: Database, since: datetime) -> None:
        super().__init__(database, "metrics", FOLLOWED)
        self.reached: int | None = None
        self._since = stamp(since)
        self._restore: RestorePoint | None = None

    def position(self, connection: sa.Connection) -> int:
        known, self._restore = self._restore, last_restore(connection)
        if self.reached is None:
            self.reached = last_id_before(connection, self._since)
        elif self._restore and self._restore != known:
            self.reached = self._restore.id
        return self.reached


class _Instruments:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"pawl_{name}", about, labels, registry=self.registry)

        def histogram(name: str, about: str, buckets: Iterable[float], label: str) -> Histogram:
            return Histogram(f"pawl_{name}", about, [label], registry=self.registry, buckets=tuple(buckets))

        self._started = counter("runs_started", "Runs created, children included.", "agent")
        self._finished = counter("runs_finished", "Runs that have ended.", "agent", "status")
        self._failures = counter("run_failures", "Why runs failed.", "agent", "reason")
        self._run_time = histogram("run_duration_seconds", "From start to end, with waits.", _WAITING_SECONDS, "agent")
        self._steps = histogram("run_steps", "Steps of runs that have ended.", _STEPS, "agent")
        self._requests = counter("model_requests", "Requests to models.", "model", "outcome")
        self._model_time = histogram("model_duration_seconds", "Of one request.", _REQUEST_SECONDS, "model")
        self._tokens = counter("tokens", "Tokens that models read and wrote.", "agent", "model", "type")
        self._cost = counter("cost", "Of the tokens of models that have a price.", "agent", "model", "currency")
        self._calls = counter("tool_calls", "Attempts at calls.", "tool", "outcome")
        self._tool_time = histogram("tool_duration_seconds", "Of one attempt.", _REQUEST_SECONDS, "tool")
        self._decisions = counter("decisions", "What the gate decided.", "agent", "tool", "decision")
        self._approvals = counter("approvals", "Approvals that have closed.", "tool", "status")
        self._waits = histogram("approval_wait_seconds", "From asking to closing.", _WAITING_SECONDS, "tool")

    def take(self, activity: RunActivity, settings: Settings) -> None:
        agent = activity.run.agent
        match activity:
            case activities.Creation():
                self._started.labels(agent).inc()
            case activities.WholeRun(ending=ending):
                _count(self._finished, (agent,), ending.status, ENDED)
                self._run_time.labels(agent).observe(activity.seconds)
                self._steps.labels(agent).observe(activity.steps)
                if ending.status == "failed":
                    self._failures.labels(agent, ending.reason).inc()
            case activities.ModelCall():
                self._take_request(activity, settings)
            case activities.GateRuling():
                _count(self._decisions, (agent, activity.tool), activity.decided.decision, get_args(Decision))
            case activities.ApprovalWait():
                _count(self._approvals, (activity.tool,), activity.status, ("approved", "rejected", "expired"))
                self._waits.labels(activity.tool).observe(activity.seconds)
            case activities.CallAttempt(finished=finished):
                _count(self._calls, (activity.tool,), finished.outcome.status, ("ok", "failed", "unknown"))
                if not finished.interrupted:
                    self._tool_time.labels(activity.tool).observe(finished.seconds)

    def _take_request(self, request: activities.ModelCall, settings: Settings) -> None:
        agent, model, reply = request.run.agent, request.model, request.reply
        _count(self._requests, (model,), request.outcome, _MODEL_OUTCOMES)
        if request.outcome != "interrupted":
            self._model_time.labels(model).observe(reply.seconds)
        usage = (reply.turn.input_tokens, reply.turn.output_tokens) if isinstance(reply, StepThought) else reply.usage
        if any(usage):
            read, written = max(usage[0], 0), max(usage[1], 0)
            self._tokens.labels(agent, model, "input").inc(read)
            self._tokens.labels(agent, model, "output").inc(written)
            if (cost := settings.cost({model: (read, written)})) is not None:
                self._cost.labels(agent, model, settings.currency).inc(cost)


def _count(counter: Counter, labels: tuple[str, ...], outcome: str, outcomes: Iterable[str]) -> None:
    """Increment an outcome's counter, and start the others at zero, as PromQL misses a series' first value."""
    for each in outcomes:
        counter.labels(*labels, each)
    counter.labels(*labels, outcome).inc()
