"""A worker of a cluster: Procrastinate's, with a driver for each job that it takes."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import procrastinate
import structlog
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager
from procrastinate.worker import Worker as JobWorker

from pawl.audit.due_runs import NEEDS_WORKER
from pawl.audit.journal import Journal
from pawl.domain.errors import Unavailable
from pawl.runtime.background_jobs import BackgroundJobs, in_background
from pawl.runtime.cluster import queue as jobs
from pawl.runtime.cluster.maintenance import CHORES, HEARTBEAT_SECONDS, Upkeep, end_chores
from pawl.runtime.cluster.presence import JOBS, Presence
from pawl.runtime.driver import Driver
from pawl.runtime.driver_pool import REST_SECONDS, DriverPool
from pawl.runtime.transaction import RunTransaction
from pawl.storage.database import Transaction

log = structlog.get_logger()

NewDriver: TypeAlias = Callable[[str, Callable[[RunTransaction], bool]], Driver]

_FETCH_SECONDS = 0.5
"""Between looks at the queue, for timers. A new job is announced."""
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
    """`chores` are a job too, which never ends. So one worker does them, and they move on as a run does."""

    def __init__(
        self,
        journal: Journal,
        new_driver: NewDriver,
        capacity: int,
        presence: Presence,
        background_jobs: BackgroundJobs,
        is_behind: Callable[[], bool] = lambda: False,
    ) -> None:
        """While `is_behind`, the process lacks the version in force, and leaves its runs to other workers."""
        super().__init__(journal, capacity)
        self._is_behind = is_behind
        self._new_driver, self._presence, self._background_jobs = new_driver, presence, background_jobs
        self._taken: set[int] = set()
        self._may_have_lost_one = False
        """A fetch failed, and may have been committed all the same."""
        self._fetch_now, self._has_work, self._closing = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._app = procrastinate.App(connector=presence)
        self._manager = self._app.job_manager = _Manager(presence, self)
        self._app.task(name=jobs.ADVANCE, pass_context=True)(self._advance)
        self._app.task(name=CHORES, pass_context=True)(self._do_chores)
        self._upkeep = Upkeep(journal, presence, self._manager)

    async def serve(self) -> None:
        worker = JobWorker(
            self._app,
            concurrency=self._slots.ceiling + 2,
            fetch_job_polling_interval=0,
            abort_job_polling_interval=_NEVER,
            listen_notify=False,
            install_signal_handlers=False,
            update_heartbeat_interval=HEARTBEAT_SECONDS,
            stalled_worker_timeout=_NEVER,  # after an outage every heartbeat is old, so `Upkeep` decides
        )
        self._presence.listeners[JOBS] = lambda _: self._fetch_now.set()
        await self._upkeep.begin()
        working = asyncio.create_task(worker.run())  # type: ignore[no-untyped-call]
        try:
            async with self._watching(), in_background(self._watch(), self._upkeep.keep_up()):
                await asyncio.shield(working)
        finally:
            self._closing.set()
            self._fetch_now.set()
            worker.stop()  # type: ignore[no-untyped-call]
            await working

    async def next_job(self) -> Job | None:
        """Waits for one, or for the end."""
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
            with suppress(TimeoutError):
                async with asyncio.timeout(_FETCH_SECONDS):
                    await self._fetch_now.wait()
        return None

    async def _fetch(self) -> Job | None:
        if self._may_have_lost_one:
            self._may_have_lost_one, taken = False, set(self._taken)
            for row in await self._presence.execute_query_all_async(_TAKEN_BY, worker=self._presence.worker_id):
                if row["id"] not in taken:
                    await self._upkeep.rescue(row["id"], row["lock"])
        queues = {row["name"] for row in await self._presence.execute_query_all_async(_WAITING_QUEUES)}
        while queue := CHORES if CHORES in queues else self._slots.next_of(queues):
            if job := await self._manager.fetch_from(queue):
                if queue != CHORES:
                    self._slots.take(queue)
                return job
            queues.remove(queue)
        return None

    async def _watch(self) -> None:
        """A worker without runs has nothing to look for."""
        while True:
            if not self._at_work:
                self._has_work.clear()
                await self._has_work.wait()
            await self._until_next_look()
            await self._look(lambda _: None)
            for driver in self._all() if self._is_behind() else ():
                driver.drain()

    async def _advance(self, context: procrastinate.JobContext, run_id: str) -> None:
        job_id, rest = context.job.id or 0, 0.0
        try:
            if not self._draining and await self._is_wanted(run_id):
                driving = self._launch(self._new_driver(run_id, partial(jobs.stands, job_id)))
                self._has_work.set()
                await asyncio.wait([driving])
                rest = 0 if driving.cancelled() or driving.result() else REST_SECONDS
        finally:
            if self._slots.are_full:
                self._fetch_now.set()
            self._slots.free(context.job.queue)
            await self._end(job_id, lambda tx: jobs.hand_back(tx, job_id, run_id, self._journal.clock(), rest=rest))

    async def _is_wanted(self, run_id: str) -> bool:
        """A job can outlive its reason: the run may have been killed, erased or lost in a restore since."""
        try:
            return bool(await self._presence.execute_query_all_async(NEEDS_WORKER, id=run_id))
        except Unavailable:
            return True

    async def _do_chores(self, context: procrastinate.JobContext) -> None:
        """A worker that wakes may do them for a moment beside their next holder. Each is safe against that."""
        job_id, rest = context.job.id or 0, 0.0
        try:
            async with self._background_jobs():
                log.info("doing the chores")
                while not await self._closes_within(HEARTBEAT_SECONDS):
                    with suppress(Unavailable):
                        if not await self._presence.execute_query_all_async(_STANDING, id=job_id):
                            break
        except Exception:
            log.exception("the chores failed")
            rest = REST_SECONDS
        finally:
            await self._end(job_id, lambda transaction: end_chores(transaction, job_id, rest))

    async def _end(self, job_id: int, work: Callable[[Transaction], None]) -> None:
        """If this fails for good, the job is rescued like that of a worker that died."""
        while True:
            try:
                await self._journal.database.write_async(work)
                break
            except Unavailable:
                if await self._closes_within(_FETCH_SECONDS):
                    break
            except Exception:
                log.exception("a job was not handed back")
                self._may_have_lost_one = True
                break
        self._taken.discard(job_id)

    async def _closes_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._closing.wait()
        return self._closing.is_set()


class _Manager(JobManager):
    """It takes Procrastinate's worker through outages, and chooses whose queue it fetches from."""

    def __init__(self, presence: Presence, worker: Worker) -> None:
        super().__init__(presence)
        self._presence, self._worker = presence, worker

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        return await self._worker.next_job()

    async def fetch_from(self, queue: str) -> Job | None:
        return await super().fetch_job([queue], self._presence.worker_id or 0)

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        """Its task has done that, under the run's lock."""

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
