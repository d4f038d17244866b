"""A cluster's worker, which drives the runs whose jobs it takes, and helps maintain the queue."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import TypeAlias

import procrastinate
import structlog
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager
from procrastinate.worker import Worker as JobWorker

from pawl.audit.journal import Journal
from pawl.audit.run_store import NEEDS_WORKER
from pawl.domain.errors import Unavailable
from pawl.runtime.background_jobs import BackgroundJobs, in_background, wait_for
from pawl.runtime.cluster import queue
from pawl.runtime.cluster import queue as jobs
from pawl.runtime.cluster.presence import JOBS_CHANNEL, Presence
from pawl.runtime.driver import Driver
from pawl.runtime.driver_pool import POLL_SECONDS, RETRY_DELAY_SECONDS, DriverPool
from pawl.runtime.lease import WORKER_LOCKS
from pawl.runtime.transaction import RunTransaction
from pawl.storage import locks
from pawl.storage.database import Transaction

log = structlog.get_logger()

NewDriver: TypeAlias = Callable[[str, Callable[[RunTransaction], bool]], Driver]

_FETCH_SECONDS = 0.5
"""How often a worker polls the queue for delayed jobs that have come due. New jobs are announced at once."""
_NEVER = 365 * 86400.0

# It steps through the index from one queue to the next, however long each is.
_WAITING_QUEUES = """
    WITH RECURSIVE waiting(name) AS (
        SELECT min(queue_name) FROM procrastinate_jobs WHERE status = 'todo'
        UNION ALL
        SELECT (SELECT min(queue_name) FROM procrastinate_jobs WHERE status = 'todo' AND queue_name > waiting.name)
        FROM waiting WHERE name IS NOT NULL
    )
    SELECT name FROM waiting WHERE name IS NOT NULL
"""
_TAKEN_BY = "SELECT id, lock FROM procrastinate_jobs WHERE status = 'doing' AND worker_id = %(worker)s"
_STANDING = "SELECT 1 FROM procrastinate_jobs WHERE id = %(id)s"


class Worker(DriverPool):
    """Takes jobs from the cluster's queue, and advances each job's run.

    The cluster's background work is also a job, which never ends. So exactly one worker does it, and another takes over
    if that worker dies.
    """

    def __init__(
        self,
        journal: Journal,
        new_driver: NewDriver,
        capacity: int,
        presence: Presence,
        background_jobs: BackgroundJobs,
        is_behind: Callable[[], bool] = lambda: False,
    ) -> None:
        """Prepare a worker. It takes no runs while `is_behind` says that its workspace is out of date."""
        super().__init__(journal, capacity)
        self._is_behind = is_behind
        self._new_driver, self._presence, self._background_jobs = new_driver, presence, background_jobs
        self._taken: set[int] = set()
        self._may_have_lost_one = False
        """Whether fetching a job failed, and may still have assigned the job to this worker."""
        self._fetch_now, self._has_work, self._closing = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._app = procrastinate.App(connector=presence)
        self._manager = self._app.job_manager = _Manager(presence, self)
        self._app.task(name=jobs.ADVANCE, pass_context=True)(self._advance)
        self._app.task(name=CLUSTER_JOBS, pass_context=True)(self._run_cluster_jobs)
        self._maintenance = QueueMaintenance(journal, presence, self._manager)

    async def serve(self) -> None:
        worker = JobWorker(
            self._app,
            concurrency=self._slots.ceiling + 2,
            fetch_job_polling_interval=0,
            abort_job_polling_interval=_NEVER,
            listen_notify=False,
            install_signal_handlers=False,
            update_heartbeat_interval=HEARTBEAT_SECONDS,
            stalled_worker_timeout=_NEVER,  # after an outage every heartbeat is old, so `QueueMaintenance` decides
        )
        self._presence.listeners[JOBS_CHANNEL] = lambda _: self._fetch_now.set()
        await self._maintenance.begin()
        working = asyncio.create_task(worker.run())  # type: ignore[no-untyped-call]
        try:
            async with self._watching(), in_background(self._watch(), self._maintenance.run_forever()):
                await asyncio.shield(working)
        finally:
            self._closing.set()
            self._fetch_now.set()
            worker.stop()  # type: ignore[no-untyped-call]
            await working

    async def next_job(self) -> Job | None:
        """Wait for the next job and take it. Return None when the worker is closing."""
        while not self._closing.is_set():
            self._fetch_now.clear()
            try:
                job = None if self._draining or self._is_behind() else await self._fetch()
            except Unavailable:
                job, self._may_have_lost_one = None, True
            self.started.set()
            if job and job.id:
                self._taken.add(job.id)
                return job
            await wait_for(self._fetch_now, _FETCH_SECONDS)
        return None

    async def _fetch(self) -> Job | None:
        if self._may_have_lost_one:
            self._may_have_lost_one, taken = False, set(self._taken)
            for row in await self._presence.execute_query_all_async(_TAKEN_BY, worker=self._presence.worker_id):
                if row["id"] not in taken:
                    await self._maintenance.rescue(row["id"], row["lock"])
        queues = {row["name"] for row in await self._presence.execute_query_all_async(_WAITING_QUEUES)}
        while queue := CLUSTER_JOBS if CLUSTER_JOBS in queues else self._slots.next_of(queues):
            if job := await self._manager.fetch_from(queue):
                if queue != CLUSTER_JOBS:
                    self._slots.take(queue)
                return job
            queues.remove(queue)
        return None

    async def _watch(self) -> None:
        """Poll for other processes' commits and for operators' pauses and kills, while this worker has runs."""
        while True:
            if not self._drivers:
                self._has_work.clear()
                await self._has_work.wait()
            await wait_for(self._poll_now, POLL_SECONDS)
            await self._poll(lambda _: None)
            if self._is_behind():
                for driver in self._all():
                    driver.drain()

    async def _advance(self, context: procrastinate.JobContext, run_id: str) -> None:
        job_id, delay = context.job.id or 0, 0.0
        try:
            if not self._draining and await self._is_wanted(run_id):
                driving = self._launch(self._new_driver(run_id, partial(jobs.job_exists, job_id)))
                self._has_work.set()
                await asyncio.wait([driving])
                delay = 0 if driving.cancelled() or driving.result() else RETRY_DELAY_SECONDS
        finally:
            if self._slots.are_full:
                self._fetch_now.set()
            self._slots.free(context.job.queue)
            await self._end(
                job_id, lambda tx: jobs.finish_and_reschedule(tx, job_id, run_id, self._journal.clock(), delay=delay)
            )

    async def _is_wanted(self, run_id: str) -> bool:
        """Tell whether a run still needs its job. It may have been killed, erased or lost in a restore."""
        try:
            return bool(await self._presence.execute_query_all_async(NEEDS_WORKER, id=run_id))
        except Unavailable:
            return True

    async def _run_cluster_jobs(self, context: procrastinate.JobContext) -> None:
        """Run the background jobs that only one worker of a cluster runs at a time.

        Each is safe even if a stalled worker, which was taken for dead, briefly runs it too.
        """
        job_id, delay = context.job.id or 0, 0.0
        try:
            async with self._background_jobs():
                log.info("doing the chores")
                while not await wait_for(self._closing, HEARTBEAT_SECONDS):
                    with suppress(Unavailable):
                        if not await self._presence.execute_query_all_async(_STANDING, id=job_id):
                            break
        except Exception:
            log.exception("the chores failed")
            delay = RETRY_DELAY_SECONDS
        finally:
            await self._end(job_id, lambda transaction: finish_cluster_jobs(transaction, job_id, delay))

    async def _end(self, job_id: int, work: Callable[[Transaction], None]) -> None:
        """Commit `work`, which removes a job from the queue, retrying while the database is unavailable.

        If that fails for good, the job is requeued later, as a dead worker's would be.
        """
        while True:
            try:
                await self._journal.database.write_async(work)
                break
            except Unavailable:
                if await wait_for(self._closing, _FETCH_SECONDS):
                    break
            except Exception:
                log.exception("a job was not handed back")
                self._may_have_lost_one = True
                break
        self._taken.discard(job_id)


class _Manager(JobManager):
    """Procrastinate's job manager, changed to survive database outages and to let the worker pick the next tenant."""

    def __init__(self, presence: Presence, worker: Worker) -> None:
        super().__init__(presence)
        self._presence, self._worker = presence, worker

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        return await self._worker.next_job()

    async def fetch_from(self, queue: str) -> Job | None:
        return await super().fetch_job([queue], self._presence.worker_id or 0)

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        """Do nothing, because the task has finished its own job under the run's lock."""

    async def register_worker(self) -> int:
        worker_id = await super().register_worker()
        await self._presence.work_as(worker_id)
        return worker_id

    async def update_heartbeat(self, worker_id: int) -> None:
        mine, known = self._presence.worker_id or 0, "SELECT 1 FROM procrastinate_workers WHERE id = %(id)s"
        with suppress(Unavailable):
            await super().update_heartbeat(mine)
            if not await self._presence.execute_query_all_async(known, id=mine):
                log.warning("this worker was taken for dead, and its runs have moved")
                await self.register_worker()

    async def unregister_worker(self, worker_id: int) -> None:
        with suppress(Unavailable):
            await super().unregister_worker(self._presence.worker_id or 0)


CLUSTER_JOBS = "(chores)"
"""The task, queue and lock name of the job for a cluster's background work. It cannot clash with a tenant or run."""

HEARTBEAT_SECONDS = 1.0
STALLED_SECONDS = 15.0
"""How long a worker may go without a heartbeat before it is taken for dead."""

_ROUND_SECONDS = 1.0
_THOROUGH_SECONDS = 20.0
"""How often to check that every run with work to do has a job in the queue.

A restore, a move to another database or an upgrade can leave such runs without one.
"""
_BATCH = 25

_ROUNDS_DISCONNECTED = 2
"""How many checks in a row must find a worker disconnected from the database before it is taken for dead.

A live worker whose connection dropped is back by the second check.
"""
_ROUNDS_SILENT = 4
"""How many checks in a row must find a worker's heartbeat overdue before it is taken for dead.

After a database stall, a live worker's heartbeat resumes within that time.
"""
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


class QueueMaintenance:
    """Requeues the jobs of dead workers, and queues jobs for runs whose timers are due."""

    def __init__(self, journal: Journal, presence: Presence, manager: JobManager) -> None:
        self._journal, self._presence, self._manager = journal, presence, manager
        self._suspected: dict[int, int] | None = None
        """For each worker that looks dead, the number of checks in a row that have found it so."""
        self._swept_to: datetime | None = None
        self._thorough_at = -math.inf

    async def begin(self) -> None:
        await self._journal.database.write_async(_defer_cluster_jobs)
        await self._rescue_stalled_jobs()

    async def run_forever(self) -> None:
        """Requeue dead workers' jobs and queue jobs for due runs, until cancelled. Neither task delays the other."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_repeat(self._rescue_stalled_jobs))
            tasks.create_task(_repeat(self._sweep))

    async def rescue(self, job_id: int, lock: str) -> None:
        if lock == CLUSTER_JOBS:
            await self._journal.database.write_async(partial(finish_cluster_jobs, job_id=job_id))
        else:
            now = self._journal.clock()
            await self._journal.database.write_async(
                lambda tx: queue.finish_and_reschedule(tx, job_id, lock, now, fence=True)
            )

    async def _rescue_stalled_jobs(self) -> None:
        """Requeue the jobs of workers that look dead.

        Mistaking a live worker for dead is safe, but leaves the outcomes of its running tool calls unknown.
        """
        presence, manager = self._presence, self._manager
        suspects = await presence.execute_query_all_async(_SUSPECTS)
        if presence.regained_at and asyncio.get_running_loop().time() < presence.regained_at + _RECONNECTING_SECONDS:
            return  # whatever cut this worker off may have cut off the others
        is_starting, before = self._suspected is None, self._suspected or {}
        rounds = self._suspected = {row["id"]: before.get(row["id"], 0) + 1 for row in suspects}
        for row in suspects:
            enough = _ROUNDS_SILENT
            if row["is_disconnected"]:
                enough = 1 if is_starting else _ROUNDS_DISCONNECTED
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
                return queue.runs_without_job(connection, None if is_thorough else self._swept_to, now)

        lacking = await asyncio.to_thread(find)
        for start in range(0, len(lacking), _BATCH):
            await database.write_async(
                partial(queue.schedule_runs, lacking[start : start + _BATCH], self._journal.clock())
            )
        self._swept_to = now
        if is_thorough:
            self._thorough_at = moment


def finish_cluster_jobs(transaction: Transaction, job_id: int, delay: float = 0) -> None:
    transaction.lock(locks.CLUSTER_JOBS)
    if queue.finish(transaction, job_id):
        _defer_cluster_jobs(transaction, delay)


def _defer_cluster_jobs(transaction: Transaction, delay: float = 0) -> None:
    transaction.lock(locks.CLUSTER_JOBS)
    queue.defer(transaction, CLUSTER_JOBS, CLUSTER_JOBS, CLUSTER_JOBS, timedelta(seconds=delay) if delay else None)


async def _repeat(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        with suppress(Unavailable):
            await work()
        await asyncio.sleep(_ROUND_SECONDS)
