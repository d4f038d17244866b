"""Workers that freeze, a database that stalls, and chores that fail."""

import asyncio
import threading

import psycopg
import pytest
from procrastinate.manager import JobManager

from pawl.domain.errors import Unavailable
from pawl.runtime.cluster.presence import join_cluster
from pawl.runtime.cluster.worker import QueueMaintenance
from pawl.runtime.serving import serving
from pawl.runtime.system import System
from pawl.storage import locks, postgres
from tests.support.bench import until

pytestmark = pytest.mark.parametrize("bench", ["postgres"], indirect=True)

_STALL = """
    UPDATE procrastinate_workers SET last_heartbeat = now() - interval '1 minute'
    RETURNING pg_sleep_until(pg_postmaster_start_time() + interval '5 seconds')
"""


def test_workers_whose_heartbeats_a_stalled_database_held_up_are_given_time_for_the_next(bench):
    system = bench.system

    async def survivors():
        async with join_cluster(system.database) as presence:
            manager = JobManager(presence)
            upkeep, workers = QueueMaintenance(system.journal, presence, manager), []
            while len(workers) < 2:
                workers.append(await manager.register_worker())
                await presence.work_as(workers[-1])
            await presence.execute_query_async(_STALL)
            for number in range(5):
                if number == 2:
                    await manager.update_heartbeat(workers[0])
                await upkeep._rescue_stalled_jobs()
            left = await presence.execute_query_all_async("SELECT id FROM procrastinate_workers")
            return [workers.index(row["id"]) for row in left]

    assert asyncio.run(survivors()) == [0]


def test_the_transactions_that_a_frozen_process_has_queued_for_a_lock_end_with_the_first_but_a_stop_does_not(bench):
    inside, wake = threading.Event(), threading.Event()

    def hold(transaction):
        transaction.lock(locks.QUOTA, "a quota")
        inside.set()
        wake.wait()

    with System(bench.write()) as frozen, psycopg.connect(bench.settings["database"], autocommit=True) as other:
        ordinary = [frozen.database.submit(hold)]
        inside.wait()
        ordinary += [frozen.database.submit(hold) for _ in range(3)]
        stop = frozen.database._writers.submit(frozen.database.write_urgently, hold)
        waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
        until(lambda: other.execute(waiting).rowcount == 4)
        other.execute(postgres.EVICT, postgres.ROUTINE_EVICTION | {"seconds": 0})
        wake.set()

        assert [type(each.exception()) for each in ordinary] == [Unavailable] * 4
        assert stop.exception() is None


def test_chores_that_fail_are_begun_again_and_the_worker_goes_on(bench, monkeypatch):
    monkeypatch.setattr("pawl.runtime.cluster.worker.RETRY_DELAY_SECONDS", 0.01)
    begun = []

    async def chore(system):
        begun.append(True)
        if len(begun) == 1:
            raise OSError("The disk is full.")

    monkeypatch.setattr("pawl.runtime.serving.jobs", lambda group: [chore] if group == "cluster" else [])

    async def serve():
        async with serving(bench.system):
            await asyncio.to_thread(until, lambda: len(begun) == 2)

    asyncio.run(serve())
