"""The background jobs that follow the journal, to count metrics and to export spans."""

import asyncio

from pawl.features.telemetry.config import TelemetrySettings
from pawl.features.telemetry.counters import JournalCounters
from pawl.features.telemetry.exporter import ExportCounts, SpanExporter, forget_position
from pawl.runtime.background_jobs import Retry, flush, repeat
from pawl.runtime.system import System, shared_service

POLL_SECONDS = 1.0
FLUSH_SECONDS = 2.0
"""How long a stopping server goes on sending spans. What is left is sent after its next start."""


@shared_service
def shared_counters(system: System) -> tuple[JournalCounters, ExportCounts]:
    """Return this process's Prometheus counters and span export counts. They start at the first call, at startup."""
    return JournalCounters(system.database, system.workspace.settings, system.journal.clock()), ExportCounts()


async def count_metrics(system: System) -> None:
    """Keep this process's Prometheus metrics up to date with the events that all processes record."""
    counters, _ = shared_counters(system)

    async def count() -> None:
        while await asyncio.to_thread(counters.count):
            pass

    await repeat(count, POLL_SECONDS, Retry("metrics are held up", recovered="metrics have caught up"))


async def export_spans(system: System) -> None:
    """Send spans to `telemetry.otlp`. If that is not set, only forget how far an earlier export had come."""
    otlp = system.workspace.settings.of(TelemetrySettings).telemetry.otlp
    if not otlp:
        await asyncio.to_thread(forget_position, system.database)
        return
    _, counts = shared_counters(system)
    exporter = SpanExporter(system, otlp, counts)
    try:
        await repeat(exporter.catch_up, POLL_SECONDS, Retry("spans are held up", recovered="spans have caught up"))
    finally:
        await flush(exporter.catch_up, FLUSH_SECONDS)
