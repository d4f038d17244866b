"""The agents, tools and policy that one process has loaded, and replacing them while it runs."""

import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path

from pawl.audit.definitions import store_definitions
from pawl.domain.errors import Unavailable
from pawl.domain.values import JsonObject
from pawl.gateway.gateway import Gateway
from pawl.kernel.loop import Kernel
from pawl.policies.policy import Policy
from pawl.runtime.editions import accepted_edition, load_permitted, version_in_force, was_ever_in_force
from pawl.runtime.lease import is_taken
from pawl.runtime.pins import Pins, count_pins, read_pins
from pawl.tools.mcp.pinning import with_pins
from pawl.workspace.model import Workspace, WorkspaceVersion
from pawl.workspace.rules import Rule
from pawl.workspace.sections.opa import OPA_RULE
from pawl.workspace.settings import Settings
from pawl.workspace.toolsets import servers_of

_LOADING_SECONDS = 10.0


class LoadedWorkspace:
    """This process's copy of the workspace, and the kernel that runs agents with it. Both are loaded on first use."""

    def __init__(self, root: Path, state: Path, settings: Settings, gateway: Gateway, *, as_written: bool) -> None:
        self._root, self._state = root, state
        self._database, self._scanner = gateway.database, gateway.scanner
        self._settings = settings
        self._as_written = as_written
        self.follows_changes = False
        """Whether this process loads each new version of the workspace when it becomes current."""
        self.is_behind = False
        """Whether this process has tried to load the workspace's current version, and failed."""
        self._adopted: tuple[int, int] | None = None
        self._adopting = threading.Lock()

    @cached_property
    def workspace(self) -> Workspace:
        """The workspace, with its MCP servers' accepted tools. Raises `WorkspaceError` if any file is invalid."""
        with self._database.read() as connection:
            accepted = None if self._as_written else accepted_edition(connection)
        workspace = load_permitted(self._root, accepted, founding=self._settings.four_eyes is not None)
        if not servers_of(workspace):
            return workspace
        pins = self.pins()
        self._adopted = pins.count
        return with_pins(workspace, pins.by_server)

    @cached_property
    def kernel(self) -> Kernel:
        """The agent loop and policy gate. Each agent, tool and policy version that they use is stored first."""
        workspace = self.workspace
        self._database.write(lambda transaction: store_definitions(transaction, workspace.snapshots))
        consultant = _DenyingConsultant() if workspace.rego else None
        return Kernel(workspace, Policy(workspace.rules, workspace.policy_snapshot.version, consultant))

    def prepared(self, workspace: Workspace) -> Workspace:
        """Return a reloaded workspace with its accepted MCP tools, after checking that its masking settings load."""
        if workspace.settings.masking != self.workspace.settings.masking:
            self._scanner.prepare(workspace.settings.masking)  # a missing list or model is a fault of the files
        return with_pins(workspace, self.pins().by_server) if servers_of(workspace) else workspace

    def enforce(self, workspace: Workspace, policy: Policy, version: WorkspaceVersion) -> None:
        """Make this process apply a new workspace and policy, from the next tool call on. This blocks.

        Record `version` as current in the database first.
        """
        gate = self.kernel.gate
        with self._adopting:
            if workspace.settings.masking != self.workspace.settings.masking:
                self._scanner.use(workspace.settings.masking)
            self.workspace = gate.workspace = workspace
            gate.policy, gate.version, self._adopted = policy, version, None
        self.adopt_pins()  # there may be newer ones than those that it was prepared with

    def version_in_force(self) -> WorkspaceVersion | None:
        with self._database.read() as connection:
            return version_in_force(connection)

    def current_workspace(self) -> Workspace:
        """Wait until this process has the same workspace version as the servers, and return that workspace."""
        deadline = time.monotonic() + _LOADING_SECONDS
        while problem := self._disagreement():
            if self.is_behind or time.monotonic() > deadline:
                raise Unavailable(f"{problem} See `pawl policy status`.", code="server_not_ready")
            time.sleep(0.02)
        return self.workspace

    def _disagreement(self) -> str | None:
        with self._database.read() as connection:
            if (in_force := version_in_force(connection)) is None:
                return None
            if self.follows_changes:
                is_loaded = in_force == self.kernel.gate.version
                return None if is_loaded else "This server has not loaded the version in force."
            is_known = self._as_written or was_ever_in_force(connection, WorkspaceVersion.of(self.workspace).edition)
        if is_known or not is_taken(self._state, self._database):
            return None
        return "The server has not loaded these files."

    def pins(self) -> Pins:
        with self._database.read() as connection:
            return read_pins(connection)

    def adopt_pins(self) -> None:
        """Load the MCP tool definitions that any process has accepted, for use from the next call. This blocks."""
        if not servers_of(self.workspace):
            return
        with self._adopting:
            with self._database.read() as connection:
                if count_pins(connection) == self._adopted:
                    return
                pins = read_pins(connection)
            gate, pinned = self.kernel.gate, with_pins(self.workspace, pins.by_server)
            self._database.write(lambda transaction: store_definitions(transaction, pinned.tool_snapshots.values()))
            self.workspace = gate.workspace = pinned
            self._adopted = pins.count


class _DenyingConsultant:
    """A stand-in for Open Policy Agent that denies every tool call, in a process that has not started OPA."""

    async def ask(self, document: JsonObject) -> Rule:
        return Rule(id=OPA_RULE, decision="deny", reason="Open Policy Agent has not been started.")


@asynccontextmanager
async def opening_policy(workspace: Workspace, *, may_be_down: bool = False) -> AsyncIterator[Policy]:
    """Yield the workspace's policy. If it has Rego files, Open Policy Agent is available until the block ends.

    Raises what `open_opa_policy` does.
    """
    version = workspace.policy_snapshot.version
    if not workspace.rego:
        yield Policy(workspace.rules, version)
        return
    from pawl.policies.opa.evaluator import open_opa_policy

    async with open_opa_policy(workspace, may_be_down=may_be_down) as consultant:
        yield Policy(workspace.rules, version, consultant)
