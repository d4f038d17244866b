"""What happens next to a run's open tool calls: result checks, retries, unknown outcomes and the order of starting."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from pawl.domain.errors import ExpressionError
from pawl.domain.events import CallAdded, CallDoubted, CallPostponed, CallResolved, CallWithdrawn, Event
from pawl.domain.expressions import Expression, scope
from pawl.domain.outages import Service
from pawl.domain.placeholders import lost_fields
from pawl.domain.run import Call, Run
from pawl.domain.values import JsonObject, NotJson, storable
from pawl.kernel import approvals, rechecks
from pawl.kernel.arguments import as_sent
from pawl.kernel.moves import Admit, Wait
from pawl.kernel.outages import backoff, may_retry_soon, put_off
from pawl.kernel.protocols import KernelTransaction
from pawl.kernel.results import evaluate
from pawl.kernel.strategies.context import StrategyContext
from pawl.workspace.tools import Tool

RETRIES = 2
"""How many times a failed tool call is retried after a short backoff, before its tool is treated as down."""
MAX_INTERRUPTIONS = 12
"""The most attempts at one tool call that a process crash may interrupt before the call is no longer retried.

Such attempts do not count as failures, but a call that causes the crash must not loop.
"""


def bookkeeping(tx: KernelTransaction, ctx: StrategyContext) -> Event | None:
    """Return the next event due for the run's open calls that sends nothing, such as an approval's expiry, or None.

    These events are recorded even for a run that is paused or has ended.
    """
    for call in tx.run.open_calls.values():
        event = None
        if call.stage == "finished":
            event = _conclude(tx, ctx, call)
        elif call.stage == "in_doubt":
            event = read_lookup(tx, call, ctx.tools.get(call.tool))
        elif call.stage in ("ready", "approval") and not tx.run.halted and _is_unwanted(call):
            event = CallWithdrawn(call=call.id)
        elif call.stage == "approval" and call.approval:
            event = approvals.expire(call.approval, tx.now) or approvals.remind(call.approval, tx.now)
        if event:
            return event
    return None


def _is_unwanted(call: Call) -> bool:
    """Tell whether to cancel a call: it predates an operator's guidance, or is a check that nobody needs any more."""
    if not call.is_lookup:
        return call.predates_guidance
    if call.is_recheck and call.serves:
        return call.serves.stage == "settled"
    return call.outage is not None and call.origin.stage != "in_doubt"


def _conclude(tx: KernelTransaction, ctx: StrategyContext, call: Call) -> Event:
    """Return the event after a finished attempt: check the result, retry, fall back, or flag an unknown outcome."""
    run, outcome, tool = tx.run, call.outcome, ctx.tools.get(call.tool)
    assert outcome
    if outcome.status == "ok":
        return evaluate(call, tool, tx.real)
    if tool and not run.ending and (retry := _retry(ctx, call, tool)):
        return retry
    if call.outcome_unknown:
        return raise_doubt(tx, call, tool)
    if tool and tool.fallback and not (run.ending or call.is_recheck):
        [fallback] = run.next_call_ids(1)
        return CallAdded(
            call=fallback, tool=tool.fallback, arguments=call.requested, serves=call.id, purpose="fallback"
        )
    return evaluate(call, tool, tx.real)


def _retry(ctx: StrategyContext, call: Call, tool: Tool) -> Event | None:
    """Schedule another attempt, soon or after an outage. Return None if the call is not to be retried.

    A call is sent again only if its last attempt is known to have changed nothing, or if it is safe to repeat.
    """
    outcome, started = call.outcome, call.started
    assert outcome
    assert started
    is_safe = outcome.status == "failed" or (started.repeatable and tool.repeatable)
    interruptions = call.attempts - call.failures
    if not (is_safe and outcome.retryable) or interruptions >= MAX_INTERRUPTIONS:
        return None
    if outcome.cause == "request":
        is_spent = call.own_failures > RETRIES
        return None if is_spent else CallPostponed(call=call.id, delay=backoff(call.own_failures, None))
    is_soon = may_retry_soon(outcome.retry_after, waits_out_outages=ctx.outage_wait is not None)
    if is_soon and call.failures <= RETRIES and outcome.cause != "breaker" and not call.continued_outage:
        return CallPostponed(call=call.id, delay=backoff(call.failures, outcome.retry_after))
    if (tool.fallback and not call.is_recheck) or call.purpose == "history":  # the answer does not wait for a note
        return None
    return put_off(ctx, Service(kind="tool", name=call.tool), call, outcome.retry_after)


def next_admission(run: Run, tools: Mapping[str, Tool], now: datetime) -> Admit | Wait:
    """Choose the next tool call to check against policy and start, or say how long to wait.

    Calls start in the order proposed. Reads run together; a call with side effects runs alone, after all earlier calls.
    A call that waits for a person blocks no other call of the same reply. A call whose tool is down blocks what the
    model proposed after it, but no other branch of a flow.
    """

    def is_read(call: Call) -> bool:
        return call.tool not in tools or tools[call.tool].effect == "read"

    running = run.calls_at("running")
    if any(call.sent_effect for call in running):
        return Wait()
    backoffs: list[datetime] = []
    branches: list[datetime] = []
    for call in sorted(run.live_calls(), key=lambda call: call.origin.id):
        if call.stage != "ready" or rechecks.is_reading(call):
            continue
        if call.not_before and call.not_before > now:
            if call.outage and call.origin.purpose == "flow":
                branches.append(call.not_before)
                continue
            backoffs.append(call.not_before)
        elif is_read(call) or not (running or backoffs):
            return Admit(call)
        if not is_read(call):
            break
    return Wait(min(backoffs + branches, default=None))


def raise_doubt(tx: KernelTransaction, call: Call, tool: Tool | None) -> CallAdded | CallDoubted:
    """Return the event for a call that may or may not have taken effect.

    It adds a call to the tool's configured `lookup` to find out or, failing that, asks an operator to decide.
    """
    if tool and tool.lookup and not tx.run.ending and not lost_fields(call.arguments, tx.values):
        variables = _variables(tx, call, tool)
        with suppress(ExpressionError, NotJson):  # then it is for a person, as if there were no lookup
            arguments = {
                name: storable(Expression(source, variables).value(scope(variables)))
                for name, source in tool.lookup.arguments.items()
            }
            [lookup] = tx.run.next_call_ids(1)
            return CallAdded(
                call=lookup,
                tool=tool.lookup.tool,
                arguments=tx.mask_arguments(arguments),
                serves=call.id,
                purpose="lookup",
                delay=tool.lookup.after,
            )
    return CallDoubted(call=call.id)


def read_lookup(tx: KernelTransaction, call: Call, tool: Tool | None) -> CallResolved | None:
    """Return the event that says whether a call of unknown outcome took effect, if a follow-up read proves it.

    The read is the tool's configured `lookup`. Return None if it is inconclusive.
    """
    lookup = call.follow_up and call.follow_up.substitute
    if not (tool and tool.lookup and lookup and lookup.verdict == "ok"):
        return None
    lost = lost_fields({"args": call.arguments, "result": lookup.result}, tx.values)
    variables = _variables(tx, call, tool) | {"result": tx.real(lookup.result)}
    try:
        tests = [
            Expression(source or "false", variables) for source in (tool.lookup.happened, tool.lookup.not_happened)
        ]
        if any(test.names(lost) for test in tests):  # a comparison with a value that is gone proves nothing
            return None
        happened, not_happened = (test.holds(scope(variables)) for test in tests)
    except ExpressionError:
        return None
    # An abandoned thread of our own can still make the call, whatever the service says now.
    sender_alive = tool.config.outlives_timeout and call.outcome is not None and not call.outcome.stopped
    if happened == not_happened or (not_happened and sender_alive):
        return None
    return CallResolved(call=call.id, resolution="happened" if happened else "not_happened")


def _variables(tx: KernelTransaction, call: Call, tool: Tool) -> JsonObject:
    sent = as_sent(tool, call.arguments, tx.values, tx.run.open_values(tx.values, call.unrestricted))
    return {"args": sent, "idempotency_key": tx.run.idempotency_key(call)}
