"""Running background jobs: starting and stopping them with a block of code, and the loop that repeats their work."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import structlog

from pawl.domain.errors import NotDelivered, PawlError
from pawl.kernel.outages import backoff

log = structlog.get_logger()

_MAX_DOUBLINGS = 10

BackgroundJobs: TypeAlias = Callable[[], AbstractAsyncContextManager[object]]
"""A context manager for background work that only one process of a cluster does at a time."""


@asynccontextmanager
async def in_background(*jobs: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run jobs until the block ends, and then cancel them.

    A job that fails ends the block: a server that has quietly stopped working is worse than a dead one.
    """
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
            await asyncio.sleep(0)  # a job that is cancelled before it has begun cannot clean up
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from None


@dataclass
class Retry:
    """Which failures a repeating job survives, how it logs them, and how long it waits after one."""

    message: str
    """The message that is logged each time the background job fails."""
    errors: type[Exception] = Exception
    """The class of exception after which the background job is retried. Any other ends the job, and the process."""
    delay: float | None = None
    """The seconds to wait after the job fails. With None, the wait doubles each time and honours Retry-After."""
    recovered: str | None = None
    """The message that is logged at the first success after a failure."""
    log_fields: dict[str, str] = field(default_factory=dict)
    failures: int = field(default=0, init=False)
    """How many times in a row the background job has failed."""

    def record_failure(self, error: Exception) -> float:
        """Log that a background job failed, and return the seconds to wait before it is tried again."""
        self.failures += 1
        write = log.error if isinstance(error, PawlError) else log.exception
        write(self.message, error=str(error), **self.log_fields)
        if self.delay is not None:
            return self.delay
        retry_after = error.retry_after if isinstance(error, NotDelivered) else None
        return backoff(min(self.failures, _MAX_DOUBLINGS), retry_after)

    def record_success(self) -> None:
        if self.failures and self.recovered:
            log.info(self.recovered, **self.log_fields)
        self.failures = 0


async def repeat(run_pass: Callable[[], Awaitable[object]], interval: float, retry: Retry | None = None) -> None:
    """Call `run_pass` every `interval` seconds until cancelled. An error ends the loop unless `retry` covers it."""
    while True:
        wait = interval
        try:
            await run_pass()
        except Exception as error:
            if retry is None or not isinstance(error, retry.errors):
                raise
            wait = retry.record_failure(error)
        else:
            if retry:
                retry.record_success()
        await asyncio.sleep(wait)


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    """Wait up to `seconds` for an event, and return whether it is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def flush(run_pass: Callable[[], Awaitable[object]], seconds: float) -> None:
    """Run a background job's work once more at shutdown, for at most `seconds`. The next start does what is left."""
    with suppress(Exception):
        async with asyncio.timeout(seconds):
            await run_pass()
