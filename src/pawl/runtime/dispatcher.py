"""The in-process dispatcher: a driver for each run that has work to do, and nothing for the others.

The queue is the `wake_at` column, written with the run's events. So no run is lost between a commit and
its driver, and recovering from a crash is no different from starting.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial

import sqlalchemy as sa

from pawl.audit.due_runs import DueRuns
from pawl.audit.journal import Commit, Journal
from pawl.domain.trees import root_of
from pawl.domain.values import stamp
from pawl.runtime.driver import Driver
from pawl.runtime.driver_pool import REST_SECONDS, DriverPool
from pawl.runtime.switch_store import LIFTED_PAUSES


class Dispatcher(DriverPool):
    def __init__(
        self, journal: Journal, new_driver: Callable[[str], Driver], capacity: int, only: str | None = None
    ) -> None:
        """With `only`, it advances that one run's tree and leaves the others for a server."""
        super().__init__(journal, capacity)
        self._new_driver = new_driver
        self._only = only
        self._resting: dict[str, float] = {}
        """Runs whose driver broke, and when to try them again."""
        self._due = DueRuns(LIFTED_PAUSES, root_of(only) if only else None)

    async def serve(self) -> None:
        async with self._watching():
            self.started.set()
            while True:
                self._start_in_turn(await self._look(self._read) or {})
                await self._until_next_look()

    def _notice(self, commit: Commit) -> None:
        super()._notice(commit)
        if commit.wake_at and commit.stream not in self._at_work and commit.wake_at <= self._journal.clock():
            self._start(commit.stream, commit.tenant)

    def _read(self, connection: sa.Connection) -> dict[str, list[str]]:
        """The runs that are due, by tenant, the oldest last."""
        now, room = stamp(self._journal.clock()), self._slots.capacity + len(self._resting)
        return self._due.read(connection, now, room)

    def _start_in_turn(self, due: dict[str, list[str]]) -> None:
        while tenant := self._slots.next_of(due):
            self._start(due[tenant].pop(), tenant)
            if not due[tenant]:
                del due[tenant]

    def _start(self, run_id: str, tenant: str) -> None:
        if self._draining or run_id in self._at_work or not self._slots.has_room(tenant):
            return
        if (self._only and root_of(self._only) != root_of(run_id)) or self._resting.get(run_id, 0) > time.monotonic():
            return
        self._resting.pop(run_id, None)
        self._slots.take(tenant)
        self._launch(self._new_driver(run_id)).add_done_callback(partial(self._ended, run_id, tenant))

    def _ended(self, run_id: str, tenant: str, task: asyncio.Task[bool]) -> None:
        if not (task.cancelled() or task.result()):
            self._resting[run_id] = time.monotonic() + REST_SECONDS
        if self._slots.are_full:
            self._look_now.set()
        self._slots.free(tenant)
