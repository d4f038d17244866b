"""The chore that follows the journal, for metrics and for spans."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

import structlog

from pawl.domain.errors import PawlError
from pawl.features.telemetry.counters import Meter
from pawl.features.telemetry.exporter import Exporter, Tally, forget_position
from pawl.features.telemetry.receiver import NotDelivered
from pawl.kernel.retries import backoff
from pawl.runtime.system import System

log = structlog.get_logger()

POLL_SECONDS = 1.0
FLUSH_SECONDS = 2.0
"""For the last spans, when the server stops. What is left then is sent after its next start."""

_readings: WeakKeyDictionary[System, tuple[Meter, Tally]] = WeakKeyDictionary()
_opening = threading.Lock()


def readings_of(system: System) -> tuple[Meter, Tally]:
    """They count from when they are first asked for, which a server does as it starts."""
    with _opening:
        if system not in _readings:
            _readings[system] = Meter(system.database, system.workspace.settings, system.journal.clock()), Tally()
        return _readings[system]


async def count_continuously(system: System) -> None:
    """Until cancelled. Each process counts the whole journal, for its own scrapes."""
    meter, _ = readings_of(system)

    async def count() -> None:
        while await asyncio.to_thread(meter.count):
            pass

    await _repeat(count, "metrics")


async def report_continuously(system: System) -> None:
    """Until cancelled. Without `telemetry.otlp` it soon returns."""
    if otlp := system.workspace.settings.telemetry.otlp:
        await _export(Exporter(system, otlp, readings_of(system)[1]))
    else:
        await asyncio.to_thread(forget_position, system.database)


async def _export(exporter: Exporter) -> None:
    try:
        await _repeat(exporter.catch_up, "spans")
    finally:
        with suppress(Exception):
            async with asyncio.timeout(FLUSH_SECONDS):
                await exporter.catch_up()


async def _repeat(catch_up: Callable[[], Awaitable[None]], what: str) -> None:
    failures = 0
    while True:
        retry_after = None
        try:
            await catch_up()
        except PawlError as error:
            log.error(f"{what} are held up", error=str(error))
            retry_after = error.retry_after if isinstance(error, NotDelivered) else None
        except Exception:  # watching must never take the server down
            log.exception(f"{what} are held up")
        else:
            if failures:
                log.info(f"{what} have caught up")
            failures = 0
            await asyncio.sleep(POLL_SECONDS)
            continue
        failures += 1
        await asyncio.sleep(backoff(min(failures, 10), retry_after))
