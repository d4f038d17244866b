"""The in-process dispatcher: a driver for each run that has work to do, and nothing for the others.

The queue is the `wake_at` column, written with the run's events. So no run is lost between a commit and
its driver, and recovering from a crash is no different from starting.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import sqlalchemy as sa
import structlog

from pawl.audit.journal import Commit, Journal
from pawl.domain.errors import Unavailable
from pawl.domain.switches import Switch, strongest
from pawl.domain.trees import root_of
from pawl.domain.values import stamp
from pawl.gateway.ledger import active_switches
from pawl.kernel.driver import Driver
from pawl.storage import tables

log = structlog.get_logger()

POLL_SECONDS = 0.1
"""How soon a commit by another process, such as the CLI, is noticed."""
_REST_SECONDS = 30.0
_RECORDING_SECONDS = 3.0

# A run that one of these still holds was missed by the lift's sweep. Its own events cannot say so.
_LIFTED_PAUSES = sa.select(tables.switches.c.id).where(
    tables.switches.c.mode == "pause", tables.switches.c.lifted_at.is_not(None)
)


class Dispatcher:
    def __init__(
        self, journal: Journal, new_driver: Callable[[str], Driver], capacity: int, only: str | None = None
    ) -> None:
        """With `only`, it advances that one run's tree and leaves the others for a server."""
        self._journal = journal
        self._new_driver = new_driver
        self._capacity = capacity
        self._only = only
        self._drivers: dict[str, tuple[Driver, asyncio.Task[None]]] = {}
        self._resting: dict[str, float] = {}
        """Runs whose driver broke, and when to try them again."""
        self._switches: list[Switch] = []
        self._reader = ThreadPoolExecutor(1, "pawl-dispatcher")
        """Its own, so that no crowd in the loop's shared pool can delay a kill."""
        self._look_now = asyncio.Event()
        self._draining = False

    async def serve(self) -> None:
        """Until cancelled. Drivers still at work are then abandoned, as in a crash: `drain` first."""
        loop = asyncio.get_running_loop()

        def listener(commit: Commit) -> None:
            loop.call_soon_threadsafe(self._notice, commit)

        try:
            with self._journal.listening(listener):
                while True:
                    self._look_now.clear()
                    await self._look()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(POLL_SECONDS):
                            await self._look_now.wait()
        finally:
            tasks = [task for _, task in self._drivers.values()]
            for task in tasks:
                task.cancel()
            self._reader.shutdown(wait=False)
            await asyncio.gather(*tasks, return_exceptions=True)

    async def drain(self, grace: float) -> None:
        """Start nothing more. Give what is in flight `grace` seconds, then stop it and record that."""
        if self._draining:
            return
        self._draining = True
        for driver, _ in self._drivers.values():
            driver.drain()
        await self._until_idle(grace)
        self.stop_work()
        await self._until_idle(_RECORDING_SECONDS)

    def stop_work(self) -> None:
        for driver, _ in self._drivers.values():
            driver.stop_work()

    async def _until_idle(self, patience: float) -> None:
        if self._drivers:
            await asyncio.wait([task for _, task in self._drivers.values()], timeout=patience)

    def _notice(self, commit: Commit) -> None:
        if commit.stream in self._drivers:
            self._drivers[commit.stream][0].notice(commit.seq)
        elif commit.wake_at and commit.wake_at <= self._journal.clock():
            self._start(commit.stream)
        elif commit.stream.startswith("admin:"):
            self._look_now.set()

    async def _look(self) -> None:
        try:
            switches, due = await asyncio.get_running_loop().run_in_executor(self._reader, self._read)
        except Unavailable as error:
            log.error("journal unavailable", error=str(error))
            await asyncio.sleep(1)
            return
        if switches != self._switches:
            self._switches = switches
            self._obey_switches()
        for run_id, seq in due:
            if run_id in self._drivers:
                self._drivers[run_id][0].notice(seq)
            else:
                self._start(run_id)

    def _read(self) -> tuple[list[Switch], list[tuple[str, int]]]:
        runs = tables.runs.c
        mine = sa.select(runs.id, runs.seq).where(
            tables.within(runs.id, root_of(self._only)) if self._only else sa.true()
        )
        due = mine.where(runs.wake_at <= stamp(self._journal.clock()))
        with self._journal.database.read() as connection:
            room = self._capacity + len(self._resting)
            rows = dict(connection.execute(due.order_by(runs.wake_at).limit(room)).all())
            if len(rows) == room:  # a long queue must not hide the kill of a run that is being driven
                rows |= dict(connection.execute(due.where(runs.id.in_(tuple(self._drivers)))).all())
            rows |= dict(connection.execute(mine.where(runs.switch.in_(_LIFTED_PAUSES)).limit(room)).all())
            return active_switches(connection), list(rows.items())

    def _obey_switches(self) -> None:
        """Stop work in a kill's scope at once. The record follows, when each driver's turn to commit comes."""
        for driver, _ in self._drivers.values():
            switch = strongest(self._switches, driver.footprint) if driver.footprint else None
            if switch and switch.mode == "kill":
                driver.cut_short()
            else:
                driver.wake()

    def _start(self, run_id: str) -> None:
        if (
            self._draining
            or len(self._drivers) >= self._capacity
            or (self._only and root_of(self._only) != root_of(run_id))
        ):
            return
        if self._resting.get(run_id, 0) > time.monotonic():
            return
        self._resting.pop(run_id, None)
        driver = self._new_driver(run_id)
        self._drivers[run_id] = driver, asyncio.create_task(self._drive(driver), name=run_id)

    async def _drive(self, driver: Driver) -> None:
        structlog.contextvars.bind_contextvars(run=driver.run_id, trace=None)
        try:
            await driver.drive()
        except Exception:
            log.exception("driver failed")
            self._resting[driver.run_id] = time.monotonic() + _REST_SECONDS
        finally:
            if len(self._drivers) >= self._capacity:
                self._look_now.set()
            del self._drivers[driver.run_id]
