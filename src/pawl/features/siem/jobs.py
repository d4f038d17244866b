"""The background job that streams the journal to each SIEM."""

import asyncio

from pawl.features.siem.config import Siem, SiemSettings
from pawl.features.siem.exporter import Feed
from pawl.runtime.background_jobs import Retry, flush, repeat
from pawl.runtime.system import System

POLL_SECONDS = 1.0
FLUSH_SECONDS = 3.0
"""For the last events, when the server stops. What is left then is sent after its next start."""


async def stream_journal(system: System) -> None:
    """Send new events to every destination. None waits for another."""
    async with asyncio.TaskGroup() as tasks:
        for destination in system.workspace.settings.of(SiemSettings).siem:
            tasks.create_task(_stream_to(system, destination))


async def _stream_to(system: System, destination: Siem) -> None:
    feed = Feed(system, destination)
    retry = Retry(
        "the SIEM is held up", recovered="the SIEM has caught up", log_fields={"destination": destination.name}
    )
    try:
        await repeat(feed.catch_up, POLL_SECONDS, retry)
    finally:
        await flush(feed.catch_up, 0 if retry.failures else FLUSH_SECONDS)
