"""Keeping the agents, tools and policy current in each server process.

A new version is loaded, the sums for its rules' cumulative limits are computed, it is recorded, and only then is it
handed to the gate, which checks tool calls. Until then the last good version decides, so a failure at any step changes
nothing. The gate allows a call only under the version that is recorded as in force, so a process that has yet to load
that version allows none.

In a cluster each process has a copy of the files, and a deployment makes the copies differ. A process puts its own
files in force if they have never been in force, if they have just changed from the version in force, or if an admin
asks for a reload. Otherwise its files are outdated, and it takes the version in force from the database.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa
import structlog

from pawl.audit.admin_events import AdminEvent, admin_stream
from pawl.audit.definitions import store_definitions
from pawl.audit.event_store import EventQuery
from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.users import DEFAULT_TENANT, KERNEL
from pawl.domain.values import storable
from pawl.features.policy.events import PolicyMended, PolicyRefused, ReloadAnswered, ReloadRequested
from pawl.features.policy.service import announce_load, current_errors, default_tenant_events, is_answered
from pawl.features.totals.recount import Recount, recount_in_force
from pawl.policies.policy import Policy
from pawl.runtime.background_jobs import in_background
from pawl.runtime.editions import (
    accepted_edition,
    last_accepted,
    last_load,
    put_in_force,
    read_edition,
    read_policy,
    read_sealed_files,
    seal_files,
    version_in_force,
    was_ever_in_force,
)
from pawl.runtime.events import EditionAccepted, WorkspaceLoaded
from pawl.runtime.loaded_workspace import opening_policy
from pawl.runtime.system import System
from pawl.runtime.totals import is_recount_required
from pawl.storage import locks
from pawl.storage.database import Database, Transaction
from pawl.storage.locks import exclude_admissions, join_admissions
from pawl.workspace.editions import (
    Fingerprint,
    fingerprint_files,
    fingerprint_folders,
    read_files,
    referenced_files,
    reload_edition,
    require_folders,
    take_edition,
)
from pawl.workspace.files import POLICIES, Edition
from pawl.workspace.model import Snapshot, Workspace, WorkspaceError, WorkspaceVersion

log = structlog.get_logger()

POLL_SECONDS = 0.5
SETTLE_SECONDS = 1.0
RETRY_SECONDS = 5.0
"""How soon to retry loading the workspace after a failure that its files did not cause, such as OPA being down."""
RECHECK_SECONDS = 30.0
"""How soon to retry loading workspace files that had errors, as an unwatched certificate or package may be fixed."""

_MAX_ERRORS = 50
_CANNOT_FOLLOW = (
    "A process cannot load the version in force, so it advances no runs. "
    "Give it what is missing, or put its own files in force with `pawl policy reload`."
)

T = TypeVar("T")

_LAST_READ = "files.version"


@asynccontextmanager
async def enforcing(system: System) -> AsyncIterator[None]:
    """Activate the workspace's agents, tools and policy, and reload them whenever they change until the block ends."""
    enforcer = _Enforcer(system)
    try:
        await enforcer.start()
        async with in_background(enforcer.watch()):
            yield
    finally:
        await enforcer.close()


class _Enforcer:
    """Watches the workspace's files and the journal, and activates each valid change to agents, tools or policy."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._opened = AsyncExitStack()
        """The resources of the policy in force, such as its connection to OPA."""
        self._is_open = False
        self._referenced = referenced_files(system.workspace)
        self._tried: Fingerprint | None = None
        self._retry_at = math.inf
        self._unloadable: tuple[WorkspaceVersion | None, float] = None, 0.0
        """The workspace version that another process activated and this one failed to load, and when to retry it."""
        self._read_to = 0
        """The admin event number (`seq`) up to which every request to reload the workspace has been answered."""
        self._recorded: dict[str, Snapshot] = {}
        """The tool definitions that were last recorded in the journal as loaded, by name."""

    async def start(self) -> None:
        """Activate the agents, tools and policy at startup: from this process's files, unless a newer version is in
        force.
        """
        system = self._system
        system.loaded.adopt_pins()
        self._start_four_eyes()
        while True:
            seen, own = self._fingerprint(), system.workspace
            with suppress(WorkspaceError):  # `watch` reports it
                own, self._tried = load_own(system), seen
            if await self._install(own, None):
                break
        await self._follow()
        system.loaded.follows_changes = True

    async def close(self) -> None:
        self._system.loaded.follows_changes = False
        await self._opened.aclose()

    async def watch(self) -> None:
        seen, seen_at = self._tried, time.monotonic()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            current, now = await asyncio.to_thread(self._fingerprint), time.monotonic()
            if current != seen:
                seen, seen_at = current, now
            with suppress(Unavailable):  # without the journal nothing changes, and the next round tries again
                is_accepted = await self._follow()
                request = await asyncio.to_thread(self._catch_up)
                is_due = current != self._tried or now >= self._retry_at
                if request and await self._reload(current, request):
                    self._read_to = request
                elif not request and is_due and (is_accepted or now - seen_at >= SETTLE_SECONDS):
                    await self._reload(current)
                await asyncio.to_thread(self._recount_if_required)

    def _recount_if_required(self) -> None:
        """Recompute from the journal the sums for rules' cumulative limits, if they are marked as needing it.

        If that fails, the limits count as exceeded until a retry succeeds.
        """
        with self._system.database.read() as connection:
            is_required = is_recount_required(connection)
        if is_required:
            with suppress(PawlError):
                recount_in_force(self._system)

    def _start_four_eyes(self) -> None:
        """If two-person review was just enabled, record the current files as accepted. Warn of unaccepted changes."""
        system, edition = self._system, self._system.workspace.edition

        def record_first(transaction: Transaction) -> None:
            transaction.lock(locks.STREAM, admin_stream(DEFAULT_TENANT))
            if edition and edition.role and not last_accepted(transaction.connection):
                store_definitions(transaction, [Snapshot.of_edition(edition)])
                self._append(transaction, EditionAccepted(edition=edition.version, role=edition.role))

        if edition:
            system.database.write(record_first)
            with suppress(WorkspaceError):
                if files := take_edition(system.root).changed_from(edition):
                    log.warning("changed files are not in force until `pawl proposals` accepts them", files=files)

    async def _reload(self, seen: Fingerprint, request: int | None = None) -> bool:
        """Reload the workspace from this process's files, and record the success or the errors in the journal.

        Returns False if something changed during the load, so that it has to be repeated.
        """
        retry_at = math.inf
        try:
            if not await self._install(await asyncio.to_thread(load_own, self._system), seen, request):
                return False
        except _Unrecorded:
            raise
        except Exception as error:
            retry_at = time.monotonic() + (RETRY_SECONDS if isinstance(error, Unavailable) else RECHECK_SECONDS)
            if await asyncio.to_thread(self._fingerprint) != seen:
                return False
            await self._write(partial(self._refuse, faults=_error_messages(error), request=request))
        self._tried, self._retry_at = seen, retry_at
        return True

    async def _install(self, own: Workspace, seen: Fingerprint | None, request: int | None = None) -> bool:
        """Activate the agents, tools and policy in this process's files, unless a later version has replaced them.

        Return False if the files or the version in force changed meanwhile: what was read may be part old and part new.
        """
        system, version = self._system, WorkspaceVersion.of(own)

        def prepare() -> tuple[WorkspaceVersion | None, str | Recount]:
            with system.database.read() as connection:
                outdated = _why_outdated(system.database, system.state, connection, version, request)
                return version_in_force(connection), outdated or Recount(system, connection, own.rules, own)

        before, prepared = await asyncio.to_thread(prepare)
        if isinstance(prepared, str):
            await self._write(partial(self._refuse, faults=(prepared,), request=request))
        else:
            async with AsyncExitStack() as opened:
                # OPA being down must not keep the API from serving those who would stop a run.
                policy = await self._open(own, version, opened, may_be_down=seen is None or own.edition is not None)
                if seen is not None and await asyncio.to_thread(self._fingerprint) != seen:
                    return False
                try:
                    if not await self._write(partial(self._record, own, before, prepared, request)):
                        return False
                except Unavailable as error:
                    raise _Unrecorded(str(error)) from None
                await self._enforce(own, policy, version, opened)
        self._referenced = referenced_files(own)
        _save_files_version(system.database, system.state, version)
        return True

    def _record(
        self,
        own: Workspace,
        before: WorkspaceVersion | None,
        recount: Recount,
        request: int | None,
        transaction: Transaction,
    ) -> bool:
        system, connection, version = self._system, transaction.connection, WorkspaceVersion.of(own)
        exclude_admissions(transaction)
        if version_in_force(connection) != before or _awaited_edition(connection) not in (None, version.edition):
            return False
        recount.apply(transaction)
        if version != before:
            is_shared = system.database.is_shared and own.files and not own.edition
            keys = system.gateway.key_file.load(connection) if is_shared else None
            put_in_force(transaction, version, seal_files(keys, own.files) if keys and own.files else None)
        self._record_load(transaction, own)
        if current_errors(connection)[0]:
            self._append(transaction, PolicyMended(policy=own.policy_snapshot.version))
        self._answer(transaction, request)
        return True

    async def _follow(self) -> bool:
        """Load the workspace version that another process activated, if this process does not have it yet.

        Returns True if a proposed change has been accepted and no process has loaded its files so far.
        """
        system = self._system
        in_force = await asyncio.to_thread(system.loaded.version_in_force)
        if in_force is None or in_force.policy is None or (self._is_open and in_force == system.kernel.gate.version):
            system.loaded.is_behind = False
            return in_force is not None and in_force.policy is None
        failed, retry_at = self._unloadable
        if in_force != failed or time.monotonic() >= retry_at:
            try:
                await self._adopt(in_force)
                system.loaded.is_behind = False
            except PawlError as error:
                if in_force == await asyncio.to_thread(system.loaded.version_in_force):
                    system.loaded.is_behind, self._unloadable = True, (in_force, time.monotonic() + RETRY_SECONDS)
                    await self._write(partial(self._refuse, faults=(_CANNOT_FOLLOW, *_error_messages(error))))
        return False

    async def _adopt(self, version: WorkspaceVersion) -> None:
        system = self._system
        workspace = await asyncio.to_thread(_load_recorded, system, version)
        await self._write(lambda transaction: store_definitions(transaction, workspace.snapshots))
        async with AsyncExitStack() as opened:
            policy = await self._open(workspace, version, opened, may_be_down=True)
            await self._enforce(workspace, policy, version, opened)
        if self._unloadable[0]:
            self._unloadable = None, 0.0
            await self._write(self._withdraw_complaint)

    async def _open(
        self, workspace: Workspace, version: WorkspaceVersion, opened: AsyncExitStack, *, may_be_down: bool
    ) -> Policy:
        """Build a workspace's policy. Unchanged Rego reuses the open OPA, so rules can change while OPA is down."""
        running = self._system.kernel.gate.policy
        if not self._is_open or workspace.rego != self._system.workspace.rego:
            running = await opened.enter_async_context(opening_policy(workspace, may_be_down=may_be_down))
        return Policy(workspace.rules, version.policy or "", running.consultant)

    async def _enforce(
        self, workspace: Workspace, policy: Policy, version: WorkspaceVersion, opened: AsyncExitStack
    ) -> None:
        """Switch this process to checking tool calls by this workspace version.

        The replaced policy's resources, such as its connection to OPA, are released when `opened` closes.
        """
        gate = self._system.kernel.gate
        replaced, was = gate.policy, gate.version
        await asyncio.to_thread(self._system.loaded.enforce, workspace, policy, version)
        self._recorded, self._is_open = workspace.tool_snapshots, True
        if version != was:
            log.info("workspace reloaded", policy=version.policy, files=version.edition)
        for name, why in workspace.unavailable.items():
            log.error("tool held", tool=name, problem=why)
        if policy.consultant is not replaced.consultant:
            self._opened, unneeded = opened.pop_all(), self._opened
            opened.push_async_exit(unneeded)

    def _fingerprint(self) -> Fingerprint:
        try:
            with self._system.database.read() as connection:
                awaited = _awaited_edition(connection)
        except Unavailable:
            return self._tried or ()
        if awaited:  # its Python comes from the edition too
            return (awaited,), *fingerprint_files(path for path in self._referenced if path.suffix != ".py")
        return fingerprint_folders(self._system.root) + fingerprint_files(self._referenced)

    def _catch_up(self) -> int | None:
        """Adopt MCP tool definitions that another process accepted.

        Return the `seq` of a pending reload request, if any.
        """
        system = self._system
        system.loaded.adopt_pins()
        if (workspace := system.workspace).tool_snapshots is not self._recorded:
            system.database.write(partial(self._record_pinned_tools, workspace))
        with system.database.read() as connection:
            newest = EventQuery(DEFAULT_TENANT, stream=admin_stream(DEFAULT_TENANT)).last(connection)
            if (head := newest.seq if newest else 0) <= self._read_to:
                return None
            kinds = (ReloadRequested,) if self._read_to else (ReloadRequested, ReloadAnswered)
            last = default_tenant_events(*kinds, after=self._read_to).last(connection)
        if last and last.type == ReloadRequested.type:
            return last.seq
        self._read_to = head
        return None

    def _record_pinned_tools(self, workspace: Workspace, transaction: Transaction) -> None:
        join_admissions(transaction)
        if version_in_force(transaction.connection) == WorkspaceVersion.of(workspace):
            self._record_load(transaction, workspace)
            transaction.after_commit.append(lambda: setattr(self, "_recorded", workspace.tool_snapshots))

    def _record_load(self, transaction: Transaction, workspace: Workspace) -> None:
        loaded = WorkspaceLoaded(
            policy=workspace.policy_snapshot.version,
            agents={name: snapshot.version for name, snapshot in workspace.agent_snapshots.items()},
            tools={name: snapshot.version for name, snapshot in workspace.tool_snapshots.items()},
            edition=workspace.edition.version if workspace.edition else None,
            held=workspace.unavailable,
        )
        store_definitions(transaction, workspace.snapshots)
        announce_load(self._system.journal, transaction, loaded)

    def _refuse(self, transaction: Transaction, faults: tuple[str, ...], request: int | None = None) -> None:
        transaction.lock(locks.STREAM, admin_stream(DEFAULT_TENANT))
        if current_errors(transaction.connection)[0] != faults:
            version = self._policy_in_force(transaction)
            self._append(transaction, PolicyRefused(policy=version, faults=faults))
            log.error("files refused; the version in force stays", policy=version, faults="\n".join(faults))
        self._answer(transaction, request)

    def _withdraw_complaint(self, transaction: Transaction) -> None:
        transaction.lock(locks.STREAM, admin_stream(DEFAULT_TENANT))
        if _CANNOT_FOLLOW in current_errors(transaction.connection)[0]:
            self._append(transaction, PolicyMended(policy=self._policy_in_force(transaction)))

    def _policy_in_force(self, transaction: Transaction) -> str:
        load = last_load(transaction.connection)
        return load.policy if load else self._system.kernel.gate.policy.version

    def _answer(self, transaction: Transaction, request: int | None) -> None:
        if request and not is_answered(transaction.connection, request):
            self._append(transaction, ReloadAnswered(request=request))

    def _append(self, transaction: Transaction, event: AdminEvent) -> None:
        self._system.journal.append_admin(transaction, DEFAULT_TENANT, event, KERNEL)

    async def _write(self, work: Callable[[Transaction], T]) -> T:
        return await asyncio.to_thread(self._system.database.write, work)


class _Unrecorded(Unavailable):
    """A reload could not be recorded because the journal is down. The files are not at fault."""


def _error_messages(error: Exception) -> tuple[str, ...]:
    if isinstance(error, WorkspaceError):
        return tuple(storable(str(fault)) for fault in error.errors[:_MAX_ERRORS])
    if isinstance(error, PawlError):
        return (str(error),)
    log.error("files unreadable", exc_info=error)
    return (f"The files could not be loaded: {type(error).__name__}. See the server's log.",)


def _awaited_edition(connection: sa.Connection) -> str | None:
    """Return the version of the workspace files accepted in two-person review, if any. It overrides the disk."""
    in_force = version_in_force(connection)
    if accepted := last_accepted(connection):
        return accepted.edition
    return in_force.edition if in_force and in_force.policy is None else None  # the one that turns four-eyes off


def load_own(system: System) -> Workspace:
    """Load the workspace from disk or, under two-person review, from the accepted files. Raises `WorkspaceError`."""
    running = system.workspace
    with system.database.read() as connection:
        files = read_edition(connection, awaited) if (awaited := _awaited_edition(connection)) else None
    if files is None:
        require_folders(running)
        files = read_files(system.root)
    return system.loaded.prepared(reload_edition(running, files))


def _load_recorded(system: System, version: WorkspaceVersion) -> Workspace:
    """Load from the database the workspace version that another process activated, with the rules as it read them."""
    with system.database.read() as connection:
        # Only a policy that the journal names, so that none can be put in force without auditors seeing it.
        if (load := last_load(connection)) is None or load.policy != version.policy:
            message = "The version in force is not the one that the journal names. Run `pawl audit verify`."
            raise PawlError(message, code="journal_damaged")
        rules, rego = read_policy(connection, load.policy)
        files = accepted_edition(connection)
        if files is None or files.version != version.edition:
            files = read_sealed_files(connection, system.gateway.key_file.load(connection), version)
    others = {name: text for name, text in files.files.items() if name.partition("/")[0].lower() != POLICIES}
    loaded = reload_edition(system.workspace, Edition(files=others, role=files.role))
    return system.loaded.prepared(replace(loaded, rules=rules, rego=rego, files=files))


def _why_outdated(
    database: Database, state: Path, connection: sa.Connection, own: WorkspaceVersion, request: int | None
) -> str | None:
    """Return why this process's workspace files may not replace the cluster's version, or None if they may."""
    in_force = version_in_force(connection)
    if not database.is_shared or in_force in (None, own) or _awaited_edition(connection):
        return None
    is_asked = request is not None and not is_answered(connection, request)
    if is_asked or _last_read(state) == str(in_force) or not was_ever_in_force(connection, *own):
        return None
    return (
        f"A process has the files {own.edition[:12]}, which a later version has replaced. "
        "To go back to them, run `pawl policy reload` once every process has them."
    )


def _save_files_version(database: Database, state: Path, own: WorkspaceVersion) -> None:
    """Save the version of this process's files, so that a change to them is detected even across a restart."""
    if database.is_shared:
        with suppress(OSError):
            (state / _LAST_READ).write_text(str(own))


def _last_read(state: Path) -> str | None:
    with suppress(OSError, ValueError):
        return (state / _LAST_READ).read_text()
    return None
