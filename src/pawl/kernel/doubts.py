"""Calls whose outcome is unknown, and the lookups that can settle them without a person."""

from contextlib import suppress

from pawl.domain.events import CallAdded, CallDoubted, CallResolved
from pawl.domain.expressions import Expression, ExpressionError, scope
from pawl.domain.placeholders import lost_fields
from pawl.domain.run import Call
from pawl.domain.values import JsonObject, NotJson, storable
from pawl.kernel.arguments import as_sent
from pawl.kernel.protocols import KernelTransaction
from pawl.workspace.tools import Tool


def raise_doubt(tx: KernelTransaction, call: Call, tool: Tool | None) -> CallAdded | CallDoubted:
    """Put a call in doubt, and add its tool's lookup if it has one whose arguments can be computed."""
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
    """Return the resolution that a finished lookup proves, if it proves exactly one."""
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
