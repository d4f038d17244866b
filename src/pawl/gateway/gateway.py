"""The crossing between people, the kernel and the journal."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

from pawl.audit.journal import Journal, RunLog
from pawl.domain.events import Event, RunCreated
from pawl.domain.users import User
from pawl.gateway.access import Access
from pawl.gateway.identity import Identities
from pawl.gateway.ledger import Ledger
from pawl.gateway.notices import calls_needing_operator, queue_notices
from pawl.gateway.quotas import Quotas
from pawl.storage import tables
from pawl.storage.database import Transaction
from pawl.workspace.model import Snapshot

T = TypeVar("T")

_ADMISSION = "admission"


class Gateway:
    """Locks are taken in one order: admission, then runs by id, then a tenant's administrative stream."""

    def __init__(
        self, journal: Journal, access: Access, identities: Identities, quotas: Quotas, *, announcing: bool = False
    ) -> None:
        self.journal = journal
        self.access = access
        self.identities = identities
        self.quotas = quotas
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
        log = self.journal.open_run(transaction, run_id, known.log if known else None)
        return self._through(transaction, log, work)

    def create(self, transaction: Transaction, run_id: str, event: RunCreated, work: Callable[[Ledger], T]) -> T:
        self.join_admissions(transaction)
        self.quotas.admit_run(transaction, event.user, event.agent)
        return self._through(transaction, self.journal.create_run(transaction, run_id, event), work)

    def administer(self, transaction: Transaction, user: User, event: Event) -> None:
        """Record an administrative act, in the user's tenant."""
        self.journal.append_admin(transaction, user.tenant, event, user.actor)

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

    def _through(self, transaction: Transaction, log: RunLog, work: Callable[[Ledger], T]) -> T:
        ledger, doubted = Ledger(transaction, log, self.access, self.quotas), calls_needing_operator(log.run)
        result = work(ledger)
        self.journal.save_run(transaction, log)
        if self._announcing:
            queue_notices(ledger, doubted)
        return result
