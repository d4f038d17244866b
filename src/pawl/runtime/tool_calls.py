"""Making a tool call that policy has allowed, by way of the cache and the circuit breaker."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from pawl.audit.journal import Journal, read_entries, replay
from pawl.audit.run_store import is_last_event
from pawl.domain.approvals import Approval
from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.events import CallStarted
from pawl.domain.placeholders import Values, parse_placeholder, plain_placeholder, unrestricted_values, with_values
from pawl.domain.run import Run
from pawl.domain.run_ids import span_id, trace_id, traceparent_of
from pawl.domain.switches import RunScope, strongest
from pawl.domain.tools import Labels, Outcome, RunContext
from pawl.domain.values import JsonObject, stamp
from pawl.gateway.masking.placeholder_transfer import unmask_for_transfer
from pawl.gateway.masking.vault_keys import VaultKeys
from pawl.kernel.arguments import as_queried, as_sent
from pawl.kernel.calls import RETRIES
from pawl.kernel.outages import SHORTEST_PAUSE, ServiceRequest, request_for
from pawl.kernel.results import sandbox_inputs
from pawl.kernel.strategies.context import StrategyContext
from pawl.runtime.pins import mark_in_force, read_marks
from pawl.runtime.recorder import Recorder
from pawl.runtime.result_cache import ResultCache
from pawl.runtime.switch_store import active_switches
from pawl.tools.stop_signal import StopSignal
from pawl.tools.toolbox import Toolbox
from pawl.workspace.tools import Tool

_NOT_SENT = "The call was not sent: Pawl stalled after admitting it, and the run was stopped or taken over meanwhile."


@dataclass(frozen=True)
class ToolRequest:
    """A tool call that policy has allowed, with everything needed to send it."""

    intent: CallStarted
    tool: Tool
    arguments: JsonObject
    """The arguments as the tool receives them."""
    context: RunContext
    takes_copy: bool
    """Whether a cached result is acceptable. It is not when checking whether an earlier call took effect."""
    acted_at: datetime | None
    """When the run last made a call with a side effect. A cached result from before then may be out of date."""
    is_last: bool
    """Whether this is the call's last immediate retry, so that a failure means that the tool is down."""
    service_request: ServiceRequest
    is_cleared: bool
    """Whether the call has already waited out an outage of its tool, and so is sent whatever the breaker's state."""
    seq: int
    """The run's last event number when policy allowed the call, to tell whether the run has changed since."""
    admitted_at: datetime


class ToolCaller:
    """Sends tool calls, using the result cache and the circuit breakers."""

    def __init__(self, toolbox: Toolbox, recorder: Recorder, keys: VaultKeys) -> None:
        self._toolbox, self._gateway, self._keys = toolbox, recorder.gateway, keys
        self._breakers = recorder.breakers

    async def send(self, request: ToolRequest, stop: StopSignal, on_late: Callable[[Outcome], None]) -> Outcome:
        cache = request.tool.cache
        if not (cache and request.takes_copy):
            return (await self._attempt(request, stop, on_late))[0]
        results = ResultCache(self._gateway, self._keys, request.tool, request.arguments, request.context)
        if cache.fresh and (copy := await asyncio.to_thread(results.find, cache.fresh, request.acted_at)):
            return copy
        asked_at = self._gateway.journal.clock()
        outcome, is_down = await self._attempt(request, stop, on_late)
        if outcome.status == "ok" and not outcome.artifacts:
            results.note(request.intent.call, asked_at)
        elif is_down and cache.stale:
            return await asyncio.to_thread(results.find, cache.stale, request.acted_at, outcome.error) or outcome
        return outcome

    async def _attempt(
        self, request: ToolRequest, stop: StopSignal, on_late: Callable[[Outcome], None]
    ) -> tuple[Outcome, bool]:
        """Send a tool call once. Return its outcome, and whether to treat the tool as down and not retry at once."""
        tool, context = request.tool, request.context
        if not request.is_cleared and self._breakers.hold(request.service_request):
            error = f"'{tool.name}' is unavailable: it has failed several times in a row, so nothing was sent."
            return Outcome(status="failed", error=error, retryable=True, cause="breaker"), True
        journal = self._gateway.journal
        if await is_stale_admission(journal, context.run_id, request.intent, request.seq, request.admitted_at, stop):
            return Outcome(status="failed", error=_NOT_SENT, retryable=True), False
        outcome = await self._toolbox.attempt(tool, request.arguments, context, stop, on_late)
        if outcome.is_tool_error and await asyncio.to_thread(self._errors_are_refusals, tool, context.tenant):
            outcome = Outcome(status="failed", error=outcome.error)
        if stop.is_set():
            return outcome.model_copy(update={"cause": None}), False
        if not outcome.retryable:
            self._breakers.record_answer(request.service_request)
            return outcome, False
        is_in_doubt = outcome.status == "unknown" and not request.intent.repeatable
        cause = self._breakers.record_failure(
            request.service_request, outcome.cause, outcome.retry_after, is_in_doubt=is_in_doubt
        )
        is_down = request.is_last or (outcome.retry_after or 0) > SHORTEST_PAUSE
        return outcome.model_copy(update={"cause": cause}), is_down

    def _errors_are_refusals(self, tool: Tool, tenant: str) -> bool:
        with suppress(Unavailable), self._gateway.journal.database.read() as connection:
            return mark_in_force(read_marks(connection, tenant), tool) is not None
        return False


def tool_request_for(
    ctx: StrategyContext, intent: CallStarted, tool: Tool, values: Values, *, traced: bool = False
) -> ToolRequest:
    """Build the request for a call that has just started, with its real arguments."""
    run, call = ctx.run, ctx.run.calls[intent.call]
    inputs = sandbox_inputs(run, tool, ctx.tools)
    if inputs and call.unrestricted:
        inputs = with_values(inputs, unrestricted_values(values, call.unrestricted))
    if tool.config.masked_values != "revealed":
        arguments = unmask_for_transfer(call.arguments, values)
    else:
        restored = as_queried if tool.config.binds_values and "[" in call.arguments["sql"] else as_sent
        arguments = restored(tool, call.arguments, values, run.open_values(values, call.unrestricted))
    context = RunContext(
        run.id,
        run.user.id,
        run.tenant,
        run.idempotency_key(call),
        roles=call.roles,
        inputs=inputs,
        traceparent=_traceparent(run, intent) if traced else None,
        actor=run.user.actor,
        agent=run.created.agent,
        call=call.id,
        labels=Labels(tainted=run.tainted, classification=run.classification),
        supplied=_supplied(run, values) if tool.config.masked_values == "kept" else {},
        via=run.user.via,
        approval=intent.approval,
        approvers=_approvers(run.approvals[intent.approval]) if intent.approval else (),
    )
    return ToolRequest(
        intent,
        tool,
        arguments,
        context,
        takes_copy=not call.is_lookup,
        acted_at=run.acted_at,
        is_last=call.failures >= RETRIES or call.continued_outage is not None,
        service_request=request_for(run, call, tool),
        # At the end of its wait, a call that could end in doubt is not sent to a service that is still down.
        is_cleared=call.outage is not None and (tool.repeatable or ctx.now < call.outage.until),
        seq=run.seq,
        admitted_at=ctx.now,
    )


def _traceparent(run: Run, intent: CallStarted) -> str:
    return traceparent_of(trace_id(run.id, run.created.traceparent), span_id(run.id, intent.call, intent.attempt))


def _approvers(approval: Approval) -> tuple[str, ...]:
    return tuple(sorted(approval.votes[voter.actor].by for voter in approval.approvers))


def _supplied(run: Run, values: Values) -> dict[str, set[tuple[str, str]]]:
    return {
        actor: {
            (parse_placeholder(placeholder).kind, value.normal)
            for placeholder, value in values.items()
            if plain_placeholder(placeholder) in own
        }
        for actor, own in run.placeholders.supplied.items()
    }


LATE = timedelta(seconds=0.5)
_MAX_CHECKS = 3
"""How often to recheck that a delayed tool call has not been killed, before sending it regardless.

Each check takes time, so without a limit an overloaded process would never send the call.
"""


async def is_stale_admission(
    journal: Journal, run_id: str, intent: CallStarted, seq: int, admitted_at: datetime, stop: asyncio.Event
) -> bool:
    """Tell whether an allowed call was killed or abandoned while this process stalled before sending it.

    The database is read only if the call has been delayed.
    """
    since, checks = admitted_at, 0
    while checks < _MAX_CHECKS and (now := journal.clock()) > since + LATE:
        with suppress(Unavailable):
            if stop.is_set() or not await asyncio.to_thread(
                _is_still_admitted, journal, run_id, intent, seq, admitted_at
            ):
                return True
            since, checks = now, checks + 1
            continue
        await asyncio.sleep(LATE.total_seconds())
    return False


def _is_still_admitted(journal: Journal, run_id: str, intent: CallStarted, seq: int, admitted_at: datetime) -> bool:
    """Tell whether a tool call that policy allowed may still be sent: it is still running, and was not killed.

    The run's events are replayed only if it has new ones, or an operator's kill is active.
    """
    with journal.database.read() as connection:
        switches = active_switches(connection)
        # The time is compared too, since a restore can leave another event at the same position.
        is_as_admitted = is_last_event(connection, run_id, seq, stamp(admitted_at))
        if is_as_admitted and not any(switch.mode == "kill" for switch in switches):
            return True
        entries = read_entries(connection, run_id)
    try:
        run = replay(entries)
    except PawlError:  # it has been erased, or lost in a restore
        return False
    call, switch = run.calls.get(intent.call), strongest(switches, RunScope.of(run))
    is_killed = run.ending is not None or (switch is not None and switch.mode == "kill")
    return not is_killed and call is not None and call.stage == "running" and call.attempts == intent.attempt
