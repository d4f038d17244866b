"""Putting what waits to the right people again after the directory has changed."""

import asyncio

import structlog

from pawl.audit.approval_store import ApprovalQuery, ApprovalRecord
from pawl.audit.filters import ALL_TENANTS
from pawl.domain.errors import NotFound, Unavailable
from pawl.kernel.approvals import reroute
from pawl.runtime.background_jobs import Retry, repeat
from pawl.runtime.system import System
from pawl.runtime.transaction import RunTransaction
from pawl.storage.database import Database

log = structlog.get_logger()

POLL_SECONDS = 2.0


async def follow_directory(system: System) -> None:
    """Reroute the pending approvals whenever the directory's file changes. Between changes, only its date is read."""
    directory, followed = system.gateway.directory, None

    async def reroute_if_changed() -> None:
        nonlocal followed
        listing = await asyncio.to_thread(lambda: directory.listing)
        if listing is followed:
            return
        if listing.fault:
            log.error("directory unreadable", error=str(listing.fault))
        else:
            await _reroute_all(system)
        followed = listing

    if system.settings.directory.file:
        await repeat(reroute_if_changed, POLL_SECONDS, Retry("approvals not rerouted", Unavailable, POLL_SECONDS))


async def _reroute_all(system: System) -> None:
    """Approvals with one requester and one audience move together, so only one of each kind has to be tried."""
    for first, *others in await asyncio.to_thread(_pending_alike, system.database):
        if await _reroute(system, first.run_id, first.id) is not False:
            for other in others:
                await _reroute(system, other.run_id, other.id)


def _pending_alike(database: Database) -> list[list[ApprovalRecord]]:
    with database.read() as connection:
        return ApprovalQuery(ALL_TENANTS, statuses=["pending"], routed=True).grouped_by_audience(connection)


async def _reroute(system: System, run_id: str, approval_id: str) -> bool | None:
    """Whether it has moved. None if it has been decided meanwhile, and so says nothing of its like."""

    def move(tx: RunTransaction) -> bool | None:
        approval = tx.run.approvals[approval_id]
        return reroute(tx, approval) if approval.status == "pending" else None

    try:
        return await asyncio.wrap_future(system.recorder.record(run_id, move))
    except NotFound:
        return None
