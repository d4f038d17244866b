"""One tenant's metrics, in Prometheus's text format."""

import time
from typing import NamedTuple

from prometheus_client import Metric, generate_latest

from pawl.domain.errors import Forbidden
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.features.siem.config import SiemSettings
from pawl.features.siem.service import standings
from pawl.features.telemetry.config import TelemetrySettings
from pawl.features.telemetry.gauges import export_gauges, siem_gauges, tenant_gauges
from pawl.features.telemetry.jobs import readings_of
from pawl.runtime.system import System

_COUNTING_SECONDS = 1.0
"""How long a scrape helps the counters to catch up. The next one gets the rest."""


class _Collected(NamedTuple):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def scrape(system: System, caller: User) -> bytes:
    """All tenants share the export of spans, so only the default one is told of it."""
    telemetry = system.workspace.settings.of(TelemetrySettings).telemetry
    if not (set(caller.roles).intersection(telemetry.scrapers) or system.access.permits(caller, "read every run")):
        roles = " or ".join((*telemetry.scrapers, "operator", "auditor"))
        raise Forbidden(f"{caller.id} may not read the metrics. That takes the role {roles}.", code="permission_denied")
    (meter, tally), deadline = readings_of(system), time.monotonic() + _COUNTING_SECONDS
    while meter.count() and time.monotonic() < deadline:
        pass
    families, now = meter.collect(caller.tenant), system.journal.clock()
    with system.database.read() as connection:
        families += tenant_gauges(connection, caller.tenant, now)
        if telemetry.otlp and caller.tenant == DEFAULT_TENANT:
            families += export_gauges(connection, tally, now)
        if destinations := list(
            standings(connection, system.workspace.settings.of(SiemSettings).siem, caller.tenant, now)
        ):
            families += siem_gauges(destinations)
    for family in families:
        family.samples = [
            sample._replace(labels=sample.labels | {"tenant": caller.tenant})
            for sample in family.samples
            if not sample.name.endswith("_created")  # the library can only turn these off for the whole process
        ]
    return generate_latest(_Collected(families))
