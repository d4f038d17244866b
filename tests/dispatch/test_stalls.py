"""Telling a process that has frozen from a database that has, and clearing up after it."""

import asyncio
import threading

import psycopg
import pytest
from procrastinate.manager import JobManager

from pawl.dispatch.presence import present
from pawl.dispatch.upkeep import Upkeep
from pawl.domain.errors import Unavailable
from pawl.storage import eviction
from pawl.system import System
from tests.support.bench import until

pytestmark = pytest.mark.parametrize("bench", ["postgres"], indirect=True)

_STALL = """
    UPDATE procrastinate_workers SET last_heartbeat = now() - interval '1 minute'
    RETURNING pg_sleep_until(pg_postmaster_start_time() + interval '5 seconds')
"""


def test_workers_whose_heartbeats_a_stalled_database_held_up_are_given_time_for_the_next(bench):
    system = bench.system

    async def survivors():
        async with present(system.database) as presence:
            manager = JobManager(presence)
            upkeep, workers = Upkeep(system.journal, presence, manager), []
            while len(workers) < 2:
                workers.append(await manager.register_worker())
                await presence.work_as(workers[-1])
            await presence.execute_query_async(_STALL)
            for number in range(5):
                if number == 2:
                    await manager.update_heartbeat(workers[0])
                await upkeep._move_jobs_of_the_dead()
            left = await presence.execute_query_all_async("SELECT id FROM procrastinate_workers")
            return [workers.index(row["id"]) for row in left]

    assert asyncio.run(survivors()) == [0]


def test_the_transactions_that_a_frozen_process_has_queued_for_a_lock_end_with_the_first_but_a_stop_does_not(bench):
    inside, wake = threading.Event(), threading.Event()

    def hold(transaction):
        transaction.lock("a quota")
        inside.set()
        wake.wait()

    with System(bench.write()) as frozen, psycopg.connect(bench.settings["database"], autocommit=True) as other:
        ordinary = [frozen.database.submit(hold)]
        inside.wait()
        ordinary += [frozen.database.submit(hold) for _ in range(3)]
        stop = frozen.database._writers.submit(frozen.database.write_urgently, hold)
        waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
        until(lambda: other.execute(waiting).rowcount == 4)
        other.execute(eviction.EVICT, eviction.PATIENTLY | {"seconds": 0})
        wake.set()

        assert [type(each.exception()) for each in ordinary] == [Unavailable] * 4
        assert stop.exception() is None
