"""A chore that is done for each tenant in turn."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

import structlog

from pawl.domain.errors import PawlError
from pawl.gateway.people.identity import known_tenants
from pawl.system import System

log = structlog.get_logger()

T = TypeVar("T")

PASS_SECONDS = 60.0


async def for_each_tenant(system: System, name: str, chore: Callable[[str], object]) -> None:
    """Until cancelled. One tenant's failure holds up no other, and is tried again in the next pass."""

    async def attempt(work: Callable[[], T], **about: str) -> T | None:
        try:
            return await asyncio.wrap_future(_in_daemon(work))
        except (PawlError, OSError) as error:
            log.error(f"{name} is postponed", error=str(error), **about)
        except Exception:
            log.exception(f"{name} is postponed", **about)
        return None

    while True:
        for tenant in await attempt(partial(_tenants, system)) or ():
            await attempt(partial(chore, tenant), tenant=tenant)
        await asyncio.sleep(PASS_SECONDS)


def _in_daemon(work: Callable[[], T]) -> Future[T]:
    """A process waits for the threads of any pool before it exits, and a draw or a verification can take minutes."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="pawl-review", daemon=True).start()
    return future


def _tenants(system: System) -> list[str]:
    with system.database.read() as connection:
        return sorted(known_tenants(connection))
