"""Erasing finished runs and the text of old searches, when an admin asks or the workspace's `retention` has passed.

Each is erased in a transaction of its own, so live runs never wait long.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import structlog

from pawl.audit import erasure, notes
from pawl.audit.actors import known_tenants
from pawl.audit.filters import ALL_TENANTS, Tenants
from pawl.audit.journal import Journal, read_entries, replay
from pawl.audit.run_store import RunQuery, find_run, tree_ids
from pawl.domain.errors import Conflict, Gone, InvalidRequest, NotFound, PawlError, Unavailable
from pawl.domain.run import ENDED
from pawl.domain.users import KERNEL, User
from pawl.domain.values import Frozen, stamp
from pawl.features.erasure.receipts import MAX_LISTED
from pawl.features.memory import queries as memory_queries
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.visibility import require_run
from pawl.runtime.switch_store import active_switches
from pawl.storage.database import Database
from pawl.workspace.fields import parse_duration

log = structlog.get_logger()

BATCH = 25


class ErasureReport(Frozen):
    dry_run: bool
    erased: int
    """How many runs were erased, or in a dry run would be."""
    runs: list[str]
    """The ids of the first hundred erased runs."""
    searches: int = 0
    """How many past audit log searches had their search text erased, or would have. Only erasing by age does that."""
    held: int
    """How many runs selected for erasure were kept because they are under a legal hold."""
    unsettled: int
    """How many runs selected for erasure were kept, being unfinished or having a call of unknown outcome."""
    unreadable: int
    """How many runs selected for erasure were kept because their events are damaged. See `pawl audit verify`."""
    copies_in: list[str] = []
    """The ids of other runs that still contain the erased run's text, as conversation history or recalled memory."""
    purged: bool
    """False if a long read or a full disk kept the old text in SQLite's files. Erasing again finishes the job."""


def erase_run(gateway: Gateway, caller: User, run_id: str, reason: str, *, dry_run: bool = False) -> ErasureReport:
    """Erase a run, its children, and the later runs of its conversation that contain a copy of its text.

    Raises `Conflict` if the run itself is under a legal hold or still active. Erasing it again erases the copies that
    could not be erased before.
    """
    sweep, tree = _authorised(gateway, caller, reason, dry_run), list[str]()
    with suppress(Gone), gateway.database.read() as connection:
        require_run(gateway, connection, caller, run_id)
        tree = list(tree_ids(connection, run_id))
        for each in tree:  # so that it is not left half erased
            erasure.require_erasable(connection, replay(read_entries(connection, each)))
    with gateway.database.read() as connection:
        recalling = memory_queries.runs_that_recalled(connection, caller.tenant, tree)
    for each in reversed(tree):
        sweep.erase(caller.tenant, each)
    later = [each for each, shown in erasure.continuations(gateway.database, caller.tenant, run_id) if run_id in shown]
    with gateway.database.read() as connection:
        copies = [each for top in later for each in reversed(tree_ids(connection, top))]
    kept = [each for each in copies if not sweep.erase_if_possible(caller.tenant, each)]
    return sweep.finish(copies_in=sorted({*kept, *recalling.difference(tree, copies)}))


def erase_older(gateway: Gateway, caller: User, age: str, reason: str, *, dry_run: bool = False) -> ErasureReport:
    """Erase the tenant's finished runs whose last event is older than `age`, such as 90d, and searches that old."""
    sweep = _authorised(gateway, caller, reason, dry_run)
    if not age.strip()[-1:].isalpha():  # elsewhere a bare number is seconds, which here would erase everything
        raise InvalidRequest(f"The age {age[:80]!r} has no unit. Write it like 90d.", code="invalid_duration")
    try:
        cutoff = _ago(gateway.journal, parse_duration(age))
    except ValueError as error:
        raise InvalidRequest(str(error), code="invalid_duration") from None
    while sweep.advance(caller.tenant, cutoff):
        pass
    for tenant, note_id in _searches_made_by(gateway.database, cutoff, caller.tenant):
        sweep.erase_search(tenant, note_id)
    return sweep.finish()


def is_suspended(database: Database) -> bool:
    """Tell whether automatic erasure of old runs must wait, because a kill switch applies to all runs.

    A restore sets such a switch, and may have lost a legal hold.
    """
    with database.read() as connection:
        return any(switch.scope == "all" for switch in active_switches(connection))


async def erase_expired(gateway: Gateway, retention: float) -> int:
    """Erase the runs and searches of every tenant that are older than `retention` seconds. Return how many."""
    sweep, cutoff = _Sweep(gateway, "retention", KERNEL), _ago(gateway.journal, retention)
    try:
        while await asyncio.to_thread(
            lambda: not is_suspended(gateway.database) and sweep.advance(ALL_TENANTS, cutoff)
        ):
            pass
        for tenant, note_id in await asyncio.to_thread(_searches_made_by, gateway.database, cutoff):
            if await asyncio.to_thread(is_suspended, gateway.database):
                break
            await asyncio.to_thread(sweep.erase_search, tenant, note_id)
    except Unavailable as error:
        log.error("retention postponed", error=str(error))
    if sweep.erased or sweep.searches or sweep.unreadable:
        counts = {name: getattr(sweep, name) for name in ("erased", "searches", "held", "unreadable")}
        log.info("retention applied", **counts)
    return sweep.erased + sweep.searches


@dataclass
class _Sweep:
    gateway: Gateway
    reason: str
    actor: str
    dry_run: bool = False
    erased: int = 0
    searches: int = 0
    held: int = 0
    unsettled: int = 0
    unreadable: int = 0
    runs: list[str] = field(default_factory=list)
    after: str = ""

    def advance(self, tenants: Tenants, cutoff: datetime) -> bool:
        """Erase the next batch of the runs that had ended by `cutoff`. Return False if there was none."""
        due = RunQuery(tenants, statuses=ENDED, updated_by=stamp(cutoff), after_id=self.after)
        with self.gateway.database.read() as connection:
            batch = erasure.holds_on(connection, due, BATCH)
        for run_id, tenant, hold in batch:
            self.after = run_id
            if hold:  # this only saves a transaction: the check that counts is inside it
                self.held += 1
            else:
                self.erase_if_possible(tenant, run_id)
        return bool(batch)

    def erase(self, tenant: str, run_id: str) -> None:
        journal, database = self.gateway.journal, self.gateway.database
        try:
            if self.dry_run:
                with database.read() as connection:
                    if not find_run(connection, run_id):
                        return
                    erasure.require_erasable(connection, replay(read_entries(connection, run_id)))
            else:
                database.write(
                    lambda transaction: erasure.erase(journal, transaction, tenant, run_id, self.reason, self.actor)
                )
        except NotFound:  # someone else has just erased it
            return
        self.erased += 1
        if len(self.runs) < MAX_LISTED:
            self.runs.append(run_id)

    def erase_search(self, tenant: str, note_id: str) -> None:
        """Erase the text of a recorded search, unless it is under a legal hold, damaged or already erased."""
        journal, database = self.gateway.journal, self.gateway.database
        with suppress(erasure.UnderLegalHold, NotFound, ValueError):
            with database.read() as connection:  # outside a dry run, this only saves a transaction
                notes.require_erasable_note(connection, tenant, note_id)
            if not self.dry_run:
                database.write(
                    lambda transaction: notes.erase_note(journal, transaction, tenant, note_id, self.reason, self.actor)
                )
            self.searches += 1

    def finish(self, copies_in: Sequence[str] = ()) -> ErasureReport:
        return ErasureReport(
            dry_run=self.dry_run,
            erased=self.erased,
            runs=self.runs,
            searches=self.searches,
            held=self.held,
            unsettled=self.unsettled,
            unreadable=self.unreadable,
            copies_in=copies_in[:MAX_LISTED],
            purged=self.dry_run or erasure.purge(self.gateway.database),
        )

    def erase_if_possible(self, tenant: str, run_id: str) -> bool:
        """Erase a run and return True, or else count it as on legal hold, unfinished or damaged, and return False."""
        try:
            self.erase(tenant, run_id)
        except erasure.UnderLegalHold:
            self.held += 1
        except Conflict:
            self.unsettled += 1
        except Unavailable:
            raise
        except (PawlError, ValueError, LookupError):  # one damaged stream must not stop retention for the rest
            self.unreadable += 1
        else:
            return True
        return False


def _authorised(gateway: Gateway, caller: User, reason: str, dry_run: bool) -> _Sweep:
    gateway.access.require(caller, "manage the audit log")
    reason = gateway.scanner.redact(inputs.text("reason", reason, required=not dry_run))
    return _Sweep(gateway, reason, caller.actor, dry_run)


def _ago(journal: Journal, seconds: float) -> datetime:
    return journal.clock() - timedelta(seconds=seconds)


def _searches_made_by(database: Database, cutoff: datetime, tenant: str | None = None) -> list[tuple[str, str]]:
    """List the tenant and id of the stored text of each audit log search up to `cutoff`. By default, in all tenants."""
    with database.read() as connection:
        tenants = [tenant] if tenant else known_tenants(connection)
        return [(each, note_id) for each in tenants for note_id in notes.notes_of_searches(connection, each, cutoff)]
