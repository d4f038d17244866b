"""The background jobs that sign the journal's new events and erase data older than `retention`."""

import asyncio

import structlog

from pawl.features.audit.config import AuditSettings
from pawl.features.audit.retention import erase_expired
from pawl.features.audit.sealing import seal_or_log, witnesses
from pawl.runtime.background_jobs import repeat
from pawl.runtime.system import System

log = structlog.get_logger()

RETENTION_SECONDS = 600.0


async def seal_journal(system: System) -> None:
    """Sign the journal's tree heads and copy them to outside storage, at an interval and once more when cancelled."""
    outside = witnesses(system.settings, system.root)
    publishing: asyncio.Task[None] | None = None

    async def seal() -> None:
        nonlocal publishing
        latest = await asyncio.to_thread(seal_or_log, system.gateway)
        if publishing is None or publishing.done():  # a slow witness must not delay the next seal
            publishing = asyncio.create_task(asyncio.to_thread(outside.publish, latest))

    try:
        await repeat(seal, system.settings.of(AuditSettings).audit.checkpoint_every)
    finally:
        await asyncio.to_thread(lambda: outside.publish(seal_or_log(system.gateway)))


async def apply_retention(system: System) -> None:
    """Erase old runs and searches at an interval, if the workspace sets `retention`."""
    retention = system.workspace.settings.of(AuditSettings).retention
    if retention is None:
        return

    async def erase() -> None:
        # Never a rewrite of the file: it holds up every write, and so an operator's kill, at a time that nobody chose.
        if await erase_expired(system.gateway, retention) and not await asyncio.to_thread(system.database.empty_log):
            log.warning("erased text is still in the database's write-ahead log")

    await repeat(erase, RETENTION_SECONDS)
