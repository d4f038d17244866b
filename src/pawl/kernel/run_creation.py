"""Building the first event of a run, whether a person starts it or another run does."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from pawl.domain.errors import Forbidden, InvalidRequest, suggest
from pawl.domain.events import RunCreated
from pawl.domain.models import ToolSpec
from pawl.domain.tools import names_of
from pawl.domain.users import User
from pawl.gateway.identity.access import Access
from pawl.kernel.strategies.plans import REPLAN_TOOL
from pawl.kernel.tool_groups import group_chooser
from pawl.workspace.agents import ASK_USER, Agent
from pawl.workspace.model import Snapshot, Workspace


def require_may_start(user: User, agent: Agent) -> None:
    """Raise `Forbidden` unless the user holds one of the roles that may start the agent."""
    if not user.holds_any(agent.roles):
        message = f"{user.id} may not start '{agent.name}'. That takes the role {' or '.join(agent.roles)}."
        raise Forbidden(message, code="agent_not_allowed")


def usable_tool_specs(
    workspace: Workspace, access: Access, user: User, agent: Agent, narrowed: Sequence[str] | None = None
) -> list[ToolSpec]:
    """List the agent's tools that this user may use, narrowed to those that their request names, if any."""
    tools = workspace.named(agent.whitelist)
    usable = [tool for tool in tools if tool.permits(user) and access.clears(user, tool.classification)]
    tool_specs = [tool.offer for tool in usable]
    if agent.ask_user:
        tool_specs.append(ASK_USER)
    names = {name for spec in tool_specs for name in names_of(spec.name)}
    for name in narrowed or ():
        if name not in names:
            message = f"'tools' can only narrow, and {name[:80]!r} is not on offer. {suggest(name, names)}"
            raise InvalidRequest(message, code="tool_not_allowed")
    return [spec for spec in tool_specs if narrowed is None or not names_of(spec.name).isdisjoint(narrowed)]


def today_in(workspace: Workspace, now: datetime) -> str:
    """Format the date and the time as the words that follow "Today is" in the model's instructions."""
    zone = workspace.settings.timezone
    local = now.astimezone(ZoneInfo(zone))
    offset = f"{local:%z}"
    return f"{local:%A, %Y-%m-%d} ({zone}). The task was given at {local:%H:%M} (UTC{offset[:3]}:{offset[3:]})"


def first_event(
    workspace: Workspace, user: User, agent: Agent, tool_specs: list[ToolSpec], today: str
) -> tuple[RunCreated, tuple[Snapshot, Snapshot]]:
    """Build a run's `run.created` event, still without its input, and the agent and tool snapshots to store with it."""
    tool_specs = tool_specs + group_chooser(agent, [spec.name for spec in tool_specs])
    if agent.plan and agent.plan.replans:
        tool_specs.append(REPLAN_TOOL)
    definitions = (
        workspace.agent_snapshots[agent.name],
        Snapshot.of("offers", [spec.model_dump() for spec in tool_specs]),
    )
    event = RunCreated(
        user=user,
        agent=agent.name,
        agent_version=definitions[0].version,
        offers_version=definitions[1].version,
        tools=tuple(spec.name for spec in tool_specs),
        model=agent.model,
        input="",
        classification=agent.classification,
        masking=agent.masking,
        unrestricted=workspace.unrestricted,
        today=today,
    )
    return event, definitions
