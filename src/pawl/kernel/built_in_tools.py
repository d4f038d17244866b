"""The built-in tools, such as asking the user a question, which the agent loop handles without any I/O."""

from pawl.domain.events import CallDecided, Event, QuestionAsked
from pawl.domain.models import ToolSpec
from pawl.domain.run import Call
from pawl.domain.schemas import Schema
from pawl.domain.strategy_events import CallNoted, PlanDropped
from pawl.kernel import approvals, tool_groups
from pawl.kernel.arguments import invalid_arguments
from pawl.kernel.protocols import KernelTransaction
from pawl.kernel.strategies import flows, plans
from pawl.kernel.strategies.context import StrategyContext
from pawl.workspace.agents import APPROVAL, ASK_USER, REPLAN, USE_GROUP
from pawl.workspace.rules import Rule


def is_built_in(call: Call, tool_specs: dict[str, ToolSpec]) -> bool:
    """Tell whether a call is to a built-in tool, which the agent loop handles without the policy checks."""
    return call.tool in tool_specs or (call.purpose is not None and call.tool in (APPROVAL, ASK_USER.name))


def answer(tx: KernelTransaction, ctx: StrategyContext, tool_specs: dict[str, ToolSpec], call: Call) -> Event:
    """Return the event that answers a call to a built-in tool."""
    if call.purpose == "approval":
        return _ask_for_approval(tx, ctx, call)
    if call.tool in tool_specs and (problems := Schema(tool_specs[call.tool].parameters).problems(call.requested)):
        return _refuse(call, str(invalid_arguments(problems)))
    if call.tool == ASK_USER.name:
        return QuestionAsked(call=call.id, question=call.requested["question"])
    if call.tool == USE_GROUP:
        return tool_groups.choose(ctx.run, ctx.agent, call)
    if call.tool == REPLAN and plans.may_replan(ctx.run, ctx.agent):
        return PlanDropped(reason=call.requested["reason"], call=call.id)
    if call.tool == REPLAN:
        return _refuse(call, "No more plans can be drafted. Finish this one as well as you can.")
    return CallNoted(call=call.id)


def _ask_for_approval(tx: KernelTransaction, ctx: StrategyContext, call: Call) -> Event:
    """Return the event that requests approval of a plan or a flow's step, or records that it was given.

    The approval only lets the run go on. Policy still evaluates each tool call that follows.
    """
    asking = ctx.agent.plan or flows.step_named(ctx, call.subject)
    what = "each plan" if ctx.agent.plan else f"the step '{call.subject}'"
    reason = f"The agent '{ctx.agent.name}' asks for approval of {what}."
    needs = approvals.requirements_of([Rule(id=call.subject, decision="approve", approval=asking.approval)], tx.now)
    request = approvals.approval_needed(tx, call, approvals.ApprovalTerms(call.arguments), needs, reason)
    return request or CallNoted(call=call.id)


def _refuse(call: Call, reason: str) -> CallDecided:
    return CallDecided(call=call.id, tool=call.tool, decision="deny", reason=reason)
