"""Destroying the copies of a person's data, each in its own transaction so that no run or kill waits long."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from pawl.audit import erasure, notes
from pawl.domain.errors import Conflict, NotFound
from pawl.domain.events import ValuesErased
from pawl.domain.placeholders import plain_placeholder
from pawl.domain.users import User
from pawl.features.erasure.receipts import DataCopy
from pawl.features.memory.queries import MemoryWriter, matching
from pawl.features.memory.values import ItemValues
from pawl.features.notifications import queries as notices
from pawl.gateway.masking import vault
from pawl.runtime import artifacts
from pawl.runtime.result_cache import forget_results
from pawl.runtime.system import System
from pawl.runtime.transaction import RunTransaction
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.storage.locks import join_admissions


@dataclass(frozen=True)
class Eraser:
    """Destroys the copies of a person's data on behalf of one admin, recording one reason."""

    system: System
    caller: User
    reason: str

    def destroy(self, copy: DataCopy) -> bool:
        """Destroy one copy of the data in its own transaction. Return False if, say, a new legal hold prevents it."""
        try:
            self.system.database.write(partial(self.destroy_within, copy=copy))
        except NotFound:  # it went with its run, or someone else has just erased it
            return True
        except Conflict:
            return False
        return True

    def destroy_in_run(
        self, transaction: Transaction, run_id: str, placeholders: Collection[str] = (), file_ids: Collection[str] = ()
    ) -> None:
        """Destroy the values behind these placeholders and these files in a run, but keep its events.

        Every file of the run that was never masked, such as a picture, is destroyed too.
        """
        connection, plain = transaction.connection, set(map(plain_placeholder, placeholders))

        def destroy(tx: RunTransaction) -> None:
            erasure.require_unheld(connection, run_id)
            # A run that is under way may have met another spelling since the search.
            placeholders = tuple(sorted(each for each in tx.values if plain_placeholder(each) in plain))
            stored = artifacts.stored_digests(connection, run_id)
            files = {
                name: file
                for name, file in tx.run.artifacts.items()
                if file.digest in stored and (file.unmasked or name in file_ids)
            }
            if placeholders:
                vault.destroy(transaction, run_id, placeholders)
            if placeholders or files:
                artifacts.destroy(transaction, run_id, files.values())
                forget_results(connection, run_id)
                event = ValuesErased(tokens=placeholders, artifacts=tuple(files), by=self.caller.id, reason=self.reason)
                tx.append(event, self.caller.actor)

        join_admissions(transaction)
        transaction.lock(locks.HOLDS, self.caller.tenant, shared=True)
        self.system.recorder.within(transaction, run_id, destroy)

    def destroy_within(self, transaction: Transaction, copy: DataCopy) -> None:
        """Destroy one copy of the data within a larger transaction. Raise `Conflict` if something prevents it."""
        journal, tenant, actor = self.system.journal, self.caller.tenant, self.caller.actor
        match copy.place:
            case "run":
                erasure.erase(journal, transaction, tenant, copy.id, self.reason, actor)
            case "run_values":
                self.destroy_in_run(transaction, copy.id, copy.placeholders)
            case "artifact":
                run_id, artifact_id = copy.id.split("/")
                self.destroy_in_run(transaction, run_id, file_ids=[artifact_id])
            case "memory" | "memory_values":
                self._destroy_in_memory(transaction, copy)
            case "note":
                self._destroy_note(transaction, copy.id)
            case "notice":
                transaction.lock(locks.OUTBOX)
                notices.remove(transaction, copy.id)
            case _:
                raise AssertionError(f"{copy.place} always has an obstacle")

    def _destroy_note(self, transaction: Transaction, stream: str) -> None:
        """Destroy an admin event's free text, such as a reason, or the reason recorded for an earlier erasure."""
        arguments = self.system.journal, transaction, self.caller.tenant, stream, self.reason, self.caller.actor
        try:
            notes.erase_note(*arguments)
        except NotFound:
            notes.require_erasable_note(transaction.connection, self.caller.tenant, stream)
            erasure.destroy_payloads(*arguments)

    def _destroy_in_memory(self, transaction: Transaction, copy: DataCopy) -> None:
        join_admissions(transaction)  # so that no rotation passes over what is sealed here
        changes = MemoryWriter(transaction, self.caller.tenant)
        found = changes.find(matching(id=copy.id))
        if changes.held(found):
            raise erasure.UnderLegalHold(f"A legal hold covers {copy.id}.")
        if copy.place == "memory":
            changes.drop(found)
            return
        keys = self.system.gateway.key_file.load(changes.connection)
        for item in found:
            ItemValues.of(keys, item).without(copy.placeholders).save(changes, keys, item)
