"""Following a run's events as they are committed."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass

from pawl.audit.journal import Commit, read_entries
from pawl.audit.run_store import find_run
from pawl.domain.events import Status
from pawl.domain.run import ENDED
from pawl.domain.users import User
from pawl.domain.values import stamp
from pawl.domain.views import EventView
from pawl.gateway import inputs
from pawl.gateway.visibility import require_readable, view_event
from pawl.runtime.system import System


@dataclass(frozen=True)
class RunUpdate:
    """A run's new events, and its status after them."""

    events: list[EventView]
    status: Status
    is_idle: bool
    """Whether no events are left to read, and the run does nothing more until a person acts or time passes."""

    @property
    def is_over(self) -> bool:
        return self.is_idle and self.status in ENDED


async def follow(
    system: System, caller: Callable[[], User], run_id: str, after: int = 0, *, poll: float = 0.25
) -> AsyncGenerator[RunUpdate]:
    """Yield a run's new events, which may be none, after each commit or poll until the run has ended.

    Commits of this process arrive at once, and those of others within `poll` seconds. `caller` is asked each time, so
    that revoking a key also ends its streams.
    """
    loop, grown = asyncio.get_running_loop(), asyncio.Event()

    def listener(commit: Commit) -> None:
        if commit.stream == run_id:
            loop.call_soon_threadsafe(grown.set)

    with system.journal.listening(listener):
        while True:
            grown.clear()
            news = await asyncio.to_thread(lambda seq: read_update(system, caller(), run_id, seq), after)
            yield news
            if news.is_over:
                return
            after = news.events[-1].seq if news.events else after
            if len(news.events) < inputs.MAX_PAGE:
                with suppress(TimeoutError):
                    async with asyncio.timeout(poll):
                        await grown.wait()


def read_update(system: System, caller: User, run_id: str, after: int) -> RunUpdate:
    """Read one page of a run's events after the sequence number `after`, with the run's status."""
    with system.database.read() as connection:
        require_readable(system.gateway, connection, caller, run_id)
        row = find_run(connection, run_id)
        assert row
        entries = read_entries(connection, run_id, after, inputs.MAX_PAGE)
    is_due = row.wake_at is not None and row.wake_at <= max(row.updated_at, stamp(system.journal.clock()))
    busy = is_due or row.status == "running"  # in a child, if not here
    events = [view_event(system.access, caller, entry) for entry in entries]
    return RunUpdate(events, row.status, not busy and len(entries) < inputs.MAX_PAGE)
