"""The first event of a run, whether a person starts it or another run does."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from pawl.domain.errors import InvalidRequest, suggest
from pawl.domain.events import RunCreated
from pawl.domain.models import ToolSpec
from pawl.domain.tools import names_of
from pawl.domain.users import User
from pawl.gateway.identity.access import Access
from pawl.kernel.strategies.plans import REPLAN_OFFER
from pawl.kernel.tool_groups import group_offer
from pawl.workspace.agents import ASK_USER, Agent
from pawl.workspace.model import Snapshot, Workspace


def usable_tool_specs(
    workspace: Workspace, access: Access, user: User, agent: Agent, narrowed: Sequence[str] | None = None
) -> list[ToolSpec]:
    """The whitelist, narrowed by the user's roles and by their request."""
    tools = workspace.named(agent.whitelist)
    usable = [tool for tool in tools if tool.permits(user) and access.clears(user, tool.classification)]
    offers = [tool.offer for tool in usable] + [ASK_USER] * agent.ask_user
    names = {name for offer in offers for name in names_of(offer.name)}
    for name in narrowed or ():
        if name not in names:
            raise InvalidRequest(
                f"'tools' can only narrow, and {name[:80]!r} is not on offer. {suggest(name, names)}",
                code="tool_not_allowed",
            )
    return [offer for offer in offers if narrowed is None or not names_of(offer.name).isdisjoint(narrowed)]


def today_in(workspace: Workspace, now: datetime) -> str:
    """Say the date and the time, as the words that follow "Today is" in the model's instructions."""
    zone = workspace.settings.timezone
    local = now.astimezone(ZoneInfo(zone))
    offset = f"{local:%z}"
    return f"{local:%A, %Y-%m-%d} ({zone}). The task was given at {local:%H:%M} (UTC{offset[:3]}:{offset[3:]})"


def first_event(
    workspace: Workspace, user: User, agent: Agent, offers: list[ToolSpec], today: str
) -> tuple[RunCreated, tuple[Snapshot, Snapshot]]:
    """Without its task, and with the definitions that have to be kept for it."""
    offers = offers + group_offer(agent, [offer.name for offer in offers])
    offers += [REPLAN_OFFER] * bool(agent.plan and agent.plan.replans)
    kept = workspace.agent_snapshots[agent.name], Snapshot.of("offers", [offer.model_dump() for offer in offers])
    event = RunCreated(
        user=user,
        agent=agent.name,
        agent_version=kept[0].version,
        offers_version=kept[1].version,
        tools=tuple(offer.name for offer in offers),
        model=agent.model,
        input="",
        classification=agent.classification,
        masking=agent.masking,
        unrestricted=workspace.unrestricted,
        today=today,
    )
    return event, kept
