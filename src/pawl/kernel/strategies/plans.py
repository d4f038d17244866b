"""Plans: a model drafts a few coarse steps, and the ReAct strategy works through them one at a time."""

from pawl.domain.events import Event
from pawl.domain.models import Prompt, ToolSpec, UserMessage
from pawl.domain.run import Run
from pawl.domain.strategy_events import PlanAdvanced, PlanDrafted, PlanDropped
from pawl.domain.strategy_state import Plan, SideQuery
from pawl.domain.values import to_text
from pawl.kernel.strategies.context import StrategyContext, fail
from pawl.kernel.strategies.side_queries import SideQueryPrompt, object_schema, open_side_query
from pawl.kernel.transcript import conversation, instructions_for
from pawl.workspace.agents import APPROVAL, REPLAN, Agent

MIN_STEPS, MAX_STEPS = 3, 5

REPLAN_TOOL = ToolSpec(
    name=REPLAN,
    description="Give the plan up and have a new one drafted. Use it only when the plan cannot work.",
    parameters=object_schema(reason={"type": "string", "minLength": 1}) | {"additionalProperties": False},
)

_STEP = {"type": "string", "minLength": 1, "maxLength": 300}


def before_work(ctx: StrategyContext) -> Event | None:
    """Return the next event towards drafting and approving the run's plan. None if it needs none or has begun one."""
    run, settings, plan = ctx.run, ctx.agent.plan, ctx.run.plan
    if settings is None or (plan and plan.at and plan.dropped is None):
        return None
    if plan is None or plan.dropped is not None:
        return open_side_query(ctx, "plan", settings.model)
    if settings.approval and plan.call is None:
        return ctx.propose(APPROVAL, {"plan": list(plan.steps)}, "approval", "plan")
    if plan.call and (call := run.calls[plan.call]).verdict != "ok":
        if call.verdict == "rejected" and may_replan(run, ctx.agent):
            return PlanDropped(reason=f"An approver rejected it. {call.remark}".strip())
        return fail("plan_rejected", f"The plan was not approved ({call.verdict}). {call.remark}".strip())
    return advance(plan)


def may_replan(run: Run, agent: Agent) -> bool:
    """Tell whether the run may abandon its plan for a new one, within the agent's `replans` limit."""
    return bool(run.plan and agent.plan and run.plan.dropped is None and run.plan.draft <= agent.plan.replans)


def advance(plan: Plan) -> PlanAdvanced:
    """Return the event that starts the plan's next step, with the instruction for the model."""
    to = plan.at + 1
    listed = "".join(f"{number}. {step}\n" for number, step in enumerate(plan.steps, 1))
    then = "give your final answer to the whole task" if to == len(plan.steps) else "answer with what came of it"
    note = f"Now do step {to} of {len(plan.steps)}, and no more: {plan.steps[to - 1]}\nThen {then}."
    return PlanAdvanced(to=to, note=f"The plan:\n{listed}\n{note}" if to == 1 else note)


def question(ctx: StrategyContext, side_query: SideQuery) -> SideQueryPrompt:
    """Build the prompt that asks a model to draft the run's plan, or to replace a plan that was abandoned."""
    run, plan = ctx.run, ctx.run.plan
    fewest = 1 if run.steps else MIN_STEPS  # part of the work has been done
    tools = [f"- {name}: {ctx.tools[name].description}" for name in run.created.tools if name in ctx.tools]
    dropped = f"The last plan was {to_text(plan.steps)}. It was dropped: {plan.dropped}\n" if plan else ""
    request = f"{dropped}Do not do the task yet. Draft a plan of {fewest} to {MAX_STEPS} coarse steps for what remains."
    text = "\n\n".join([conversation(run), "\n".join(["The tools will be:", *(tools or ["none"])]), request])
    schema = object_schema(steps={"type": "array", "items": _STEP, "minItems": fewest, "maxItems": MAX_STEPS})
    return SideQueryPrompt(
        Prompt(instructions_for(run, ctx.agent.instructions), (UserMessage(text),), answer_schema=schema),
        lambda answer: PlanDrafted(steps=tuple(map(to_text, answer["steps"]))),
        lambda why: fail(*why),
    )
