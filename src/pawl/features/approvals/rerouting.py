"""Putting what waits to the right people again after the directory has changed."""

import asyncio

import sqlalchemy as sa
import structlog

from pawl.audit import audience, tables
from pawl.domain.errors import NotFound, Unavailable
from pawl.gateway.identity.voters import roster_of
from pawl.kernel.approvals import reroute
from pawl.runtime.system import System
from pawl.runtime.transaction import RunTransaction
from pawl.storage.database import Database

log = structlog.get_logger()

POLL_SECONDS = 2.0

_approvals = tables.approvals.c


async def reroute_continuously(system: System) -> None:
    """Until cancelled. While the file stays as it is, this only asks for its date."""
    directory, followed = roster_of(system.settings, system.root), None
    while system.settings.directory.file:
        if (listing := await asyncio.to_thread(lambda: directory.listing)) is not followed:
            try:
                if listing.fault:
                    log.error("directory unreadable", error=str(listing.fault))
                else:
                    await _reroute_all(system)
                followed = listing
            except Unavailable as error:
                log.error("approvals not rerouted", error=str(error))
        await asyncio.sleep(POLL_SECONDS)


async def _reroute_all(system: System) -> None:
    """Approvals with one requester and one audience move together, so only one of each kind has to be tried."""
    for first, *others in await asyncio.to_thread(_pending_alike, system.database):
        if await _reroute(system, *first) is not False:
            for other in others:
                await _reroute(system, *other)


def _pending_alike(database: Database) -> list[list[tuple[str, str]]]:
    pending = sa.select(_approvals.requester, _approvals.audience, _approvals.run_id, _approvals.id)
    alike: dict[tuple[str, str], list[tuple[str, str]]] = {}
    with database.read() as connection:
        for row in connection.execute(pending.where(_approvals.status == "pending", audience.is_routed())):
            alike.setdefault((row.requester, row.audience), []).append((row.run_id, row.id))
    return list(alike.values())


async def _reroute(system: System, run_id: str, approval_id: str) -> bool | None:
    """Whether it has moved. None if it has been decided meanwhile, and so says nothing of its like."""

    def move(tx: RunTransaction) -> bool | None:
        approval = tx.run.approvals[approval_id]
        return reroute(tx, approval) if approval.status == "pending" else None

    try:
        return await asyncio.wrap_future(system.recorder.record(run_id, move))
    except NotFound:
        return None
