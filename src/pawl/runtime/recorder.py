"""Changing a run in a transaction, and passing the change on to its parent and children in the same one."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

from structlog.contextvars import bind_contextvars, reset_contextvars

from pawl.domain.errors import PawlError
from pawl.domain.events import CallFinished, RunCreated, RunEnded, Status
from pawl.domain.outages import Outage
from pawl.domain.run import ENDED, Call, Run
from pawl.domain.run_ids import PARTLY_FAILED, parent_of, trace_id
from pawl.domain.strategy_events import ChildChanged, ParentPaused, ParentResumed
from pawl.domain.tools import Labels, Outcome
from pawl.domain.values import Json
from pawl.gateway.gateway import Gateway
from pawl.gateway.masking.masker import Masker
from pawl.gateway.masking.vault import Vault
from pawl.runtime.artifacts import sanitize_artifacts
from pawl.runtime.circuit_breaker import CircuitBreakers
from pawl.runtime.drafts import Drafts
from pawl.runtime.transaction import RunTransaction, TransactionServices
from pawl.storage.database import Transaction
from pawl.storage.locks import join_admissions
from pawl.workspace.agents import POST, SEND_MESSAGE

T = TypeVar("T")

RunObserver: TypeAlias = Callable[[RunTransaction], Callable[[], None]]
"""A callback that is called before each change to a run. It returns another, to call once the change is saved."""


class Recorder:
    """Creates runs and appends events to them. Each change is a function that is given a `RunTransaction`."""

    def __init__(self, gateway: Gateway, observers: Sequence[RunObserver] = ()) -> None:
        self.gateway = gateway
        self.drafts = Drafts()
        self.breakers = CircuitBreakers(lambda: gateway.journal.clock())
        self.on_saved: Callable[[RunTransaction], None] | None = None
        """A callback after a change to a run is saved, which a cluster uses to queue a job for the run.

        For the task that advances the run, it is called only after that task's first change.
        """
        self._services = TransactionServices(
            gateway.access, gateway.quotas, gateway.scanner.without_model(), gateway.key_file, gateway.directory
        )
        """The services that run transactions share, without the name-detecting model, which would delay writes."""
        self._observers = observers

    def record(
        self, run_id: str, work: Callable[[RunTransaction], T], known: RunTransaction | None = None
    ) -> Future[T]:
        """Call `work` on a run in a new transaction, and commit the events that it appends.

        `known` is the previous transaction on this run, and saves replaying its events. Pass each one only once, even
        if the commit fails.
        """
        return self.gateway.database.submit(lambda transaction: self.within(transaction, run_id, work, known))

    def within(
        self,
        transaction: Transaction,
        run_id: str,
        work: Callable[[RunTransaction], T],
        known: RunTransaction | None = None,
    ) -> T:
        """Call `work` on a run and save the events that it appends, inside a transaction that is already open."""
        join_admissions(transaction)
        seq = known.run.seq if known else None
        log = self.gateway.journal.open_run(transaction, run_id, known.log if known else None)
        undisturbed = known and log.run is known.run and log.run.seq == seq
        tx = RunTransaction(transaction, log, self._services, known.masker if known and undisturbed else None)
        return self._run_and_save(tx, work, is_driven=known is not None)

    def create(
        self, transaction: Transaction, run_id: str, event: RunCreated, work: Callable[[RunTransaction], T]
    ) -> T:
        join_admissions(transaction)
        masker = Masker(self._services.scanner, Vault(transaction.connection, self.gateway.key_file, run_id), event)
        masked = masker.mask_event(transaction, event, by_person=event.parent is None)
        if event.parent is None:
            self.gateway.quotas.admit_run(transaction, event.user, event.agent)
        log = self.gateway.journal.create_run(transaction, run_id, masked)
        return self._run_and_save(RunTransaction(transaction, log, self._services), work)

    def _run_and_save(self, tx: RunTransaction, work: Callable[[RunTransaction], T], *, is_driven: bool = False) -> T:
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


Consequence: TypeAlias = tuple[str, Callable[[RunTransaction], None]]
"""A follow-up to a change in one run: the id of its parent or child, and a function that updates that run."""


_MAX_EFFECTS_LISTED = 12


class TreeStatus(NamedTuple):
    """The part of a run's state that its parent and its children react to."""

    status: Status
    approvals: tuple[str, ...]
    question_call: str | None
    outage: Outage | None
    ended: bool
    halted: bool

    @classmethod
    def of(cls, run: Run) -> "TreeStatus":
        """Return the part of a run's state that its parent and children react to.

        An ended run is reported as unfinished while it has a call open, or its parent might repeat that call's effect.
        """
        status: Status = run.status
        if status == "queued" or (status == "paused" and run.is_busy):
            status = "running"
        if run.ending and run.open_calls:
            waits = (call.waits_for if call.stage != "in_doubt" else "in_doubt" for call in run.open_calls.values())
            status = "in_doubt" if "in_doubt" in waits else "running"
        question_call = None if run.ending else run.question_call
        outage = run.outage and run.outage.model_copy(update={"error": ""})  # the parent may be of a lower class
        return cls(status, run.pending_approvals, question_call, outage, bool(run.ending), run.halted)


UNRELATED = TreeStatus("running", (), None, None, ended=False, halted=False)
"""The dummy `TreeStatus` of a run that has no parent and no children to react to its state."""


def consequences(tx: RunTransaction, before: TreeStatus) -> Iterator[Consequence]:
    """Yield the updates that a change to a run requires in its parent and children, such as killing the children.

    The parent comes first, because the children's reactions may send it a newer update.
    """
    run = tx.run
    if not (run.created.parent or run.children):
        return
    now = TreeStatus.of(run)
    if (parent := parent_of(run.id)) and now[:4] != before[:4] and before.status not in ENDED:
        yield parent, partial(_report, tx, now)
    if (now.ended, now.halted) != (before.ended, before.halted) or (now.halted and tx.spawned):
        for call in run.calls_at("delegated"):
            yield call.child or "", partial(_follow, run)


def _follow(parent: Run, tx: RunTransaction) -> None:
    child = tx.run
    if child.ending:
        return
    if ending := parent.ending:
        why = ending.detail if ending.by else ""  # a failure can quote results, of a class that the child lacks
        detail = f"The run that delegated to it ended as {ending.status}. {why}".strip()
        tx.append(RunEnded(status="killed", reason="killed", detail=detail, by=ending.by, switch=ending.switch))
    elif parent.halted != child.stops.parent_paused:
        tx.append(ParentPaused() if parent.halted else ParentResumed())


def _report(child_tx: RunTransaction, state: TreeStatus, tx: RunTransaction) -> None:
    child = child_tx.run
    assert child.created.parent
    call = tx.run.calls[child.created.parent.call]
    if call.stage != "delegated":
        return
    update = ChildChanged(
        call=call.id,
        status=state.status,
        approvals=state.approvals,
        question_call=state.question_call,
        outage=state.outage,
    )
    if child.asking_call and state.question_call not in (None, call.child_update and call.child_update.question_call):
        tx.classify(child.classification, call.id)
        try:
            tx.append(update.model_copy(update={"question": child_tx.carry(child.asking_call.question)}))
        except PawlError:  # killing one child brings up another's question, and a stop must not need the vault
            tx.append(update.model_copy(update={"question": f"Read the question in {child.id}."}), only_names=True)
    else:
        tx.append(update)
    if state.status in ENDED:
        finished = CallFinished(
            call=call.id, attempt=call.attempts, outcome=_outcome(child_tx), seconds=child.usage.seconds
        )
        tx.append(finished, only_names=state.status == "killed")


def _outcome(child_tx: RunTransaction) -> Outcome:
    child, ending = child_tx.run, child_tx.run.ending
    assert ending
    labelled = Outcome(status="failed", labels=Labels(tainted=child.tainted, classification=child.classification))
    if ending.status == "killed":
        return labelled.model_copy(update={"error": f"'{child.created.agent}' was stopped.{_effects(child)}"})
    if ending.status == "failed":
        error = f"'{child.created.agent}' failed ({ending.reason}): {ending.detail}{_effects(child)}"
        return labelled.model_copy(update={"error": child_tx.carry(error)})
    files = (child_tx.with_content(each) for each in child.artifacts.values() if each.kinds or not each.unmasked)
    answered = {"status": "ok", "result": child_tx.carry(_answer(child)), "artifacts": tuple(filter(None, files))}
    if ending.detail:  # some of its work failed, and its answer alone may not say so
        answered["metadata"] = {PARTLY_FAILED: child_tx.carry(ending.detail)}
    return sanitize_artifacts(labelled.model_copy(update=answered), str)


def _answer(child: Run) -> Json:
    assert child.ending
    if not (child.created.parent and child.created.parent.peer):
        return child.ending.output
    done = [call for call in child.calls.values() if call.verdict == "ok" and not call.started]
    return {
        "answer": child.ending.output,
        "posts": [call.requested for call in done if call.tool == POST],
        "messages": [call.requested for call in done if call.tool == SEND_MESSAGE],
        "effects": [[call.tool, call.requested] for call in _effect_calls(child)],
    }


def _effects(child: Run) -> str:
    called = ", ".join(call.tool for call in _effect_calls(child))
    return f" Before that it had called: {called}." if called else ""


def _effect_calls(child: Run) -> list[Call]:
    """Return a child's last calls that had effects, so that its parent does not repeat them."""
    done = [
        call
        for call in child.calls.values()
        if call.child or (call.sent_effect and call.verdict in ("ok", "failed_checks"))
    ]
    return done[-_MAX_EFFECTS_LISTED:]
