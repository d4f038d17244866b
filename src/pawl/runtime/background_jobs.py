"""Work that goes on for as long as a block of code does."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeAlias

BackgroundJobs: TypeAlias = Callable[[], AbstractAsyncContextManager[object]]
"""Work that only one process of a cluster does at a time, for as long as the block lasts."""


@asynccontextmanager
async def in_background(*jobs: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """A job that fails ends the block: a server that has quietly stopped working is worse than a dead one."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
            await asyncio.sleep(0)  # a job that is cancelled before it has begun cannot clean up
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from None
