"""What the gateway is handed with an admitted call."""

from pawl.domain.approvals import Approval
from pawl.domain.events import CallStarted
from pawl.domain.placeholders import Values, parse_placeholder, plain_placeholder, unrestricted_values, with_values
from pawl.domain.run import Run
from pawl.domain.tools import Labels, RunContext
from pawl.domain.traces import span_id, trace_id, traceparent_of
from pawl.gateway.masking.placeholder_transfer import unmask_for_transfer
from pawl.kernel.arguments import as_queried, as_sent
from pawl.kernel.calls import RETRIES
from pawl.kernel.outages import request_for
from pawl.kernel.results import sandbox_inputs
from pawl.kernel.strategies.context import StrategyContext
from pawl.runtime.tool_calls import ToolRequest
from pawl.workspace.tools import Tool


def tool_request_for(
    ctx: StrategyContext, intent: CallStarted, tool: Tool, values: Values, *, traced: bool = False
) -> ToolRequest:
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
        request=request_for(run, call, tool),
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
