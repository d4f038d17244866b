"""Advancing runs: as the workspace's server, or standing in for one from the CLI."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from pawl.dispatch.background import in_background
from pawl.dispatch.dispatcher import Dispatcher
from pawl.dispatch.lease import LeaseTaken, is_taken, lease
from pawl.domain.admin_events import WorkspaceLoaded
from pawl.domain.users import KERNEL
from pawl.gateway.identity import known_tenants
from pawl.operations.enforcing import enforcing
from pawl.operations.memory_upkeep import expire_continuously
from pawl.operations.reloading import last_load
from pawl.operations.retention import retain_continuously
from pawl.operations.sealing import seal_continuously
from pawl.operations.surveying import surveying
from pawl.operations.webhooks import deliver_continuously
from pawl.storage.database import Transaction
from pawl.storage.schema import rewrite_revision
from pawl.system import System
from pawl.workspace.model import Workspace

_STAND_IN_GRACE = 10.0


@asynccontextmanager
async def serving(system: System) -> AsyncIterator[Dispatcher]:
    async with lease(system.state, system.database, "pawl serve"), enforcing(system, _record_load):
        # The chores outlast the drain, so that its last events are sealed.
        chores = in_background(
            seal_continuously(system),
            deliver_continuously(system),
            retain_continuously(system),
            expire_continuously(system),
        )
        async with chores, surveying(system) as mcp, system.dispatching(mcp=mcp) as dispatcher:
            yield dispatcher


class StandIn(AsyncExitStack):
    """Advances runs in this process while no other does: one run, or with `only` unset, all of them."""

    def __init__(self, system: System, only: str | None = None) -> None:
        super().__init__()
        self._system = system
        self._only = only

    async def take_over(self) -> None:
        system = self._system
        if not is_served(system):
            with suppress(LeaseTaken):
                await self.enter_async_context(lease(system.state, system.database, "pawl run"))
                await self.enter_async_context(enforcing(system, _record_load))
                await self.enter_async_context(in_background(seal_continuously(system)))
                await self.enter_async_context(system.dispatching(self._only, _STAND_IN_GRACE))

    async def step_down(self) -> None:
        """So that waiting for a person keeps no other run, and no server, from starting."""
        await self.aclose()


def is_served(system: System) -> bool:
    return is_taken(system.state, system.database)


def check_ready(system: System) -> None:
    """Raises `Unavailable` unless the database takes a write."""
    system.database.write(rewrite_revision)


def _record_load(system: System, transaction: Transaction, workspace: Workspace) -> None:
    loaded = WorkspaceLoaded(
        policy=workspace.policy_snapshot.version,
        agents={name: snapshot.version for name, snapshot in workspace.agent_snapshots.items()},
        tools={name: snapshot.version for name, snapshot in workspace.tool_snapshots.items()},
        edition=workspace.edition.version if workspace.edition else None,
    )
    system.gateway.keep(transaction, workspace.snapshots)
    announce_load(system, transaction, loaded)


def announce_load(system: System, transaction: Transaction, loaded: WorkspaceLoaded) -> None:
    """Tell each tenant's auditors, if these are not the definitions that they were last told of."""
    for tenant in sorted(known_tenants(transaction.connection)):
        if last_load(transaction.connection, tenant) != loaded:
            system.journal.append_admin(transaction, tenant, loaded, KERNEL)
