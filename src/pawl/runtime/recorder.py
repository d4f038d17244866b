"""Opening a transaction on a run, and saving what was appended in it."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeAlias, TypeVar

from structlog.contextvars import bind_contextvars, reset_contextvars

from pawl.domain.events import RunCreated
from pawl.domain.traces import trace_id
from pawl.gateway.gateway import Gateway
from pawl.gateway.masking.masker import Masker
from pawl.gateway.masking.vault import Vault
from pawl.runtime.circuit_breaker import CircuitBreakers
from pawl.runtime.drafts import Drafts
from pawl.runtime.run_trees import UNRELATED, TreeStatus, consequences
from pawl.runtime.transaction import RunTransaction, TransactionServices
from pawl.storage.database import Transaction
from pawl.storage.locks import join_admissions

T = TypeVar("T")

RunObserver: TypeAlias = Callable[[RunTransaction], Callable[[], None]]
"""Called before each change to a run. What it returns is called once the change is saved, in the same transaction."""


class Recorder:
    """Creates runs and appends to them. Each change to a run is work that it does on a `RunTransaction`."""

    def __init__(self, gateway: Gateway, observers: Sequence[RunObserver] = ()) -> None:
        self.gateway = gateway
        self.drafts = Drafts()
        self.breakers = CircuitBreakers(lambda: gateway.journal.clock())
        self.on_saved: Callable[[RunTransaction], None] | None = None
        """Called within each transaction on a run, except those that a driver makes once it has begun."""
        self._guards = TransactionServices(
            gateway.access, gateway.quotas, gateway.scanner.without_model(), gateway.key_file, gateway.directory
        )
        """For use in transactions, where the name model would hold up every other write."""
        self._observers = observers

    def record(
        self, run_id: str, work: Callable[[RunTransaction], T], known: RunTransaction | None = None
    ) -> Future[T]:
        """Do `work` on a run and commit what it appends. `known` is used up, even if this fails."""
        return self.gateway.database.submit(lambda transaction: self.within(transaction, run_id, work, known))

    def within(
        self,
        transaction: Transaction,
        run_id: str,
        work: Callable[[RunTransaction], T],
        known: RunTransaction | None = None,
    ) -> T:
        """The same, as part of a larger transaction."""
        join_admissions(transaction)
        seq = known and known.run.seq
        log = self.gateway.journal.open_run(transaction, run_id, known.log if known else None)
        undisturbed = known and log.run is known.run and log.run.seq == seq
        tx = RunTransaction(transaction, log, self._guards, known.masker if known and undisturbed else None)
        return self._through(tx, work, is_driven=known is not None)

    def create(
        self, transaction: Transaction, run_id: str, event: RunCreated, work: Callable[[RunTransaction], T]
    ) -> T:
        join_admissions(transaction)
        masker = Masker(self._guards.scanner, Vault(transaction.connection, self.gateway.key_file, run_id), event)
        masked = masker.mask_event(transaction, event, by_person=event.parent is None)
        if event.parent is None:
            self.gateway.quotas.admit_run(transaction, event.user, event.agent)
        log = self.gateway.journal.create_run(transaction, run_id, masked)
        return self._through(RunTransaction(transaction, log, self._guards), work)

    def _through(self, tx: RunTransaction, work: Callable[[RunTransaction], T], *, is_driven: bool = False) -> T:
        transaction, run = tx.transaction, tx.run
        after_save = [observe(tx) for observe in self._observers] if self._observers else ()
        before = TreeStatus.of(run) if run.created.parent or run.children else UNRELATED
        bound = bind_contextvars(run=run.id, trace=trace_id(run.id, run.created.traceparent))
        try:
            result = work(tx)
        finally:
            reset_contextvars(**bound)
        self.gateway.journal.save_run(transaction, tx.log)
        if self.on_saved and not is_driven:
            self.on_saved(tx)
        for notify in after_save:
            notify()
        for child, event in tx.spawned:
            self.create(transaction, child, event, lambda _: None)
        for run_id, consequence in consequences(tx, before):
            self.within(transaction, run_id, consequence)
        return result
