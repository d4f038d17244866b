"""Starting a child run. It gets no more than its parent has: the same user, and the time and tokens that are left."""

from collections.abc import Container

from pawl.domain.classification import exceeds, highest
from pawl.domain.events import Parent
from pawl.domain.run import Call
from pawl.domain.run_ids import child_id
from pawl.domain.users import User
from pawl.kernel.arguments import Refused
from pawl.kernel.limits import budgets_of, seconds_allowed
from pawl.kernel.model_requests import first_cleared_model
from pawl.kernel.protocols import KernelTransaction
from pawl.kernel.run_creation import first_event, usable_tool_specs
from pawl.kernel.strategies import teams
from pawl.workspace.agents import Agent
from pawl.workspace.model import Workspace

MAX_RUNS = 200
"""The most runs that a top-level run and all its descendants may number together."""


def require_may_delegate(workspace: Workspace, tx: KernelTransaction, agent: Agent, call: Call) -> None:
    """Raise `Refused` if a delegation would close a cycle, pass a limit or expose data to an uncleared model."""
    run, name = tx.run, call.tool
    require_no_cycle(name, (*run.callers, agent.name))
    if _levels_left(tx, agent) == 0:
        raise Refused("Delegation may go no deeper. Do this yourself.")
    if call.purpose is None and len(run.children) >= agent.limits.max_children:
        raise Refused(f"You have delegated {len(run.children)} times, which is the limit. Go on without.")
    if len(tx.tokens_in_tree()) >= MAX_RUNS:
        raise Refused(f"This work already has {MAX_RUNS} runs, which is the limit. Go on without.")
    if any(each.tool == name and each.child_update and each.child_update.status == "killed" for each in run.children):
        raise Refused(f"'{name}' was stopped, so it is not started again.")
    child = workspace.agents[name]
    is_higher = exceeds(run.classification, child.classification)
    if is_higher and not first_cleared_model(workspace.settings.models, child.model, run.classification):
        raise Refused(f"This run is {run.classification}, which is above the ceiling of the model of '{name}'.")


def require_no_cycle(name: str, chain: Container[str]) -> None:
    """Raise `Refused` if an agent is already in the chain of those that have delegated this work."""
    if name in chain:
        raise Refused(f"'{name}' has delegated this work, so it cannot be given it back.")


def spawn(workspace: Workspace, tx: KernelTransaction, agent: Agent, user: User, call: Call) -> str:
    """Create the child run for a delegation and return its id. A model wrote its task, so the task is not trusted."""
    run, child = tx.run, workspace.agents[call.tool]
    tool_specs = usable_tool_specs(workspace, tx.access, user, child)
    seconds = max(seconds_allowed(run, agent.limits) - run.usage.seconds, 0)
    if agent.team and call.purpose == "turn":
        descriptions = {name: each.description for name, each in workspace.agents.items() if name in run.created.tools}
        tool_specs += teams.member_tools(agent, child.name, descriptions)
        seconds = min(seconds, agent.team.timeout)
    event, definitions = first_event(workspace, user, child, tool_specs, run.created.today)
    parent = Parent(
        call=call.id,
        callers=(*run.callers, agent.name),
        tainted=run.tainted,
        budgets=budgets_of(run, agent.limits),
        seconds=seconds,
        depth=_levels_left(tx, agent) - 1,
        peer=call.purpose == "turn",
    )
    given = {
        "parent": parent,
        "input": tx.carry(call.arguments["task"]),
        "context": tx.carry(tuple(teams.documents_for(run, agent, call)) if agent.team else ()),
        "conversation_key": run.created.conversation_key,
        "unfinished": run.created.unfinished,
        "traceparent": run.created.traceparent,
        "classification": highest([run.classification, child.classification]),
    }
    run_id = child_id(run.id, len(run.children) + 1)
    tx.spawn(run_id, event.model_copy(update=given), definitions)
    return run_id


def _levels_left(tx: KernelTransaction, agent: Agent) -> int:
    """Return how many more levels of delegation may follow below this run."""
    parent = tx.run.created.parent
    return min(agent.limits.max_depth, parent.depth) if parent else agent.limits.max_depth
