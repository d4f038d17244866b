"""The composition root. Each part is built when first used, so stopping a run needs only the database."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from datetime import datetime
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pawl.audit.definitions import store_definitions
from pawl.audit.journal import Journal
from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.pins import Listing
from pawl.domain.values import JsonObject, utc_now
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.authentication import Identities
from pawl.gateway.identity.directory import UserDirectory
from pawl.gateway.masking.detection.detector import Detector
from pawl.gateway.masking.scanner import Scanner
from pawl.gateway.masking.vault_keys import vault_key_file
from pawl.gateway.quotas import Quotas
from pawl.kernel.loop import Kernel
from pawl.policies.policy import Policy
from pawl.registry import parts
from pawl.runtime.background_jobs import BackgroundJobs, in_background
from pawl.runtime.cluster.queue import attend_to
from pawl.runtime.editions import accepted_edition, load_permitted
from pawl.runtime.lease import is_taken
from pawl.runtime.loaded_versions import version_in_force, was_ever_in_force
from pawl.runtime.pins import Pins, count_pins, read_pins, record_listing
from pawl.runtime.recorder import Recorder
from pawl.runtime.transaction import RunTransaction
from pawl.storage.database import Postgres
from pawl.storage.schema import open_database
from pawl.workspace.loader import load_settings
from pawl.workspace.model import Version, Workspace
from pawl.workspace.pinning import servers_of, with_pins
from pawl.workspace.rules import Rule
from pawl.workspace.sections.opa import OPA_RULE

if TYPE_CHECKING:
    from pawl.net.issuer import Issuer
    from pawl.runtime.cluster.presence import Presence
    from pawl.runtime.driver_pool import DriverPool
    from pawl.tools.connections import Connections
    from pawl.tools.mcp.backend import McpBackend

DRAIN_SECONDS = 25.0
"""Under the 30 seconds that process managers usually wait after SIGTERM."""
_LOADING_SECONDS = 10.0

T = TypeVar("T")


class System:
    """One open workspace."""

    def __init__(self, root: Path, clock: Callable[[], datetime] = utc_now, *, as_written: bool = False) -> None:
        """`as_written` loads the files on disk even under four-eyes, for what calls no tool, such as an evaluation."""
        self._as_written = as_written
        self.root = Path(os.path.abspath(root))  # noqa: PTH100 (`resolve` would follow links)
        """With its links left in place, so that switching one to another folder is a change like any other."""
        self.settings = load_settings(self.root)
        self.state = state_folder(self.root).resolve()
        url = self.settings.database
        is_served = partial(is_taken, self.state)
        self.database = open_database(url.get_secret_value() if url else None, self.state / "pawl.db", is_served)
        self.journal = Journal(self.database, clock)
        self.access = Access(self.settings.roles)
        identities = Identities(self.journal, self.access, self.settings.oidc, self.root)
        scanner = Scanner(lambda: load_settings(self.root, "masking").masking, self.root)
        quotas, key_file = Quotas(self.settings.quotas, clock), vault_key_file(self.root, self.state)
        self.gateway = Gateway(self.journal, identities, self.access, quotas, scanner, key_file)
        observers = [observer for build in parts("run_observers") if (observer := build(self.root))]
        self.recorder = Recorder(self.gateway, UserDirectory(self.root, self.settings), observers)
        self.recorder.on_saved = attend_to if isinstance(self.database, Postgres) else None
        self.follows_changes = False
        """Whether this process loads each version that comes into force."""
        self.is_behind = False
        """Whether it has tried to load the version in force, and cannot."""
        self._adopted: tuple[int, int] | None = None
        self._adopting = threading.Lock()
        self.services: dict[object, Any] = {}
        """What each function that is marked `shared_service` has built for this system."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    @cached_property
    def workspace(self) -> Workspace:
        """With the pinned tools of its MCP servers. Raises `WorkspaceError` if any file has a fault."""
        with self.database.read() as connection:
            accepted = None if self._as_written else accepted_edition(connection)
        workspace = load_permitted(self.root, accepted, founding=self.settings.four_eyes is not None)
        if not servers_of(workspace):
            return workspace
        pins = self.pins()
        self._adopted = pins.count
        return with_pins(workspace, pins.by_server)

    @cached_property
    def kernel(self) -> Kernel:
        """Every version that its decisions can name is kept before it makes one."""
        workspace = self.workspace
        self.database.write(lambda transaction: store_definitions(transaction, workspace.snapshots))
        consultant = _Unopened() if workspace.rego else None
        return Kernel(workspace, Policy(workspace.rules, workspace.policy_snapshot.version, consultant))

    @cached_property
    def issuer(self) -> "Issuer":
        from pawl.net.issuer import Issuer

        return Issuer(lambda: load_settings(self.root, "issuer").issuer, self.root, self.state, self.journal.clock)

    def prepared(self, workspace: Workspace) -> Workspace:
        """Add the pinned tools to a workspace that has been loaded again, and check what `enforce` will need."""
        if workspace.settings.masking != self.workspace.settings.masking:
            Detector(workspace.settings.masking, self.root).load()  # a missing list or model is a fault of the files
        return with_pins(workspace, self.pins().by_server) if servers_of(workspace) else workspace

    def enforce(self, workspace: Workspace, policy: Policy, version: Version) -> None:
        """Use these from the next call on. The caller has recorded them. It blocks."""
        gate = self.kernel.gate
        with self._adopting:
            if workspace.settings.masking != self.workspace.settings.masking:
                self.gateway.scanner.use(workspace.settings.masking)
            self.workspace = gate.workspace = workspace
            gate.policy, gate.version, self._adopted = policy, version, None
        self.adopt_pins()  # there may be newer ones than those that it was prepared with

    def version_in_force(self) -> Version | None:
        with self.database.read() as connection:
            return version_in_force(connection)

    def current_workspace(self) -> Workspace:
        """Wait until this process and the servers have the same version, and give the workspace to start a run with."""
        deadline = time.monotonic() + _LOADING_SECONDS
        while problem := self._disagreement():
            if self.is_behind or time.monotonic() > deadline:
                raise Unavailable(f"{problem} See `pawl policy status`.", code="server_not_ready")
            time.sleep(0.02)
        return self.workspace

    def _disagreement(self) -> str | None:
        with self.database.read() as connection:
            if (in_force := version_in_force(connection)) is None:
                return None
            if self.follows_changes:
                is_loaded = in_force == self.kernel.gate.version
                return None if is_loaded else "This server has not loaded the version in force."
            is_known = self._as_written or was_ever_in_force(connection, Version.of(self.workspace).edition)
        return None if is_known or not is_taken(self.state, self.database) else "The server has not loaded these files."

    def pins(self) -> Pins:
        with self.database.read() as connection:
            return read_pins(connection)

    def adopt_pins(self) -> None:
        """Put in force what any process has recorded of them, from the next call on. It blocks."""
        if not servers_of(self.workspace):
            return
        with self._adopting:
            with self.database.read() as connection:
                if count_pins(connection) == self._adopted:
                    return
                pins = read_pins(connection)
            gate, pinned = self.kernel.gate, with_pins(self.workspace, pins.by_server)
            self.database.write(lambda transaction: store_definitions(transaction, pinned.tool_snapshots.values()))
            self.workspace = gate.workspace = pinned
            self._adopted = pins.count

    def connections(self) -> "Connections":
        """For one event loop. Whichever backend is given them closes them."""
        from pawl.net.transport import NetworkBackend
        from pawl.tools.connections import Connections

        def sign(audience: str, claims: JsonObject) -> str:
            return self.issuer.sign(audience, claims)

        return Connections(self.root, NetworkBackend(network=self.workspace.settings.network), sign, self.journal.clock)

    def mcp_backend(self) -> "McpBackend":
        """One that records whatever its servers list. The caller closes it."""
        from pawl.tools.mcp.backend import McpBackend

        told: dict[str, Listing] = {}

        def witness(server: str, listing: Listing) -> None:
            # Workers that run two versions of a server would otherwise contradict each other at every call.
            is_repeat = isinstance(self.database, Postgres) and told.get(server) == listing
            record_listing(self.journal, server, listing, only_if_unmet=is_repeat)
            told[server] = listing
            self.adopt_pins()

        return McpBackend(self.root, witness, self.connections())

    @asynccontextmanager
    async def dispatching(
        self,
        only: str | None = None,
        grace: float = DRAIN_SECONDS,
        mcp: "McpBackend | None" = None,
        presence: "Presence | None" = None,
        background_jobs: BackgroundJobs = nullcontext,
    ) -> AsyncIterator["DriverPool"]:
        """Advance runs in the background, and drain on the way out. The chores outlast the drain.

        The caller holds the lease, or shares it by its `presence` in a cluster.
        """
        from pawl.features.knowledge.tool import KnowledgeBackend, shared_knowledge
        from pawl.features.memory.store import shared_memory
        from pawl.features.memory.tool import MemoryBackend
        from pawl.gateway.masking.columns import Columns
        from pawl.model_runtime.reloading import ReloadingModels
        from pawl.runtime.dispatcher import Dispatcher
        from pawl.runtime.driver import Driver
        from pawl.runtime.executor import Executor
        from pawl.tools.query.backend import QueryBackend
        from pawl.tools.toolbox import Toolbox

        workspace, kernel = self.workspace, self.kernel
        keys = self.gateway.vault_keys()
        for start in parts("startup"):
            await asyncio.to_thread(start, self)
        # A missing word list or name model has to stop the start, and not the first run.
        await asyncio.to_thread(self.gateway.scanner.detector().load)
        models = ReloadingModels(lambda: self.workspace.settings.models, self.root)
        knowledge = KnowledgeBackend(self.gateway, lambda: shared_knowledge(self))
        memory, mcp = MemoryBackend(shared_memory(self), self.access), mcp or self.mcp_backend()
        connections = self.connections()
        query = QueryBackend(self.root, Columns(self.gateway.scanner))
        toolbox = Toolbox(self.root, connections, knowledge=knowledge, query=query, memory=memory, mcp=mcp)
        executor = Executor(models, toolbox, self.recorder, keys)
        capacity = workspace.settings.max_active_runs

        def new_driver(run_id: str, may_claim: Callable[[RunTransaction], bool] | None = None) -> Driver:
            return Driver(run_id, kernel, self.recorder, executor, may_claim)

        drivers: DriverPool
        if presence:
            from pawl.runtime.cluster.worker import Worker

            drivers = Worker(self.journal, new_driver, capacity, presence, background_jobs, lambda: self.is_behind)
        else:
            drivers = Dispatcher(self.journal, new_driver, capacity, only)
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


def shared_service(build: Callable[[System], T]) -> Callable[[System], T]:
    """Decorate a function so that it builds its result once for each `System`, when it is first called.

    A feature uses this for an object that is costly to have twice. If `build` raises, the next call tries again.
    """
    building = threading.Lock()

    @wraps(build)
    def get(system: System) -> T:
        with building:
            if build not in system.services:
                system.services[build] = build(system)
            service: T = system.services[build]
            return service

    return get


class _Unopened:
    """Stands for the Rego in a process that has not opened the policy, so that no call gets past it there."""

    async def ask(self, document: JsonObject) -> Rule:
        return Rule(id=OPA_RULE, decision="deny", reason="Open Policy Agent has not been started.")


@asynccontextmanager
async def opening_policy(workspace: Workspace, *, may_be_down: bool = False) -> AsyncIterator[Policy]:
    """Ready to judge, with OPA behind it if there is Rego. Raises what `opa.consulting` does."""
    version = workspace.policy_snapshot.version
    if not workspace.rego:
        yield Policy(workspace.rules, version)
        return
    from pawl.policies.opa.evaluator import consulting

    async with consulting(workspace, may_be_down=may_be_down) as consultant:
        yield Policy(workspace.rules, version, consultant)


def state_folder(root: Path) -> Path:
    state = root / ".pawl"
    try:
        if not state.is_dir():
            state.mkdir(mode=0o700, exist_ok=True)
            (state / ".gitignore").write_text("*\n")
    except OSError as error:
        raise PawlError(f"{state} cannot be made: {error.strerror}. Run Pawl as a user who may write there.") from None
    return state
