"""Applying to a run the operators' orders to kill or pause many runs, or to make their writes need approval."""

from dataclasses import replace

from pawl.domain.events import RunEnded, RunHeld, RunReleased
from pawl.domain.run import Call
from pawl.domain.switches import SWITCH_RULE, RunScope, strongest
from pawl.domain.tools import names_of
from pawl.kernel.protocols import KernelTransaction
from pawl.workspace.rules import Rule
from pawl.workspace.tools import Tool


def obey_switches(tx: KernelTransaction) -> None:
    """Kill, pause or resume the run according to the operators' switches that are on.

    The run's events name the switch but not its reason, because the requester and approvers can read them.
    """
    run = tx.run
    if run.ending or not (tx.switches or run.stops.held):
        return
    switch = strongest(tx.switches, RunScope.of(run))
    if switch is None:
        if run.stops.held:
            tx.append(RunReleased())
    elif switch.mode == "kill":
        tx.append(RunEnded(status="killed", reason="killed", by=switch.set_by, switch=switch.id))
    elif run.stops.held is None or run.stops.held.switch != switch.id:
        tx.append(RunHeld(switch=switch.id, reason=""))


def supervision(tx: KernelTransaction, call: Call, tool: Tool) -> tuple[Rule, ...]:
    """Return a rule that requires approval, if an operator's `supervise` switch covers this call and it is not a read.

    The rule is named after the oldest such switch. Pawl's own save to memory at a run's end is exempt.
    """
    supervising = [switch for switch in tx.switches if switch.mode == "supervise"]
    if not supervising or tool.effect == "read" or call.purpose == "history":
        return ()
    run = tx.run
    delegates = (*run.callers, run.created.agent)[1:]  # each agent below the top one was called as a tool
    calling = replace(RunScope.of(run), tools=frozenset((*names_of(call.tool), *delegates)))
    switch = min((switch.id for switch in supervising if switch.reaches(calling)), default=None)
    reason = "An operator's switch puts this effect to an approver."  # its own reason is not for models or users
    return (Rule.model_construct(id=SWITCH_RULE + switch, decision="approve", reason=reason),) if switch else ()
