"""A chore that is done for each tenant in turn."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import structlog

from pawl.domain.errors import PawlError
from pawl.gateway.identity import known_tenants
from pawl.system import System

log = structlog.get_logger()

T = TypeVar("T")

PASS_SECONDS = 60.0


async def for_each_tenant(system: System, name: str, chore: Callable[[str], object]) -> None:
    """Until cancelled. One tenant's failure holds up no other, and is tried again in the next pass."""
    thread = ThreadPoolExecutor(1, "pawl-review")  # not the loop's own, which a server waits for before it stops

    async def attempt(work: Callable[[], T], **about: str) -> T | None:
        try:
            return await asyncio.wrap_future(thread.submit(work))
        except (PawlError, OSError) as error:
            log.error(f"{name} is postponed", error=str(error), **about)
        except Exception:
            log.exception(f"{name} is postponed", **about)
        return None

    try:
        while True:
            for tenant in await attempt(partial(_tenants, system)) or ():
                await attempt(partial(chore, tenant), tenant=tenant)
            await asyncio.sleep(PASS_SECONDS)
    finally:
        thread.shutdown(wait=False)


def _tenants(system: System) -> list[str]:
    with system.database.read() as connection:
        return sorted(known_tenants(connection))
