"""The gate's first checks: whether this run, for this user, may use a tool at all. Each raises `Refused`."""

from collections.abc import Mapping

from pawl.domain.run import Call, Run
from pawl.domain.tools import names_of
from pawl.domain.users import User
from pawl.gateway.identity.access import Access
from pawl.kernel.arguments import Refused
from pawl.kernel.model_requests import first_cleared_model
from pawl.workspace.agents import Agent
from pawl.workspace.model import Workspace
from pawl.workspace.settings import Model
from pawl.workspace.tools import Tool


def permitted_tool(workspace: Workspace, run: Run, agent: Agent, user: User, call: Call) -> Tool:
    """Return the definition of a call's tool, if the run's whitelist and the user's roles allow it."""
    # A fallback, lookup or recheck is named by a file, not chosen by the model, so no whitelist applies.
    if call.tool not in run.created.tools and not call.serves:
        offered = ", ".join(run.created.tools) or "none"
        raise Refused(f"'{call.tool[:100]}' is not one of your tools. Your tools are: {offered}.")
    tool = workspace.tools.get(call.tool)
    if tool is None:
        why = workspace.held.get(call.tool) or workspace.unavailable.get(call.tool.partition("__")[0])
        raise held_refusal(call.tool, why) if why else Refused(f"The tool '{call.tool}' has been removed.")
    if call.serves and tool.effect != "read":
        raise Refused(f"The tool '{call.tool}' is no longer a read.")
    if _relies_on_repeating(call) and not tool.repeatable:
        raise Refused(f"The tool '{call.tool}' is no longer safe to repeat, so this call is not sent again.")
    require_role(user, agent, tool)
    _require_still_granted(workspace, run, user, call)
    return tool


def held_refusal(name: str, why: str) -> Refused:
    """Return the refusal of a tool that is defined but cannot be used for now."""
    return Refused(f"The tool '{name}' is held. {why}")


def require_role(user: User, agent: Agent | None, tool: Tool) -> None:
    """Refuse a user who lacks a role for the tool, or for the agent if one is given."""
    if (agent and not user.holds_any(agent.roles)) or not tool.permits(user):
        raise Refused(f"The user does not hold a role that may use '{tool.name}'.")


def require_cleared_user(access: Access, user: User, tool: Tool) -> None:
    """Refuse a tool whose results the user may not see. They would lose access to their own run."""
    if not access.clears(user, tool.classification):
        raise Refused(f"The results of '{tool.name}' are {tool.classification}, and the user is not cleared for that.")


def require_cleared_model(models: Mapping[str, Model], model: str, tool: Tool, whose: str) -> None:
    """Refuse a tool whose results neither the model nor a fallback may see. `whose` names the model's owner."""
    if not first_cleared_model(models, model, tool.classification):
        raise Refused(
            f"The results of '{tool.name}' are {tool.classification}, "
            f"which is above the ceiling of {whose} model and of its fallbacks."
        )


def _relies_on_repeating(call: Call) -> bool:
    """Tell whether Pawl scheduled this attempt only because the tool was a read, or idempotent, at the last one."""
    if not (call.not_before and call.started and call.started.repeatable):  # an operator's retry has no `not_before`
        return False
    return call.outcome_unknown or not call.sent_effect


def _require_still_granted(workspace: Workspace, run: Run, user: User, call: Call) -> None:
    """Refuse a tool or a role that the agent has lost since the run began, although the run keeps its old agent."""
    name = run.created.agent
    if (current := workspace.agents.get(name)) is None:
        raise Refused(f"The agent '{name}' has been removed, so it may make no more calls.")
    if workspace.agent_snapshots[name].version == run.created.agent_version:
        return
    if not user.holds_any(current.roles):
        raise Refused(f"The user does not hold a role that may use the agent '{name}' as it is now.")
    is_chosen = call.tool == call.origin.tool and not call.is_lookup
    if is_chosen and names_of(call.tool).isdisjoint(current.whitelist):
        raise Refused(f"'{call.tool}' has been taken from your tools.")
