"""A switch that stops nothing, and puts each effect in its scope to an approver."""

from dataclasses import replace

from pawl.domain.run import Call
from pawl.domain.switches import SWITCH_RULE, Footprint
from pawl.domain.tools import names_of
from pawl.gateway.ledger import Ledger
from pawl.workspace.rules import Rule
from pawl.workspace.tools import Tool


def supervision(ledger: Ledger, call: Call, tool: Tool) -> tuple[Rule, ...]:
    """The oldest that reaches the call, as a rule. The note at a run's end is Pawl's own, and is left out."""
    on = [switch for switch in ledger.switches if switch.mode == "supervise"]
    if not on or tool.effect == "read" or call.purpose == "history":
        return ()
    run = ledger.run
    calling = replace(
        Footprint.of(run), tools=frozenset((*names_of(call.tool), *(*run.callers, run.created.agent)[1:]))
    )
    switch = min((switch.id for switch in on if switch.reaches(calling)), default=None)
    reason = "An operator's switch puts this effect to an approver."  # its own reason is not for models or users
    return (Rule.model_construct(id=SWITCH_RULE + switch, decision="approve", reason=reason),) if switch else ()
