"""Assembling the models, tools and drivers that advance runs. They are imported late, because they are slow to load."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from typing import TYPE_CHECKING

from pawl.domain.pins import Listing
from pawl.domain.values import JsonObject
from pawl.registry import parts
from pawl.runtime.background_jobs import BackgroundJobs, in_background
from pawl.runtime.pins import record_listing
from pawl.runtime.system import System
from pawl.runtime.transaction import RunTransaction
from pawl.storage.database import Postgres

if TYPE_CHECKING:
    from pawl.runtime.cluster.presence import Presence
    from pawl.runtime.driver_pool import DriverPool
    from pawl.tools.connections import Connections
    from pawl.tools.mcp.backend import McpBackend

DRAIN_SECONDS = 25.0
"""How long work may take to finish at shutdown. Process managers usually wait 30 seconds."""


def tool_connections(system: System) -> "Connections":
    """Make the network connections for tool calls on one event loop. The tool backend that gets them closes them."""
    from pawl.net.transport import NetworkBackend
    from pawl.tools.connections import Connections

    def sign(audience: str, claims: JsonObject) -> str:
        return system.issuer.sign(audience, claims)

    return Connections(
        system.root, NetworkBackend(network=system.workspace.settings.network), sign, system.journal.clock
    )


def mcp_backend(system: System) -> "McpBackend":
    """Make an MCP backend that records the tools that its servers list. The caller closes it."""
    from pawl.tools.attempt import Resources
    from pawl.tools.mcp.backend import McpBackend

    recorded: dict[str, Listing] = {}

    def on_listing(server: str, listing: Listing) -> None:
        # Workers that run two versions of a server would otherwise contradict each other at every call.
        is_repeat = isinstance(system.database, Postgres) and recorded.get(server) == listing
        record_listing(system.journal, server, listing, only_if_unmet=is_repeat)
        recorded[server] = listing
        system.loaded.adopt_pins()

    return McpBackend(Resources(system.root, tool_connections(system)), on_listing)


@asynccontextmanager
async def dispatching(
    system: System,
    only: str | None = None,
    grace: float = DRAIN_SECONDS,
    mcp: "McpBackend | None" = None,
    presence: "Presence | None" = None,
    background_jobs: BackgroundJobs = nullcontext,
) -> AsyncIterator["DriverPool"]:
    """Advance runs in the background until the block ends, and then let their requests in flight finish.

    `background_jobs` keep running until those have finished. The caller must hold the lock for advancing runs
    (`lease`), or share it with the rest of a cluster through `presence`.
    """
    from pawl.gateway.masking.scanner import Columns
    from pawl.model_runtime.runtime import ReloadingModels
    from pawl.runtime.driver import Driver
    from pawl.runtime.driver_pool import Dispatcher
    from pawl.runtime.executor import Executor
    from pawl.tools.toolbox import Toolbox

    workspace, kernel = system.workspace, system.kernel
    keys = system.gateway.vault_keys()
    for start in parts("startup"):
        await asyncio.to_thread(start, system)
    # A missing word list or name model has to stop the start, and not the first run.
    await asyncio.to_thread(system.gateway.scanner.detector().load)
    models = ReloadingModels(lambda: system.workspace.settings.models, system.root)
    mcp = mcp or mcp_backend(system)
    connections = tool_connections(system)
    services = (system, Columns(system.gateway.scanner))
    toolbox = Toolbox(system.root, connections, services, mcp=mcp)
    toolbox.build_all()
    executor = Executor(models, toolbox, system.recorder, keys)
    capacity = workspace.settings.max_active_runs

    def new_driver(run_id: str, may_claim: Callable[[RunTransaction], bool] | None = None) -> Driver:
        return Driver(run_id, kernel, system.recorder, executor, may_claim)

    drivers: DriverPool
    if presence:
        from pawl.runtime.cluster.worker import Worker

        drivers = Worker(
            system.journal, new_driver, capacity, presence, background_jobs, lambda: system.loaded.is_behind
        )
    else:
        drivers = Dispatcher(system.journal, new_driver, capacity, only)
    try:
        await models.start()
        async with nullcontext() if presence else background_jobs(), in_background(drivers.serve()):
            try:
                await drivers.started.wait()
                yield drivers
            finally:
                await drivers.drain(grace)
    finally:
        await executor.close()
