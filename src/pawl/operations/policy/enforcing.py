"""Keeping what policies/ holds in force, and the pins of MCP tools, in each process that serves.

A version is made ready, then recorded, and only then handed to the gate, as one object. Until that moment the last
good one decides, so a failure at any step changes nothing. Under four-eyes the accepted edition stands for policies/.
In a cluster the recorded version is the one in force, and a process whose files say otherwise follows it.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypeVar

import sqlalchemy as sa
import structlog

from pawl.dispatch.background import in_background
from pawl.domain.admin_events import PolicyMended, PolicyRefused, ReloadAnswered, ReloadRequested, admin_stream
from pawl.domain.edition_events import EditionAccepted
from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.events import Event
from pawl.domain.users import DEFAULT_TENANT, KERNEL
from pawl.domain.values import storable
from pawl.gateway.editions import accepted_edition, last_accepted
from pawl.operations.policy.reloading import is_answered, newest, standing_faults
from pawl.operations.policy.versions import choose, other_in_force, remember
from pawl.policies.policy import Policy
from pawl.storage import tables
from pawl.storage.agreed import POLICY, agreed
from pawl.storage.database import Transaction
from pawl.system import System, opening_policy
from pawl.workspace.editions import take_edition
from pawl.workspace.files import POLICIES, EditionFiles
from pawl.workspace.loader import load_policy, policy_files, policy_folders, with_policy_in
from pawl.workspace.model import Snapshot, Workspace, WorkspaceError

log = structlog.get_logger()

POLL_SECONDS = 0.5
SETTLE_SECONDS = 1.0
RETRY_SECONDS = 5.0

_MAX_FAULTS = 50
_HEAD = sa.select(sa.func.max(tables.events.c.seq)).filter_by(stream=admin_stream(DEFAULT_TENANT))

T = TypeVar("T")
Recorder: TypeAlias = Callable[[System, Transaction, Workspace], None]
_Look: TypeAlias = tuple[tuple[object, ...], ...]


@asynccontextmanager
async def enforcing(system: System, record_load: Recorder) -> AsyncIterator[None]:
    enforcer = _Enforcer(system, record_load)
    try:
        await enforcer.start()
        async with in_background(enforcer.watch()):
            yield
    finally:
        await enforcer.close()


class _Enforcer:
    def __init__(self, system: System, record_load: Recorder) -> None:
        self._system, self._record_load = system, record_load
        self._opened = AsyncExitStack()
        """What the policy in force needs."""
        self._tried: _Look | None = None
        self._retry_at: float | None = None
        self._read_to = 0
        """No request up to this `seq` is still to be answered."""
        self._recorded: dict[str, Snapshot] = {}
        """The tools in the last load that was recorded."""

    async def start(self) -> None:
        """A process that stands in a second time loaded its workspace long ago, so the policy is read anew."""
        system = self._system
        system.adopt_pins()
        self._found_four_eyes()
        look, workspace = self._look(), system.workspace
        with suppress(WorkspaceError):  # `watch` reports it
            workspace, self._tried = self._read(), look
        while not await self._install(workspace, look, is_start=True):
            look = self._look()

    def _found_four_eyes(self) -> None:
        """Or, if it is already on, say which files on disk are passed over."""
        system, edition = self._system, self._system.workspace.edition

        def found(transaction: Transaction) -> None:
            transaction.lock(admin_stream(DEFAULT_TENANT))
            if edition and edition.role and not last_accepted(transaction.connection):
                system.gateway.keep(transaction, [Snapshot.of_edition(edition)])
                self._append(transaction, EditionAccepted(edition=edition.version, role=edition.role))

        if edition:
            system.database.write(found)
            with suppress(WorkspaceError):
                if files := take_edition(system.root).changed_from(edition):
                    log.warning("changed files are not in force until `pawl proposals` accepts them", files=files)

    async def close(self) -> None:
        await self._opened.aclose()

    async def watch(self) -> None:
        seen, seen_at = self._tried, time.monotonic()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            look, now = await asyncio.to_thread(self._look), time.monotonic()
            if look != seen:
                seen, seen_at = look, now
            is_due = look != self._tried or (self._retry_at is not None and now >= self._retry_at)
            with suppress(Unavailable):  # without the journal nothing changes, and the next round tries again
                await self._follow()
                request = await asyncio.to_thread(self._catch_up)
                if request and await self._reload(look, request):
                    self._read_to = request
                elif not request and is_due and now - seen_at >= SETTLE_SECONDS:
                    await self._reload(look)

    async def _reload(self, look: _Look, request: int | None = None) -> bool:
        """False if it has to be done again."""
        retry_at = None
        try:
            if not await self._install(await asyncio.to_thread(self._read), look, request):
                return False
        except _Unrecorded:
            raise
        except Exception as error:
            retry_at = time.monotonic() + RETRY_SECONDS if isinstance(error, Unavailable) else None
            if await asyncio.to_thread(self._look) != look:
                return False
            await self._write(partial(self._refuse, faults=_faults(error), request=request))
        self._tried, self._retry_at = look, retry_at
        return True

    async def _install(
        self, ours: Workspace, look: _Look, request: int | None = None, *, is_start: bool = False
    ) -> bool:
        """False if the files or the record changed meanwhile: what was read may be part old and part new."""
        choice = await asyncio.to_thread(choose, self._system, ours, request)

        def record(transaction: Transaction) -> bool:
            self._system.gateway.exclude_admissions(transaction)
            if not choice.stands(transaction.connection):
                return False
            if choice.is_ours or is_start:
                self._record_load(self._system, transaction, choice.workspace)
            if choice.faults:
                self._refuse(transaction, choice.faults)
            elif standing_faults(transaction.connection)[0]:
                self._append(transaction, PolicyMended(policy=choice.version))
            self._answer(transaction, request)
            return True

        async with AsyncExitStack() as opened:
            # OPA being down must not keep the API from serving those who would stop a run.
            policy = await self._open(choice.workspace, opened, is_start, may_be_down=is_start or not choice.is_ours)
            if not is_start and await asyncio.to_thread(self._look) != look:
                return False
            try:
                if not await self._write(record):
                    return False
            except Unavailable as error:
                raise _Unrecorded(str(error)) from None
            self._recorded = choice.workspace.tool_snapshots
            self._enforce(choice.workspace, policy, choice.version, opened)
        remember(self._system, ours)
        return True

    async def _follow(self) -> None:
        """Until this is done, no call is admitted here. A policy that this process cannot use ends it."""
        system = self._system
        if recorded := await asyncio.to_thread(other_in_force, system, system.kernel.gate.policy.version):
            version, workspace = recorded
            async with AsyncExitStack() as opened:
                self._enforce(workspace, await self._open(workspace, opened, may_be_down=True), version, opened)

    def _enforce(self, workspace: Workspace, policy: Policy, version: str, opened: AsyncExitStack) -> None:
        """What is no longer needed is left in `opened`."""
        replaced = self._system.kernel.gate.policy
        self._system.enforce(workspace, Policy(workspace.rules, version, policy.consultant))
        if version != replaced.version:
            log.info("policy reloaded", version=version)
        if policy.consultant is not replaced.consultant:
            self._opened, unneeded = opened.pop_all(), self._opened
            opened.push_async_exit(unneeded)

    def _look(self) -> _Look:
        try:
            with self._system.database.read() as connection:
                accepted = last_accepted(connection)
        except Unavailable:
            return self._tried or ()
        return ((accepted.edition,),) if accepted else _look(self._system.root)

    def _read(self) -> Workspace:
        with self._system.database.read() as connection:
            accepted = accepted_edition(connection)
        workspace = self._system.workspace
        if accepted:
            if not (workspace.edition and accepted.differs_only_in_policy(workspace.edition)):
                return workspace  # nobody has seen its policy beside the old tools, so all of it waits for a restart
            return replace(
                with_policy_in(workspace, EditionFiles(workspace.root, accepted, accepted)), edition=accepted
            )
        workspace = replace(workspace, edition=None) if workspace.edition else workspace
        if not (workspace.rules or workspace.rego or policy_folders(workspace.root)):
            return workspace
        return load_policy(workspace, workspace.root / POLICIES)

    async def _open(
        self, workspace: Workspace, opened: AsyncExitStack, is_start: bool = False, *, may_be_down: bool
    ) -> Policy:
        if workspace.rego == self._system.workspace.rego and not is_start:  # so that rules can change while OPA is down
            return Policy(
                workspace.rules, workspace.policy_snapshot.version, self._system.kernel.gate.policy.consultant
            )
        return await opened.enter_async_context(opening_policy(workspace, may_be_down=may_be_down))

    def _catch_up(self) -> int | None:
        """With pins that another process recorded, and then with requests to reload."""
        system = self._system
        system.adopt_pins()
        if (workspace := system.workspace).tool_snapshots is not self._recorded:
            system.database.write(partial(self._record_tools, workspace))
        return self._request()

    def _request(self) -> int | None:
        """The newest that is unanswered. Only events that are new since the last round are searched."""
        with self._system.database.read() as connection:
            if (head := connection.scalar(_HEAD) or 0) <= self._read_to:
                return None
            kinds = (ReloadRequested,) if self._read_to else (ReloadRequested, ReloadAnswered)
            last = connection.execute(newest(*kinds, after=self._read_to).limit(1)).first()
        if last and last.type == ReloadRequested.type:
            return int(last.seq)
        self._read_to = head
        return None

    def _record_tools(self, workspace: Workspace, transaction: Transaction) -> None:
        self._system.gateway.join_admissions(transaction)
        if agreed(transaction.connection, POLICY) in (None, workspace.policy_snapshot.version):
            self._record_load(self._system, transaction, workspace)
            transaction.after_commit.append(lambda: setattr(self, "_recorded", workspace.tool_snapshots))

    def _refuse(self, transaction: Transaction, faults: tuple[str, ...], request: int | None = None) -> None:
        transaction.lock(admin_stream(DEFAULT_TENANT))
        if standing_faults(transaction.connection)[0] != faults:
            version = self._system.kernel.gate.policy.version
            version = agreed(transaction.connection, POLICY) or version
            self._append(transaction, PolicyRefused(policy=version, faults=faults))
            log.error("policy refused; the last good one stays in force", version=version, faults="\n".join(faults))
        self._answer(transaction, request)

    def _answer(self, transaction: Transaction, request: int | None) -> None:
        if request and not is_answered(transaction.connection, request):
            self._append(transaction, ReloadAnswered(request=request))

    def _append(self, transaction: Transaction, event: Event) -> None:
        self._system.journal.append_admin(transaction, DEFAULT_TENANT, event, KERNEL)

    async def _write(self, work: Callable[[Transaction], T]) -> T:
        return await asyncio.to_thread(self._system.database.write, work)


class _Unrecorded(Unavailable):
    """The journal's outage, which is no fault of the policy."""


def _faults(error: Exception) -> tuple[str, ...]:
    if isinstance(error, WorkspaceError):
        return tuple(storable(str(fault)) for fault in error.faults[:_MAX_FAULTS])
    if isinstance(error, PawlError):
        return (str(error),)
    log.error("policy unreadable", exc_info=error)
    return (f"{POLICIES}/ could not be loaded: {type(error).__name__}. See the server's log.",)


def _look(root: Path) -> _Look:
    """It differs after any change to the policy's files, and reads none of them."""
    try:
        folders = tuple(policy_folders(root))
        return folders, *(_stamp(path) for folder in folders for path in policy_files(folder))
    except OSError as error:
        return ((error.errno,),)


def _stamp(path: Path) -> tuple[object, ...]:
    try:
        status = path.stat()
    except OSError as error:
        return path, error.errno
    return path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
