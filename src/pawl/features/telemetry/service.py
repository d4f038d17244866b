"""One tenant's metrics in Prometheus's text format: the counters, and gauges read from the tables."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, get_args

import sqlalchemy as sa
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from pawl.audit.approval_store import ApprovalQuery
from pawl.audit.event_store import EventQuery
from pawl.audit.run_store import RunQuery
from pawl.audit.tail import oldest_unread
from pawl.domain.errors import Forbidden
from pawl.domain.run import UNFINISHED
from pawl.domain.switches import Mode
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.features.baselines.queries import count_open_alerts
from pawl.features.notifications.queries import count_notices
from pawl.features.siem.config import SiemSettings
from pawl.features.siem.service import Destination, destination_statuses
from pawl.features.telemetry.config import TelemetrySettings
from pawl.features.telemetry.exporter import CURSOR, ExportCounts
from pawl.features.telemetry.jobs import shared_counters
from pawl.runtime.switch_store import active_switches
from pawl.runtime.system import System

_COUNTING_SECONDS = 1.0
"""How long a Prometheus scrape may spend adding new events to the metrics. The next scrape gets the rest."""


class _Collected(NamedTuple):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def scrape(system: System, caller: User) -> bytes:
    """Return the metrics of the caller's tenant. Only the default tenant sees those of the shared span export."""
    telemetry = system.workspace.settings.of(TelemetrySettings).telemetry
    if not (set(caller.roles).intersection(telemetry.scrapers) or system.access.permits(caller, "read every run")):
        roles = " or ".join((*telemetry.scrapers, "operator", "auditor"))
        raise Forbidden(f"{caller.id} may not read the metrics. That takes the role {roles}.", code="permission_denied")
    counters, counts = shared_counters(system)
    deadline = time.monotonic() + _COUNTING_SECONDS
    while counters.count() and time.monotonic() < deadline:
        pass
    families, now = counters.collect(caller.tenant), system.journal.clock()
    with system.database.read() as connection:
        families += tenant_gauges(connection, caller.tenant, now)
        if telemetry.otlp and caller.tenant == DEFAULT_TENANT:
            families += export_gauges(connection, counts, now)
        siem = system.workspace.settings.of(SiemSettings).siem
        if destinations := list(destination_statuses(connection, siem, caller.tenant, now)):
            families += siem_gauges(destinations)
    for family in families:
        family.samples = [
            sample._replace(labels=sample.labels | {"tenant": caller.tenant})
            for sample in family.samples
            if not sample.name.endswith("_created")  # the library can only turn these off for the whole process
        ]
    return generate_latest(_Collected(families))


def tenant_gauges(connection: sa.Connection, tenant: str, now: datetime) -> Iterator[Metric]:
    statuses = RunQuery(tenant, statuses=UNFINISHED).count_by(connection, "status")
    yield _by(
        "runs_unfinished", "Runs that have not ended.", "status", {each: statuses.get(each, 0) for each in UNFINISHED}
    )

    services = RunQuery(tenant, statuses=["running"]).count_by(connection, "waiting_for")
    yield _by("runs_waiting_out_outage", "Runs that wait for a model or a tool that is down.", "service", services)

    yield _gauge("calls_in_doubt", "Calls whose effect is unknown.", RunQuery(tenant).count_doubts(connection))

    pending = ApprovalQuery(tenant, statuses=["pending"]).last_changes(connection)
    ages = [_age(changed_at, now) + waited_ms / 1000 for changed_at, waited_ms in pending]
    yield _gauge("approvals_pending", "Approvals that wait for a vote.", len(ages))
    yield _gauge("oldest_approval_age_seconds", "Of those that are pending.", max(ages, default=0))

    modes = Counter(each.mode for each in active_switches(connection) if each.tenant == tenant or each.scope == "all")
    yield _by("switches", "Switches that are on.", "mode", {mode: modes[mode] for mode in get_args(Mode)})

    unsealed, oldest = EventQuery(tenant, unsealed=True).backlog(connection)
    yield _gauge("unsealed_events", "Events that no checkpoint covers yet.", unsealed)
    yield _gauge("oldest_unsealed_event_age_seconds", "Of those events.", _age(oldest, now))

    due, given_up = count_notices(connection, tenant)
    states = {"due": due, "given_up": given_up}
    yield _by("undelivered_notices", "Notices that their webhook has not taken.", "state", states)

    agents = count_open_alerts(connection, tenant)
    yield _by("open_alerts", "Alerts on baselines that nobody has acknowledged.", "agent", agents)


def export_gauges(connection: sa.Connection, counts: ExportCounts, now: datetime) -> Iterator[Metric]:
    oldest = oldest_unread(connection, CURSOR)
    yield _gauge(
        "span_export_lag_seconds", "The age of the oldest event that export has yet to pass.", _age(oldest, now)
    )
    yield CounterMetricFamily("pawl_spans_exported", "Spans that the receiver took.", counts.sent)
    yield CounterMetricFamily("pawl_spans_dropped", "Spans that the receiver rejected for good.", counts.dropped)
    yield CounterMetricFamily("pawl_span_export_failures", "Requests that had to be made again.", counts.failures)


def siem_gauges(destinations: Sequence[Destination]) -> Iterator[Metric]:
    for name, about, values in (
        ("waiting_events", "Events that a SIEM has yet to get.", [each.waiting for each in destinations]),
        ("lag_seconds", "The age of the oldest of those.", [each.lag_seconds for each in destinations]),
        ("failing", "1 if the last attempt failed.", [int(bool(each.error)) for each in destinations]),
        ("refused_events", "Events that it would not have.", [each.refused for each in destinations]),
    ):
        by_name = {each.name: value for each, value in zip(destinations, values, strict=True)}
        yield _by(f"siem_{name}", about, "destination", by_name)


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"pawl_{name}", about, float(value))


def _by(name: str, about: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"pawl_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _age(time: str | None, now: datetime) -> float:
    return max((now - datetime.fromisoformat(time)).total_seconds(), 0) if time else 0
