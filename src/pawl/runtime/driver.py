"""The driver, which advances one run: it commits, starts what was committed, waits, and repeats.

It starts only requests that its own commit has just recorded as started. Work that the journal shows in flight and that
this driver did not start belongs to a dead process, and is never assumed to have had no effect.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import structlog

from pawl.domain.errors import Unavailable
from pawl.domain.events import (
    CallDoubted,
    CallEvaluated,
    CallFinished,
    CallStarted,
    OutageExpired,
    OutageWaiting,
    StepFailed,
    StepObserved,
    StepThought,
)
from pawl.domain.placeholders import Values
from pawl.domain.run_ids import trace_id
from pawl.domain.switches import RunScope
from pawl.domain.tools import Outcome
from pawl.domain.values import stamp
from pawl.gateway.masking.known_values import values_of_this_run
from pawl.gateway.masking.placeholder_renderer import PlaceholderRenderer
from pawl.kernel.limits import seconds_allowed
from pawl.kernel.loop import Kernel
from pawl.kernel.moves import ExternalPolicyDecision, ExternalPolicyQuery, Wait
from pawl.kernel.outages import backoff
from pawl.kernel.strategies.context import StrategyContext, fail
from pawl.kernel.strategies.react import is_next_answer_final
from pawl.kernel.strategies.selection import prompt_for
from pawl.kernel.switches import obey_switches
from pawl.kernel.transcript import Transcript
from pawl.runtime.drafts import survives_masking
from pawl.runtime.executor import Executor
from pawl.runtime.recorder import Recorder
from pawl.runtime.tool_calls import tool_request_for
from pawl.runtime.transaction import RunTransaction
from pawl.tools.stop_signal import StopSignal

log = structlog.get_logger()

Fact: TypeAlias = StepThought | StepFailed | CallFinished | ExternalPolicyDecision

_MODEL, _POLICY = "model", "policy"
_NO_EPOCH = -1


@dataclass
class _Work:
    task: asyncio.Task[Fact]
    stop: StopSignal


@dataclass
class _Committed:
    tx: RunTransaction
    ctx: StrategyContext | None = None
    """What the agent loop needs to start model requests and tool calls, or None if none may be started."""
    wait: Wait = field(default_factory=Wait)
    values: Values = field(default_factory=dict)


class Driver:
    """Advances one run, by sending its model requests and tool calls and recording the results."""

    def __init__(
        self,
        run_id: str,
        kernel: Kernel,
        recorder: Recorder,
        executor: Executor,
        may_claim: Callable[[RunTransaction], bool] | None = None,
    ) -> None:
        """Prepare to advance a run. In a cluster, `may_claim` tells whether this worker still has the run's job."""
        self.run_id = run_id
        self._may_claim = may_claim
        self.seq = 0
        """The position of the run's last event that this driver has read."""
        self.scope: RunScope | None = None
        self._kernel, self._recorder, self._executor = kernel, recorder, executor
        self._tx: RunTransaction | None = None
        self._epoch: int | None = None
        self._trace: str | None = None
        self._work: dict[str, _Work] = {}
        """The run's requests whose results are not yet committed, keyed by tool call id, `_MODEL` or `_POLICY`."""
        self._transcript, self._renderer = Transcript(), PlaceholderRenderer()
        self._signal = asyncio.Event()
        self._latest_seq = 0
        self._draining = False

    def notice(self, seq: int) -> None:
        """Wake this run's task if the run has events, up to `seq`, that it has not read."""
        self._latest_seq = max(self._latest_seq, seq)
        if seq > self.seq and self._tx:
            self.wake()

    def wake(self) -> None:
        self._signal.set()

    def drain(self) -> None:
        """Stop advancing the run gracefully: record the results of requests in flight, and start no new ones."""
        self._draining = True
        self.wake()

    def stop_work(self) -> None:
        for work in self._work.values():
            work.stop.set()

    def cut_short(self) -> None:
        """Cancel the run's model request and tool calls in flight, as when the run is killed.

        The next commit waits until they have ended, because committing would delay closing their connections.
        """
        self.stop_work()
        if all(work.task.done() for work in self._work.values()):
            self.wake()

    async def drive(self) -> None:
        """Advance the run until it ends, or waits for a person or a service."""
        try:
            while True:
                self._signal.clear()
                committed = await self._commit()
                run, until = committed.tx.run, committed.wait.until
                if committed.ctx:
                    self._start(committed.tx, committed.ctx, committed.values)
                if (policy_query := committed.wait.policy_query) and _POLICY not in self._work:
                    self._launch(_POLICY, _ask_external_policy(policy_query), StopSignal(), None)
                if run.ending:
                    self.stop_work()
                if self._latest_seq > self.seq or self._signal.is_set():
                    continue
                if not self._work and until is None:
                    if run.ending:
                        self._executor.release(run.id)
                    return
                delay = until and (until - committed.tx.now).total_seconds()
                timer = asyncio.get_running_loop().call_later(delay, self.wake) if delay else None
                await self._signal.wait()
                if timer:
                    timer.cancel()
        finally:
            for work in self._work.values():
                work.task.cancel()

    async def _commit(self) -> _Committed:
        """Commit the results of finished requests and the run's next step, retrying while the database is down."""
        failures, broken = 0, False
        while True:
            broken |= self._drop_broken_work()
            facts = {key: self._fact_of(work) for key, work in self._work.items() if work.task.done()}
            transact = partial(self._transact, list(facts.values()), set(self._work), broken)
            known, self._tx = self._tx, None
            try:
                committed = await self._submit(transact, known)
            except Unavailable as error:
                failures += 1
                log.error("journal unavailable", error=str(error))
                await asyncio.sleep(backoff(min(failures, 4), None))
                continue
            except Exception:
                if broken:
                    raise
                log.exception("run cannot be advanced")
                broken = True
                continue
            tx = self._tx = committed.tx
            self.seq, self.scope = tx.run.seq, RunScope.of(tx.run)
            self._epoch = self._epoch or tx.epoch
            for key in facts:
                del self._work[key]
            return committed

    def _fact_of(self, work: _Work) -> Fact:
        """Return the result of a finished request. A tool call that a shutdown cut off is marked as retryable."""
        fact = work.task.result()
        if not (self._draining and work.stop.is_set() and isinstance(fact, CallFinished) and fact.outcome.error):
            return fact
        outcome = fact.outcome.model_copy(update={"retryable": True})
        return fact.model_copy(update={"outcome": outcome, "interrupted": True})

    async def _submit(
        self, transact: Callable[[RunTransaction], _Committed], known: RunTransaction | None
    ) -> _Committed:
        """Commit a change to the run. The first time, also add the run's trace id to this task's later log lines."""
        try:
            return await asyncio.wrap_future(self._recorder.record(self.run_id, transact, known))
        finally:
            if self._epoch is None:
                structlog.contextvars.bind_contextvars(trace=self._trace)

    def _drop_broken_work(self) -> bool:
        """Log and forget each request whose task raised, and return whether there was one.

        The next commit then records it as interrupted, as it would after a crash.
        """
        broken = [key for key, work in self._work.items() if work.task.done() and work.task.exception()]
        for key in broken:
            log.error("work failed", exc_info=self._work.pop(key).task.exception())
        return bool(broken)

    def _transact(self, facts: list[Fact], mine: set[str], broken: bool, tx: RunTransaction) -> _Committed:
        if self._epoch is None and self._may_claim and not self._may_claim(tx):
            self._epoch = _NO_EPOCH
        if self._epoch is None:
            self._trace = trace_id(self.run_id, tx.run.created.traceparent)
            tx.claim()
        elif tx.epoch != self._epoch:
            for fact in facts:
                if isinstance(fact, CallFinished):  # late, but it is still what happened
                    tx.append(fact)
            return _Committed(tx)
        obey_switches(tx)
        for fact in [*facts, *_orphans(tx, mine)]:
            if not isinstance(fact, ExternalPolicyDecision):
                _record(tx, fact)
        if broken:
            _give_up(tx)
            return _Committed(tx)
        external_decision = next((fact for fact in facts if isinstance(fact, ExternalPolicyDecision)), None)
        wait = self._kernel.advance(
            tx, may_start=not self._draining, external_decision=external_decision, breakers=self._recorder.breakers
        )
        return _Committed(tx, self._kernel.strategy_context(tx), wait, tx.values)

    def _start(self, tx: RunTransaction, ctx: StrategyContext, values: Values) -> None:
        run = tx.run
        time_left = seconds_allowed(run, ctx.agent.limits) - run.usage.seconds
        values_of_this_run.set(values)  # the tasks that start here inherit it
        for event in tx.appended:
            stop = StopSignal()
            if isinstance(event, StepObserved):
                self._launch(_MODEL, self._think(event, ctx, values, stop), stop, time_left)
            elif isinstance(event, CallStarted) and not event.child:
                call = run.calls[event.call]
                traced = self._kernel.gate.workspace.settings.propagates_traces(run.tenant)
                tool_request = tool_request_for(ctx, event, tx.admitted[call.id], values, traced=traced)
                attempt = self._executor.act(tool_request, stop, self._record_late)
                # An effect is left to finish: cutting it off at the run's limit would only put it in doubt.
                self._launch(call.id, attempt, stop, time_left if event.effect == "read" and not call.serves else None)
            elif isinstance(event, OutageWaiting | OutageExpired):
                _log_outage(tx, event)

    def _think(
        self, step: StepObserved, ctx: StrategyContext, values: Values, stop: StopSignal
    ) -> Coroutine[Any, Any, Fact]:
        run, prompt = ctx.run, prompt_for(ctx, self._transcript)
        messages = self._renderer.show(prompt.messages, run, values)
        advice = self._renderer.advice(run)
        prompt = replace(prompt, messages=messages, instructions=prompt.instructions + advice, has_names=bool(advice))
        is_open = is_next_answer_final(ctx) and survives_masking(run, values)
        return self._executor.think(step, run, prompt, self._renderer.shown, stop, is_open=is_open)

    def _launch(self, key: str, work: Coroutine[Any, Any, Fact], stop: StopSignal, limit: float | None) -> None:
        def done(_: object) -> None:
            if timer:
                timer.cancel()
            self.wake()

        task = asyncio.create_task(work)
        timer = None if limit is None else task.get_loop().call_later(limit, stop.set)
        task.add_done_callback(done)
        self._work[key] = _Work(task, stop)

    def _record_late(self, fact: CallFinished) -> None:
        """Record a tool call's outcome that arrived after Pawl gave up waiting. If this fails, it stays unknown."""
        with suppress(Unavailable):
            self._recorder.record(self.run_id, lambda tx: tx.append(fact))


async def _ask_external_policy(query: ExternalPolicyQuery) -> ExternalPolicyDecision:
    return ExternalPolicyDecision(query, await query.consultant.ask(query.document))


def _record(tx: RunTransaction, fact: StepThought | StepFailed | CallFinished) -> None:
    """Append a model's reply or a tool's outcome to the run, unless a commit that seemed to fail already did."""
    run = tx.run
    if isinstance(fact, CallFinished):
        call = run.calls[fact.call]
        if call.stage == "running" and call.attempts == fact.attempt:
            tx.append(fact)
    elif run.request.in_flight and fact.step == len(run.steps):
        if isinstance(fact, StepThought):
            place = {"aside": True} if run.side_query else {"calls": run.next_call_ids(len(fact.turn.calls))}
            fact = fact.model_copy(update=place)
        tx.append(fact)


def _log_outage(tx: RunTransaction, event: OutageWaiting | OutageExpired) -> None:
    """Log when a run starts waiting out a service's outage and when it gives up, but not each retry in between."""
    run, named = tx.run, {event.service.kind: event.service.name}
    outage = run.calls[event.call].outage if event.call else run.request.outage
    if isinstance(event, OutageExpired):
        log.error("outage outlasted the wait", **named)
    elif outage and outage.since == tx.now:
        log.warning("run waits out an outage", until=stamp(outage.until), **named)


def _give_up(tx: RunTransaction) -> None:
    """Fail a run after an internal error, leaving nothing for it to do, so that the error does not recur.

    A tool call whose outcome is unknown stays marked as such.
    """
    if not tx.run.ending:
        tx.append(fail("internal_error", "Pawl could not advance this run. The server's log says why."))
    for call in tx.run.calls_at("finished"):
        good = call.outcome is not None and call.outcome.status == "ok"
        settled = CallEvaluated(call=call.id, verdict="unchecked" if good else "error")
        tx.append(CallDoubted(call=call.id) if call.outcome_unknown else settled)


def _orphans(tx: RunTransaction, mine: set[str]) -> list[Fact]:
    """Return a failure event for each request that the journal shows in flight but this driver did not start.

    Such a request belonged to a process that has died.
    """
    run, error = tx.run, "Pawl stopped while this was in flight."
    facts: list[Fact] = []
    if run.request.in_flight and _MODEL not in mine:
        facts.append(StepFailed(step=len(run.steps), failure="interrupted", error=error))
    for call in run.calls_at("running"):
        if call.id not in mine and call.started:
            read = call.started.effect == "read"
            outcome = Outcome(status="failed" if read else "unknown", error=error, retryable=True, stopped=read)
            facts.append(CallFinished(call=call.id, attempt=call.attempts, outcome=outcome, interrupted=True))
    return facts
