"""The background job that deletes expired memories."""

import asyncio

from pawl.domain.errors import PawlError
from pawl.features.memory.maintenance import sweep
from pawl.runtime.background_jobs import Retry, repeat
from pawl.runtime.system import System

SWEEP_SECONDS = 600.0


async def expire_memories(system: System) -> None:
    """Delete expired items at an interval. Every worker does this, because each has its own index to tidy."""
    retry = Retry("the sweep of memory is postponed", PawlError, SWEEP_SECONDS)
    await repeat(lambda: asyncio.to_thread(sweep, system), SWEEP_SECONDS, retry)
