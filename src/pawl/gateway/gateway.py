"""The crossing between people, the kernel and the journal."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from typing import TypeVar

from structlog.contextvars import bind_contextvars, reset_contextvars

from pawl.audit.journal import Journal
from pawl.domain.events import Event, RunCreated
from pawl.domain.tokens import map_texts
from pawl.domain.traces import trace_id
from pawl.domain.users import User
from pawl.gateway.breakers import Breakers
from pawl.gateway.drafts import Drafts
from pawl.gateway.keys.vault_keys import Keys
from pawl.gateway.ledger import Guards, Ledger
from pawl.gateway.masking import Masker
from pawl.gateway.notices.queueing import calls_needing_operator, queue_notices
from pawl.gateway.people.identity import Identities
from pawl.gateway.trees import UNRELATED, Stance, consequences
from pawl.gateway.vault import Vault
from pawl.storage import tables
from pawl.storage.database import Transaction
from pawl.workspace.model import Snapshot

T = TypeVar("T")

_ADMISSION = "admission"


class Gateway:
    """Locks are taken in one order: admission, trees of runs by id, a conversation, totals, quotas, a tenant's
    memory, its stream.

    Where one transaction makes several moves it may come back to an earlier lock. PostgreSQL then breaks the rare
    deadlock, and the driver commits again.
    """

    def __init__(self, journal: Journal, identities: Identities, guards: Guards, *, announcing: bool = False) -> None:
        self.journal = journal
        self.identities = identities
        self.access, self.quotas = guards.access, guards.quotas
        self.scanner, self.key_file = guards.scanner, guards.key_file
        self.drafts = Drafts()
        self.breakers = Breakers(lambda: journal.clock())
        self.on_saved: Callable[[Ledger], None] | None = None
        """Called within each transaction on a run, except those that a driver makes once it has begun."""
        self._guards = replace(guards, scanner=guards.scanner.without_model())
        """For use in transactions, where the name model would hold up every other write."""
        self._announcing = announcing

    def authenticate(self, secret: str) -> User:
        return self.identities.authenticate(secret)

    def record(self, run_id: str, work: Callable[[Ledger], T], known: Ledger | None = None) -> Future[T]:
        """Do `work` on a run and commit what it appends. `known` is used up, even if this fails."""
        return self.journal.database.submit(lambda transaction: self.within(transaction, run_id, work, known))

    def within(
        self, transaction: Transaction, run_id: str, work: Callable[[Ledger], T], known: Ledger | None = None
    ) -> T:
        """The same, as part of a larger transaction."""
        self.join_admissions(transaction)
        seq = known and known.run.seq
        log = self.journal.open_run(transaction, run_id, known.log if known else None)
        undisturbed = known and log.run is known.run and log.run.seq == seq
        ledger = Ledger(transaction, log, self._guards, known.masker if known and undisturbed else None)
        return self._through(ledger, work, is_driven=known is not None)

    def create(self, transaction: Transaction, run_id: str, event: RunCreated, work: Callable[[Ledger], T]) -> T:
        self.join_admissions(transaction)
        masker = Masker(self._guards.scanner, Vault(transaction.connection, self.key_file, run_id), event)
        masked = masker.mask_event(transaction, event, by_person=event.parent is None)
        if event.parent is None:
            self.quotas.admit_run(transaction, event.user, event.agent)
        log = self.journal.create_run(transaction, run_id, masked)
        return self._through(Ledger(transaction, log, self._guards), work)

    def administer(self, transaction: Transaction, user: User, event: Event) -> None:
        """Record an administrative act, in the user's tenant. What they typed with it is redacted."""
        typed = {name: value for name, value in event if name in ("reason", "query")}
        event = event.model_copy(update=map_texts(typed, self.scanner.redact))
        self.journal.append_admin(transaction, user.tenant, event, user.actor)

    def vault_keys(self) -> Keys:
        with self.journal.database.read() as connection:
            return self.key_file.load(connection)

    @staticmethod
    def join_admissions(transaction: Transaction) -> None:
        transaction.lock(_ADMISSION, shared=True)

    @staticmethod
    def exclude_admissions(transaction: Transaction) -> None:
        """Wait for the admissions under way and hold back new ones, which will see what this commits."""
        transaction.lock(_ADMISSION)

    @staticmethod
    def keep(transaction: Transaction, snapshots: Iterable[Snapshot]) -> None:
        for snapshot in sorted(snapshots, key=lambda snapshot: snapshot.version):
            row = {"version": snapshot.version, "kind": snapshot.kind, "body": snapshot.body}
            transaction.upsert(tables.definitions, row, replace=False)

    def _through(self, ledger: Ledger, work: Callable[[Ledger], T], *, is_driven: bool = False) -> T:
        transaction, run = ledger.transaction, ledger.run
        doubted = calls_needing_operator(run) if self._announcing else set()
        before = Stance.of(run) if run.created.parent or run.children else UNRELATED
        bound = bind_contextvars(run=run.id, trace=trace_id(run.id, run.created.traceparent))
        try:
            result = work(ledger)
        finally:
            reset_contextvars(**bound)
        self.journal.save_run(transaction, ledger.log)
        if self.on_saved and not is_driven:
            self.on_saved(ledger)
        if self._announcing:
            queue_notices(ledger, doubted)
        for child, event in ledger.spawned:
            self.create(transaction, child, event, lambda _: None)
        for run_id, consequence in consequences(ledger, before):
            self.within(transaction, run_id, consequence)
        return result
