"""The background job that reroutes pending approvals when the directory of managers and departments changes."""

import asyncio

import structlog

from pawl.audit.approval_store import ApprovalQuery, ApprovalRecord
from pawl.audit.filters import ALL_TENANTS
from pawl.domain.errors import NotFound, Unavailable
from pawl.kernel.approvals import reroute
from pawl.runtime.background_jobs import Retry, repeat
from pawl.runtime.recorder import Recorder
from pawl.runtime.system import System
from pawl.runtime.transaction import RunTransaction
from pawl.storage.database import Database

log = structlog.get_logger()

POLL_SECONDS = 2.0


async def follow_directory(system: System) -> None:
    """Reroute pending approvals whenever the user directory's file changes, as seen by its modification time."""
    directory, followed = system.gateway.directory, None

    async def reroute_if_changed() -> None:
        nonlocal followed
        listing = await asyncio.to_thread(lambda: directory.listing)
        if listing is followed:
            return
        if listing.error:
            log.error("directory unreadable", error=str(listing.error))
        else:
            await _reroute_all(system)
        followed = listing

    if system.settings.directory.file:
        await repeat(reroute_if_changed, POLL_SECONDS, Retry("approvals not rerouted", Unavailable, POLL_SECONDS))


async def _reroute_all(system: System) -> None:
    """Recompute each pending approval's approvers from the user directory.

    Approvals with the same requester and approvers form a group, which is skipped if its first needs no change.
    """
    for first, *others in await asyncio.to_thread(_pending_alike, system.database):
        if await _reroute(system.recorder, first.run_id, first.id) is not False:
            for other in others:
                await _reroute(system.recorder, other.run_id, other.id)


def _pending_alike(database: Database) -> list[list[ApprovalRecord]]:
    with database.read() as connection:
        return ApprovalQuery(ALL_TENANTS, statuses=["pending"], routed=True).grouped_by_audience(connection)


async def _reroute(recorder: Recorder, run_id: str, approval_id: str) -> bool | None:
    """Recompute one approval's approvers from the user directory, and return whether they changed.

    Return None if the approval is no longer pending.
    """

    def move(tx: RunTransaction) -> bool | None:
        approval = tx.run.approvals[approval_id]
        return reroute(tx, approval) if approval.status == "pending" else None

    try:
        return await asyncio.wrap_future(recorder.record(run_id, move))
    except NotFound:
        return None
