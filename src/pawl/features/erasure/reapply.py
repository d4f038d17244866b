"""Repeating in a backup the erasures and legal holds that came after it, so that a restore does not undo them.

They are found by comparing ids with the database that is about to be replaced. They are made in the backup's temporary
copy, so erased text never enters that database, and a restore that is cut short changes nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from pawl.audit import erasure
from pawl.audit.admin_events import AdminEvent
from pawl.audit.erasure import all_holds
from pawl.audit.event_store import EventQuery, diverged_after
from pawl.audit.events import HoldPlaced, HoldReleased, Restored
from pawl.audit.filters import ALL_TENANTS
from pawl.audit.journal import read_entries
from pawl.audit.run_store import RunQuery, find_run
from pawl.domain.errors import PawlError
from pawl.domain.events import RunEnded, RunErased, ValuesErased
from pawl.domain.run import UNFINISHED
from pawl.domain.users import KERNEL, User
from pawl.domain.values import Frozen
from pawl.features.erasure.deletion import Eraser
from pawl.features.erasure.events import Place, VaultErased
from pawl.features.erasure.receipts import DataCopy
from pawl.features.knowledge.document_keys import change_documents
from pawl.features.knowledge.events import DocumentRemoved
from pawl.features.knowledge.queries import all_documents
from pawl.features.memory import queries as memory_queries
from pawl.features.memory.events import MemoryDeleted
from pawl.features.memory.values import ItemValues
from pawl.runtime.system import System
from pawl.runtime.transaction import RunTransaction
from pawl.storage.database import Transaction

_REASON = "Repeated by a restore, because it was done after the backup was made."
_END_OF_TIME = "~"


class RepeatedErasures(Frozen):
    """The erasures and legal holds made after a backup that a restore has applied to the restored data."""

    erased: dict[Place, int]
    failed: list[str]
    """The ids of erased items that the restore brought back, as they are damaged, on legal hold or undecryptable."""
    all_known: bool
    """Whether every erasure and legal hold made since the backup could be read from the overwritten database.

    It is also False if the operator chose to undo the erasures.
    """
    holds_placed: int
    holds_released: int
    outdated_documents: list[str]
    """The ids of documents that the restore set back to a text which had since been replaced."""


def repeat_erasures(system: System, replaced: sa.Connection, backup: Transaction, *, undo: bool) -> RepeatedErasures:
    """Apply the replaced database's legal holds and, without `undo`, its erasures to the backup being restored."""
    job = _Repetition(system, replaced, backup)
    released = job.release_holds()  # first, and new holds last: neither stood in the way of the original erasures
    if not undo:
        job.delete_memories()
        job.remove_documents()
        job.erase_streams()
        job.erase_values()
    placed = job.place_holds()
    if not undo:
        job.retire_memories()
    return RepeatedErasures(
        erased=job.erased,
        failed=sorted(job.failed),
        all_known=not undo and job.shared_until == _END_OF_TIME and not _has_lost_erasures(replaced, backup.connection),
        holds_placed=placed,
        holds_released=released,
        outdated_documents=job.outdated_documents(),
    )


class _Repetition:
    def __init__(self, system: System, replaced: sa.Connection, backup: Transaction) -> None:
        self._system, self._replaced = system, replaced
        self._transaction, self._backup = backup, backup.connection
        diverged = diverged_after(backup.connection, replaced)
        self.shared_until = _END_OF_TIME if diverged is None else diverged
        """The time up to which the backup and the live database have the same history.

        If a later item of the backup is missing from the live database, it was never there, rather than deleted.
        """
        self.erased: Counter[Place] = Counter()
        self.failed: set[str] = set()

    def release_holds(self) -> int:
        active = {hold.id for hold in all_holds(self._backup) if hold.released_at is None}
        released = [hold for hold in all_holds(self._replaced) if hold.released_at and hold.id in active]
        for hold in released:
            self._record(hold.tenant, HoldReleased(hold=hold.id, by=hold.released_by, reason=_REASON))
        return len(released)

    def place_holds(self) -> int:
        known = {hold.id for hold in all_holds(self._backup)}
        placed = [hold for hold in all_holds(self._replaced) if hold.released_at is None and hold.id not in known]
        for hold in placed:
            event = HoldPlaced(
                hold=hold.id, scope=hold.scope, target=hold.target, reason=hold.reason, by=hold.placed_by
            )
            self._record(hold.tenant, event)
        return len(placed)

    def delete_memories(self) -> None:
        """Delete from the backup the memory items, and their masked values, that the live database no longer has.

        Even ordinary deletions are repeated, since a later erasure of a person could not have found a deleted item.
        """
        kept = memory_queries.encrypted_values(self._replaced)
        for item in memory_queries.find(self._backup):
            if item.id not in kept and item.created_at <= self.shared_until:
                with self._attempt(item.id):
                    self._eraser(item.tenant).destroy_within(self._transaction, DataCopy("memory", item.id, set()))
                    self._record(item.tenant, MemoryDeleted(user=item.user_id, items=(item.id,), by=KERNEL))
                    self.erased["memory"] += 1
            elif kept.get(item.id, item.sealed) != item.sealed:
                with self._attempt(item.id):
                    self._erase_remembered_values(item)

    def _erase_remembered_values(self, item: memory_queries.MemoryItem) -> None:
        keys = self._system.gateway.key_file.load(self._backup)
        [later] = memory_queries.find(self._replaced, memory_queries.matching(id=item.id))
        left = ItemValues.of(keys, later).values
        if later.sealed and not left:
            raise PawlError(f"No key opens {item.id}.", code="key_file_unusable")
        if gone := ItemValues.of(keys, item).values.keys() - left.keys():
            copy = DataCopy("memory_values", item.id, set(), placeholders=gone)
            self._eraser(item.tenant).destroy_within(self._transaction, copy)
            self._record(
                item.tenant, VaultErased(values=len(gone), runs=0, memories=1, held=0, reason=_REASON, by=KERNEL)
            )
            self.erased["memory_values"] += 1

    def retire_memories(self) -> None:
        """Hide from agents the backup's memory items that were deleted later, but are kept under a legal hold."""
        retired = {item.id for item in memory_queries.find(self._replaced, memory_queries.RETIRED)}
        for item in memory_queries.find(self._backup, ~memory_queries.RETIRED) if retired else ():
            if item.id in retired:
                held = memory_queries.MemoryWriter(self._transaction, item.tenant).drop([item])
                self._record(item.tenant, MemoryDeleted(user=item.user_id, items=(item.id,), held=len(held), by=KERNEL))
                self.erased["memory"] += 1

    def remove_documents(self) -> None:
        gateway, kept = self._system.gateway, {row.id for row in all_documents(self._replaced)}
        for document_id, tenant, _, added_at in all_documents(self._backup):
            if document_id not in kept and added_at <= self.shared_until:
                with self._attempt(document_id):
                    changes = change_documents(self._transaction, gateway.key_file, tenant)
                    [document] = changes.find(id=document_id)
                    changes.remove(document)
                    # Without its name, which may have been erased too.
                    self._record(tenant, DocumentRemoved(document=document_id, name="", by=KERNEL))
                    self.erased["document"] += 1

    def outdated_documents(self) -> list[str]:
        later = {row.id: row.digest for row in all_documents(self._replaced)}
        restored = (row for row in all_documents(self._backup) if row.added_at <= self.shared_until)
        return sorted(row.id for row in restored if later.get(row.id, row.digest) != row.digest)

    def erase_streams(self) -> None:
        """Erase from the backup the runs and admin events' free text that were erased after it was made.

        If the backup has one as already erased, what was erased later is the reason given for that first erasure.
        """
        due = _count_erasures(self._replaced) - _count_erasures(self._backup)
        streams = [(tenant, stream) for tenant, stream in sorted(due) if read_entries(self._backup, stream, limit=1)]
        unfinished = set(RunQuery(ALL_TENANTS, statuses=UNFINISHED).ids(self._backup))
        for _, run_id in streams:  # before any is erased, so that parents and children learn of each other's end
            if run_id in unfinished:
                with self._attempt(run_id):
                    erasure.require_unheld(self._backup, run_id)
                    self._system.recorder.within(self._transaction, run_id, _kill)
        for tenant, stream in streams:
            with self._attempt(stream):
                if find_run(self._backup, stream):
                    erasure.require_unheld(self._backup, stream)
                    erasure.destroy_run(self._system.journal, self._transaction, tenant, stream, _REASON, KERNEL)
                    self.erased["run"] += 1
                else:
                    self._eraser(tenant).destroy_within(self._transaction, DataCopy("note", stream, set()))
                    self.erased["note"] += 1
                self.failed.discard(stream)

    def erase_values(self) -> None:
        """Destroy in the backup's runs the masked values and files that were erased after it was made."""
        payloads = defaultdict(list)
        for entry in EventQuery(ALL_TENANTS, [ValuesErased.type], erased=False).entries(self._replaced):
            payloads[entry.tenant, entry.stream].append(entry.payload or "")
        for (tenant, run_id), recorded in payloads.items():
            if (before := find_run(self._backup, run_id)) is None:
                continue
            with self._attempt(run_id):
                for event in map(ValuesErased.model_validate_json, recorded):
                    self._eraser(tenant).destroy_in_run(self._transaction, run_id, event.tokens, event.artifacts)
                if find_run(self._backup, run_id) != before:
                    self.erased["run_values"] += 1

    @contextmanager
    def _attempt(self, subject: str) -> Iterator[None]:
        """Run one erasure in a savepoint.

        If it fails, roll it back and add `subject` to `failed`, so the restore goes on.
        """
        try:
            with self._backup.begin_nested():
                yield
        except (PawlError, ValueError, LookupError):
            self.failed.add(subject)

    def _eraser(self, tenant: str) -> Eraser:
        return Eraser(self._system, User(id=KERNEL, actor=KERNEL, tenant=tenant, roles=()), _REASON)

    def _record(self, tenant: str, event: AdminEvent) -> None:
        self._system.journal.append_admin(self._transaction, tenant, event, KERNEL)


def _kill(tx: RunTransaction) -> None:
    if not tx.run.ending:
        tx.append(RunEnded(status="killed", reason="killed", by="restore"))


def _count_erasures(connection: sa.Connection) -> Counter[tuple[str, str]]:
    """Count the erasure events of each run or other event stream, keyed by tenant and stream id."""
    erasures = EventQuery(ALL_TENANTS, [RunErased.type]).iterate(connection)
    return Counter((entry.tenant, entry.stream) for entry in erasures)


def _has_lost_erasures(replaced: sa.Connection, backup: sa.Connection) -> bool:
    """Tell whether, since the backup, the replaced database went through a restore that lost some erasures."""
    restores = EventQuery(ALL_TENANTS, [Restored.type], erased=False)
    known = {entry.hash for entry in restores.entries(backup)}
    since = (entry for entry in restores.entries(replaced) if entry.hash not in known)
    return any('"erasures_kept":true' not in (entry.payload or "") for entry in since)
