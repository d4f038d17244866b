"""The next move for a run's open calls. It is the same whatever proposed them."""

from collections.abc import Mapping
from datetime import datetime

from pawl.domain.events import CallAdded, CallPostponed, Event
from pawl.domain.run import Call, Run
from pawl.gateway.ledger import Ledger
from pawl.kernel import approvals, doubts, rechecks
from pawl.kernel.evaluation import evaluate
from pawl.kernel.moves import Admit, Wait, backoff
from pawl.workspace.tools import Tool

RETRIES = 2
MAX_ATTEMPTS = 12
"""Attempts that a crash cut short are not failures, but a call that causes the crash must not loop."""


def bookkeeping(ledger: Ledger, tools: Mapping[str, Tool]) -> Event | None:
    """What follows from things that have already happened. It goes on while a run is paused or ended."""
    for call in ledger.run.open_calls.values():
        event = None
        if call.stage == "finished":
            event = _conclude(ledger, call, tools.get(call.tool))
        elif call.stage == "in_doubt":
            event = doubts.read_lookup(ledger, call, tools.get(call.tool))
        elif call.stage == "approval" and call.approval:
            event = approvals.expire(call.approval, ledger.now) or approvals.remind(call.approval, ledger.now)
        if event:
            return event
    return None


def _conclude(ledger: Ledger, call: Call, tool: Tool | None) -> Event:
    run, outcome, started = ledger.run, call.outcome, call.started
    assert outcome
    if outcome.status == "ok":
        return evaluate(call, tool, ledger.real)
    assert started
    repeatable = started.repeatable and tool is not None and tool.repeatable and not run.ending
    if repeatable and outcome.retryable and call.failures <= RETRIES and call.attempts < MAX_ATTEMPTS:
        return CallPostponed(call=call.id, delay=backoff(call.failures, outcome.retry_after))
    if call.unsure:
        return doubts.raise_doubt(ledger, call, tool)
    if tool and tool.fallback and not (run.ending or call.is_recheck):
        [fallback] = run.next_call_ids(1)
        return CallAdded(
            call=fallback, tool=tool.fallback, arguments=call.requested, serves=call.id, purpose="fallback"
        )
    return evaluate(call, tool, ledger.real)


def next_admission(run: Run, tools: Mapping[str, Tool], now: datetime) -> Admit | Wait:
    """Calls go in the order proposed. Reads go together; an effect goes alone, after all that came before it.

    A call that waits for a person holds up nothing else in its turn.
    """

    def is_read(call: Call) -> bool:
        return call.tool not in tools or tools[call.tool].effect == "read"

    running = run.calls_at("running")
    if any(call.sent_effect for call in running):
        return Wait()
    backoffs: list[datetime] = []
    for call in sorted(run.live_calls(), key=lambda call: call.origin.id):
        if call.stage != "ready" or rechecks.is_reading(call):
            continue
        if call.not_before and call.not_before > now:
            backoffs.append(call.not_before)
        elif is_read(call) or not (running or backoffs):
            return Admit(call)
        if not is_read(call):
            break
    return Wait(min(backoffs, default=None))
