"""Advancing runs, as a server or from a command while no server is up."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pawl.domain.errors import PawlError
from pawl.registry import JobGroup, jobs, parts
from pawl.runtime.background_jobs import in_background
from pawl.runtime.dispatching import dispatching
from pawl.runtime.driver_pool import DriverPool
from pawl.runtime.lease import LeaseTaken, count_servers, is_taken, lease
from pawl.runtime.mcp_discovery import discovering_tools
from pawl.runtime.signing_key import share_keys
from pawl.runtime.system import System
from pawl.storage.database import Database, Postgres
from pawl.storage.schema import rewrite_revision

if TYPE_CHECKING:
    from pawl.runtime.cluster.presence import Presence

_LOCAL_DRAIN_SECONDS = 10.0


@asynccontextmanager
async def serving(system: System, *, monitoring: bool = False) -> AsyncIterator[DriverPool]:
    """Advance runs and run the features' jobs: as the one server on SQLite, or as one of many workers on PostgreSQL."""

    @asynccontextmanager
    async def cluster_jobs() -> AsyncIterator[None]:
        async with running_jobs(system, "cluster"), running_jobs(system, "monitoring") if monitoring else nullcontext():
            yield

    async with (
        holding_lease(system) as presence,
        running_jobs(system, "worker"),
        discovering_tools(system) as mcp,
        dispatching(system, mcp=mcp, presence=presence, background_jobs=cluster_jobs) as drivers,
    ):
        yield drivers


@asynccontextmanager
async def holding_lease(system: System) -> AsyncIterator["Presence | None"]:
    """Hold or share the lock for serving the workspace, and keep the workspace current, without advancing any run."""
    if not isinstance(system.database, Postgres):
        async with lease(system.state, system.database, "pawl serve"), _feature_lifespans(system):
            yield None
        return
    from pawl.runtime.cluster.presence import join_cluster
    from pawl.runtime.cluster.relay import Relay

    async with join_cluster(system.database) as presence:
        share_keys(system)
        relay = Relay(presence, system.recorder, system.settings.lead_in_chars)
        async with _feature_lifespans(system), in_background(relay.serve()):
            yield presence


def running_jobs(system: System, group: JobGroup) -> AbstractAsyncContextManager[None]:
    """Run the features' background jobs of one group, such as those for every worker, until the block ends."""
    return in_background(*(job(system) for job in jobs(group)))


@asynccontextmanager
async def _feature_lifespans(system: System) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for lifespan in parts("lifespans"):
            await stack.enter_async_context(lifespan(system))
        yield


def require_cluster(database: Database, command: str) -> None:
    if not isinstance(database, Postgres):
        message = f"`{command}` needs PostgreSQL. On SQLite, one `pawl serve` does everything: use that."
        raise PawlError(message, code="postgres_required")


class LocalRunner(AsyncExitStack):
    """Advances runs inside a command such as `pawl run`, while no server does: the run `only`, or else all runs."""

    def __init__(self, system: System, only: str | None = None) -> None:
        super().__init__()
        self._system = system
        self._only = only

    async def take_over(self) -> None:
        """Begin to advance runs, unless another process is doing so."""
        system = self._system
        if not is_taken(system.state, system.database):
            with suppress(LeaseTaken):
                await self.enter_async_context(lease(system.state, system.database, "pawl run"))
                share_keys(system)
                await self.enter_async_context(_feature_lifespans(system))
                await self.enter_async_context(running_jobs(system, "local_runner"))
                await self.enter_async_context(dispatching(system, self._only, _LOCAL_DRAIN_SECONDS))

    async def step_down(self) -> None:
        """Stop advancing runs and release the lock, so that waiting for a person blocks no other run or server."""
        await self.aclose()


def describe_servers(database: Database, state: Path) -> tuple[bool, str]:
    """Return whether Pawl's running servers are healthy, and a description of them.

    They are unhealthy if some are up but none of them advances runs.
    """
    if not is_taken(state, database):
        return True, "None is running."
    processes, workers = count_servers(database) if isinstance(database, Postgres) else (1, 1)
    if not workers:
        return False, "No worker is up, so no run advances and nothing is sealed. Start `pawl worker`."
    return True, "One is running." if processes == 1 else f"{processes} are running, {workers} of them with a worker."


def check_ready(database: Database) -> None:
    """Raise `Unavailable` unless the database takes a write."""
    database.write(rewrite_revision)
