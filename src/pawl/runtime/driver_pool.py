"""The tasks (drivers) that advance runs in one process, and the dispatcher that starts them without a cluster."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

import sqlalchemy as sa
import structlog

from pawl.audit.journal import Commit, Journal
from pawl.audit.run_store import DueRuns, run_lengths
from pawl.domain.errors import Unavailable
from pawl.domain.run_ids import root_of
from pawl.domain.switches import Switch, strongest
from pawl.domain.values import stamp
from pawl.runtime.background_jobs import wait_for
from pawl.runtime.driver import Driver
from pawl.runtime.switch_store import LIFTED_PAUSES, active_switches

log = structlog.get_logger()

T = TypeVar("T")

POLL_SECONDS = 0.1
"""How soon a commit by another process is noticed."""
RETRY_DELAY_SECONDS = 30.0
"""How long to wait before advancing a run again after the task that advanced it raised an exception."""
_RECORDING_SECONDS = 3.0


_GUARANTEED = 10
"""The divisor that gives each tenant's guaranteed share of the runs that a process advances at once."""


class Slots:
    """The limit on how many runs are advanced at once, shared fairly among tenants.

    A run is never preempted, since that could leave a call's outcome unknown. So when all slots are taken, a tenant
    below its guaranteed share gets extra ones, until the process has twice its normal limit.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.ceiling = 2 * capacity
        self._guarantee = max(capacity // _GUARANTEED, 1)
        self._held: Counter[str] = Counter()
        self._turns: dict[str, int] = {}
        self._turn = 0

    @property
    def are_full(self) -> bool:
        return self._held.total() >= self.capacity

    def has_room(self, tenant: str) -> bool:
        return not self.are_full or (self._held[tenant] < self._guarantee and self._held.total() < self.ceiling)

    def next_of(self, tenants: Iterable[str]) -> str | None:
        """Choose the tenant whose run is advanced next: the one with the fewest active runs, then the longest wait.

        Only tenants that may have another active run are considered.
        """
        eligible = filter(self.has_room, tenants)
        return min(eligible, key=lambda tenant: (self._held[tenant], self._turns.get(tenant, 0)), default=None)

    def take(self, tenant: str) -> None:
        self._held[tenant] += 1
        self._turn += 1
        self._turns[tenant] = self._turn

    def free(self, tenant: str) -> None:
        self._held[tenant] -= 1


class DriverPool(ABC):
    """The tasks that advance runs in this process. It wakes them on commits, pauses and kills, and shuts them down."""

    def __init__(self, journal: Journal, capacity: int) -> None:
        self.started = asyncio.Event()
        self._journal = journal
        self._slots = Slots(capacity)
        self._drivers: dict[str, dict[Driver, asyncio.Task[bool]]] = {}
        """The tasks that advance runs, by run id. A run has two while a replaced task awaits a last call's outcome."""
        self._switches: list[Switch] = []
        self._reader = ThreadPoolExecutor(1, "pawl-dispatcher")
        """A dedicated thread for polling the database, so that a busy thread pool cannot delay noticing a kill."""
        self._poll_now = asyncio.Event()
        self._draining = False

    @abstractmethod
    async def serve(self) -> None:
        """Advance runs until cancelled. Call `drain` first, or work is abandoned as in a crash."""

    async def drain(self, grace: float) -> None:
        """Shut down: start no more requests, and give those in flight `grace` seconds before cancelling them.

        The cancellations are recorded in their runs.
        """
        if self._draining:
            return
        self._draining = True
        for driver in self._all():
            driver.drain()
        await self._until_idle(grace)
        self.stop_work()
        await self._until_idle(_RECORDING_SECONDS)

    def stop_work(self) -> None:
        for driver in self._all():
            driver.stop_work()

    def _all(self) -> dict[Driver, asyncio.Task[bool]]:
        return {driver: task for drivers in self._drivers.values() for driver, task in drivers.items()}

    async def _until_idle(self, seconds: float) -> None:
        if self._drivers:
            await asyncio.wait(self._all().values(), timeout=seconds)

    @asynccontextmanager
    async def _watching(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()

        def listener(commit: Commit) -> None:
            if not commit.is_driven:
                loop.call_soon_threadsafe(self._notice, commit)

        try:
            with self._journal.listening(listener):
                yield
        finally:
            self._draining = True
            tasks = self._all().values()
            for task in tasks:
                task.cancel()
            self._reader.shutdown(wait=False)
            await asyncio.gather(*tasks, return_exceptions=True)

    def _notice(self, commit: Commit) -> None:
        for driver in self._drivers.get(commit.stream, ()):
            driver.notice(commit.seq)
        if commit.stream.startswith("admin:"):
            self._poll_now.set()

    async def _poll(self, also: Callable[[sa.Connection], T]) -> T | None:
        """Read the database once, and react to operators' kills and to events that other processes added to runs.

        `also` is a further query to make in the same read. Return its result, or None if the database is unavailable.
        """
        driven = list(self._drivers)

        def read() -> tuple[list[Switch], list[Commit], T]:
            with self._journal.database.read() as connection:
                positions = run_lengths(connection, driven).items()
                return active_switches(connection), [Commit(*row) for row in positions], also(connection)

        self._poll_now.clear()
        try:
            switches, commits, found = await asyncio.get_running_loop().run_in_executor(self._reader, read)
        except Unavailable as error:
            log.error("journal unavailable", error=str(error))
            await asyncio.sleep(0.5)
            return None
        if switches != self._switches:
            self._switches = switches
            self._obey_switches()
        for commit in commits:
            self._notice(commit)
        return found

    def _obey_switches(self) -> None:
        """Stop the requests of runs that an operator has killed, at once. Each run records that at its next commit."""
        for driver in self._all():
            switch = strongest(self._switches, driver.scope) if driver.scope else None
            if switch and switch.mode == "kill":
                driver.cut_short()
            else:
                driver.wake()

    def _launch(self, driver: Driver) -> asyncio.Task[bool]:
        """Start advancing a run in an asyncio task. The task's result is False if the driver raised an exception."""
        task = asyncio.create_task(self._drive(driver), name=driver.run_id)
        self._drivers.setdefault(driver.run_id, {})[driver] = task
        return task

    async def _drive(self, driver: Driver) -> bool:
        structlog.contextvars.bind_contextvars(run=driver.run_id, trace=None)
        try:
            await driver.drive()
            return True
        except Exception:
            log.exception("driver failed")
            return False
        finally:
            del self._drivers[driver.run_id][driver]
            if not self._drivers[driver.run_id]:
                del self._drivers[driver.run_id]


class Dispatcher(DriverPool):
    """Starts a driver for each run that is due, in a process that is not part of a cluster.

    The queue is the `wake_at` column, written with the run's events. So no run is lost between a
    commit and its driver, and recovering from a crash is no different from starting.
    """

    def __init__(
        self, journal: Journal, new_driver: Callable[[str], Driver], capacity: int, only: str | None = None
    ) -> None:
        """Prepare to advance runs. With `only`, just that run and its descendants are advanced."""
        super().__init__(journal, capacity)
        self._new_driver = new_driver
        self._only = only
        self._retry_at: dict[str, float] = {}
        """When to try again to advance each run whose task raised an exception, by run id."""
        self._due = DueRuns(LIFTED_PAUSES, root_of(only) if only else None)

    async def serve(self) -> None:
        async with self._watching():
            self.started.set()
            while True:
                self._start_in_turn(await self._poll(self._read) or {})
                await wait_for(self._poll_now, POLL_SECONDS)

    def _notice(self, commit: Commit) -> None:
        super()._notice(commit)
        if commit.wake_at and commit.stream not in self._drivers and commit.wake_at <= self._journal.clock():
            self._start(commit.stream, commit.tenant)

    def _read(self, connection: sa.Connection) -> dict[str, list[str]]:
        """Return the runs that have work to do now, by tenant, with the one that has waited longest last."""
        now, room = stamp(self._journal.clock()), self._slots.capacity + len(self._retry_at)
        return self._due.read(connection, now, room)

    def _start_in_turn(self, due: dict[str, list[str]]) -> None:
        while tenant := self._slots.next_of(due):
            self._start(due[tenant].pop(), tenant)
            if not due[tenant]:
                del due[tenant]

    def _start(self, run_id: str, tenant: str) -> None:
        if self._draining or run_id in self._drivers or not self._slots.has_room(tenant):
            return
        if (self._only and root_of(self._only) != root_of(run_id)) or self._retry_at.get(run_id, 0) > time.monotonic():
            return
        self._retry_at.pop(run_id, None)
        self._slots.take(tenant)
        self._launch(self._new_driver(run_id)).add_done_callback(partial(self._ended, run_id, tenant))

    def _ended(self, run_id: str, tenant: str, task: asyncio.Task[bool]) -> None:
        if not (task.cancelled() or task.result()):
            self._retry_at[run_id] = time.monotonic() + RETRY_DELAY_SECONDS
        if self._slots.are_full:
            self._poll_now.set()
        self._slots.free(tenant)
