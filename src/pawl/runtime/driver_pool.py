"""The drivers that one process has at work, whoever hands them their runs."""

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
from pawl.domain.switches import Switch, strongest
from pawl.domain.trees import root_of
from pawl.domain.values import stamp
from pawl.runtime.background_jobs import wait_for
from pawl.runtime.driver import Driver
from pawl.runtime.switch_store import LIFTED_PAUSES, active_switches

log = structlog.get_logger()

T = TypeVar("T")

POLL_SECONDS = 0.1
"""How soon a commit by another process is noticed."""
RETRY_DELAY_SECONDS = 30.0
"""Before a run whose driver broke is tried again."""
_RECORDING_SECONDS = 3.0


_GUARANTEED = 10
"""Each tenant can count on one in this many slots."""


class Slots:
    """A slot is not taken back, since that could put a call in doubt.

    So while all are taken, a tenant with less than its guarantee gets extra ones, up to as many again for all tenants.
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
        """The one that holds the fewest, and of those the one that has waited longest."""
        eligible = filter(self.has_room, tenants)
        return min(eligible, key=lambda tenant: (self._held[tenant], self._turns.get(tenant, 0)), default=None)

    def take(self, tenant: str) -> None:
        self._held[tenant] += 1
        self._turn += 1
        self._turns[tenant] = self._turn

    def free(self, tenant: str) -> None:
        self._held[tenant] -= 1


class DriverPool(ABC):
    """It tells them of commits and switches, and drains them."""

    def __init__(self, journal: Journal, capacity: int) -> None:
        self.started = asyncio.Event()
        self._journal = journal
        self._slots = Slots(capacity)
        self._drivers: dict[str, dict[Driver, asyncio.Task[bool]]] = {}
        """By run. There are two while one that was fenced waits for its last outcome."""
        self._switches: list[Switch] = []
        self._reader = ThreadPoolExecutor(1, "pawl-dispatcher")
        """Its own, so that no crowd in the loop's shared pool can delay a kill."""
        self._poll_now = asyncio.Event()
        self._draining = False

    @abstractmethod
    async def serve(self) -> None:
        """Until cancelled. Drivers still at work are then abandoned, as in a crash: `drain` first."""

    async def drain(self, grace: float) -> None:
        """Start nothing more. Give what is in flight `grace` seconds, then stop it and record that."""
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
        """For what other processes have committed. None if the journal could not be read."""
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
        """Stop work in a kill's scope at once. The record follows, when each driver's turn to commit comes."""
        for driver in self._all():
            switch = strongest(self._switches, driver.scope) if driver.scope else None
            if switch and switch.mode == "kill":
                driver.cut_short()
            else:
                driver.wake()

    def _launch(self, driver: Driver) -> asyncio.Task[bool]:
        """The task says whether the driver returned, or broke."""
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
    def __init__(
        self, journal: Journal, new_driver: Callable[[str], Driver], capacity: int, only: str | None = None
    ) -> None:
        """With `only`, it advances that one run's tree and leaves the others for a server."""
        super().__init__(journal, capacity)
        self._new_driver = new_driver
        self._only = only
        self._retry_at: dict[str, float] = {}
        """Runs whose driver broke, and when to try them again."""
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
        """The runs that are due, by tenant, the oldest last."""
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
