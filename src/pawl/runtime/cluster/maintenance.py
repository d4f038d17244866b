"""What every worker does for the queue: it moves the jobs of dead workers, and gives timers theirs."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

import structlog
from procrastinate.manager import JobManager

from pawl.audit.journal import Journal
from pawl.domain.errors import Unavailable
from pawl.runtime.cluster import queue
from pawl.runtime.cluster.presence import Presence
from pawl.runtime.lease import WORKER_LOCKS
from pawl.storage import locks
from pawl.storage.database import Transaction

log = structlog.get_logger()

CHORES = "(chores)"
"""The name of their task, queue and lock. No tenant or run can have it."""

HEARTBEAT_SECONDS = 1.0
STALLED_SECONDS = 15.0
"""Without a heartbeat, after which a worker is taken for dead."""

_ROUND_SECONDS = 1.0
_THOROUGH_SECONDS = 20.0
"""Between looks at every due run, for those that came by a restore, a move or an upgrade."""
_BATCH = 25

_ROUNDS_DISCONNECTED = 2
"""One whose connection was merely cut is back by the second."""
_ROUNDS_SILENT = 4
"""When it was the database that stalled, or this worker itself, old heartbeats are renewed by the last."""
_RECONNECTING_SECONDS = 5.0

# A worker that has had no heartbeat since the database started may just be about to connect again.
_SUSPECTS = f"""
    SELECT * FROM (
        SELECT id,
            last_heartbeat > pg_postmaster_start_time() AND id NOT IN (
                SELECT objid::bigint FROM pg_locks WHERE classid = {WORKER_LOCKS} AND objsubid = 2
                    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
            ) AS is_disconnected,
            now() > last_heartbeat + interval '{STALLED_SECONDS - (_ROUNDS_SILENT - 1) * _ROUND_SECONDS} seconds'
                AND now() > pg_postmaster_start_time() + interval '{_RECONNECTING_SECONDS} seconds' AS is_silent
        FROM procrastinate_workers
    ) workers WHERE is_disconnected OR is_silent
"""


class Upkeep:
    def __init__(self, journal: Journal, presence: Presence, manager: JobManager) -> None:
        self._journal, self._presence, self._manager = journal, presence, manager
        self._suspected: dict[int, int] | None = None
        """For how many rounds on end, by worker."""
        self._swept_to: datetime | None = None
        self._thorough_at = -math.inf

    async def begin(self) -> None:
        await self._journal.database.write_async(_defer_chores)
        await self._move_jobs_of_the_dead()

    async def keep_up(self) -> None:
        """Until cancelled. A long sweep does not hold up a rescue."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_repeat(self._move_jobs_of_the_dead))
            tasks.create_task(_repeat(self._sweep))

    async def rescue(self, job_id: int, lock: str) -> None:
        if lock == CHORES:
            await self._journal.database.write_async(partial(end_chores, job_id=job_id))
        else:
            now = self._journal.clock()
            await self._journal.database.write_async(lambda tx: queue.hand_back(tx, job_id, lock, now, fence=True))

    async def _move_jobs_of_the_dead(self) -> None:
        """Taking a run from a worker that is alive is safe, but puts its calls in flight in doubt."""
        presence, manager = self._presence, self._manager
        suspects = await presence.execute_query_all_async(_SUSPECTS)
        if presence.regained_at and asyncio.get_running_loop().time() < presence.regained_at + _RECONNECTING_SECONDS:
            return  # whatever cut this worker off may have cut off the others
        is_starting, before = self._suspected is None, self._suspected or {}
        rounds = self._suspected = {row["id"]: before.get(row["id"], 0) + 1 for row in suspects}
        for row in suspects:
            enough = (1 if is_starting else _ROUNDS_DISCONNECTED) if row["is_disconnected"] else _ROUNDS_SILENT
            if rounds[row["id"]] >= enough:
                await JobManager.unregister_worker(manager, row["id"])
                log.warning("a worker has died or stalled", worker=row["id"])
        left = await manager.get_stalled_jobs(seconds_since_heartbeat=86400)  # their worker's row has gone
        await asyncio.gather(*(self.rescue(job.id or 0, job.lock or "") for job in left))

    async def _sweep(self) -> None:
        database, now, moment = self._journal.database, self._journal.clock(), asyncio.get_running_loop().time()
        is_thorough = moment > self._thorough_at + _THOROUGH_SECONDS

        def find() -> list[str]:
            with database.read() as connection:
                return queue.without_job(connection, None if is_thorough else self._swept_to, now)

        lacking = await asyncio.to_thread(find)
        for start in range(0, len(lacking), _BATCH):
            await database.write_async(partial(queue.supply, lacking[start : start + _BATCH], self._journal.clock()))
        self._swept_to, self._thorough_at = now, moment if is_thorough else self._thorough_at


def end_chores(transaction: Transaction, job_id: int, rest: float = 0) -> None:
    transaction.lock(locks.CHORES)
    if queue.finish(transaction, job_id):
        _defer_chores(transaction, rest)


def _defer_chores(transaction: Transaction, rest: float = 0) -> None:
    transaction.lock(locks.CHORES)
    queue.defer(transaction, CHORES, CHORES, CHORES, timedelta(seconds=rest) if rest else None)


async def _repeat(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        with suppress(Unavailable):
            await work()
        await asyncio.sleep(_ROUND_SECONDS)
