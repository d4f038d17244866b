"""What loads, but is unlikely to be what its author meant."""

from collections.abc import Iterator

from pawl.domain.classification import Classification, exceeds, highest
from pawl.domain.tools import names_of
from pawl.workspace.agents import Agent
from pawl.workspace.documents import Fault
from pawl.workspace.references import Found
from pawl.workspace.rules import Quorum, Rule
from pawl.workspace.settings import Role, Settings
from pawl.workspace.tools import Tool


def find_warnings(settings: Settings, agents: Found[Agent], tools: Found[Tool], rules: Found[Rule]) -> Iterator[Fault]:
    openers = [rule for rule in rules.sound.values() if rule.decision != "deny" and not rule.shadow]
    known = [tool for tool in tools.sound.values() if not tool.is_family]
    for agent in agents.sound.values():
        listed = [
            (index, tool) for index, name in enumerate(agent.tools) for tool in known if name in names_of(tool.name)
        ]
        for index, tool in listed:
            if not any(rule.covers(agent.name, tool.name, tool.effect) for rule in openers if not rule.total):
                message = f"no rule allows '{tool.name}', so every call to it is denied. Add one under policies/."
                yield agents.sources[agent.name].fault(message, "tools", index)
        reach = highest([agent.classification, *(tool.classification for _, tool in listed)])
        for rule in openers:
            quorum = rule.approval or Quorum()
            asks = rule.decision == "approve" and any(
                rule.covers(agent.name, tool.name, tool.effect) for _, tool in listed
            )
            if asks and not quorum.confirm and exceeds(reach, _clearance(settings, quorum.role)):
                problem = (
                    f"runs of '{agent.name}' can be {reach}, and the role '{quorum.role}' is not cleared for that."
                )
                yield rules.sources[rule.id].fault(f"{problem} Give it a 'clearance', or its holders another role.")


def _clearance(settings: Settings, role: str) -> Classification:
    held = [role]
    for name in held:
        held += [parent for parent in settings.roles.get(name, Role()).inherits if parent not in held]
    return highest(settings.roles.get(name, Role()).clearance_as(name) for name in held)
