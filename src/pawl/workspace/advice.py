"""What loads, but is unlikely to be what its author meant."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import combinations

from pawl.domain.classification import Classification, exceeds, highest
from pawl.domain.tools import names_of
from pawl.workspace.agents import Agent
from pawl.workspace.documents import Fault
from pawl.workspace.references import Found
from pawl.workspace.rules import Quorum, Rule
from pawl.workspace.settings import Role, Settings
from pawl.workspace.tools import Tool
from pawl.workspace.validation import Source

MOST_TOOLS = 15
_NEARLY = 0.85
_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+")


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
        yield from _hard_choices(agent, agents.sources[agent.name], [tool for _, tool in listed], tools)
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


def _hard_choices(agent: Agent, source: Source, listed: list[Tool], tools: Found[Tool]) -> Iterator[Fault]:
    """What makes a model pick the wrong tool."""
    by_name = {tool.name: tool for tool in listed}
    groups = [{name for name in by_name if names_of(name) & set(group.tools)} for group in agent.groups.values()]
    always = set(by_name).difference(*groups)
    if (most := len(always) + max(map(len, groups), default=0)) > MOST_TOOLS:
        problem = f"the model is shown up to {most} tools at once, and chooses worse past {MOST_TOOLS}."
        yield source.fault(f"{problem} Put some into 'groups', or list fewer.", "tools")
    words = {name: _words(tool.offer.description) for name, tool in by_name.items()}
    for name in by_name:
        if not words[name]:
            yield tools.sources[name].fault(f"'{name}' has no description. Say when to use it, and when not.")
    for one, other in combinations([name for name in by_name if words[name]], 2):
        # What Pawl adds to a built-in kind's description is the same for all, and tells none apart.
        texts = [_words(by_name[name].description) for name in (one, other)]
        together = one in always or other in always or any({one, other} <= group for group in groups)
        related = by_name[one].member and names_of(one) & names_of(other)
        if together and not related and all(texts) and _alike(*texts):
            problem = f"the descriptions of '{one}' and '{other}' are nearly the same."
            yield tools.sources[other].fault(f"{problem} Say what tells them apart.", "description")


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _alike(one: list[str], other: list[str]) -> bool:
    matcher = SequenceMatcher(None, one, other, autojunk=False)
    return matcher.quick_ratio() >= _NEARLY and matcher.ratio() >= _NEARLY


def _clearance(settings: Settings, role: str) -> Classification:
    held = [role]
    for name in held:
        held += [parent for parent in settings.roles.get(name, Role()).inherits if parent not in held]
    return highest(settings.roles.get(name, Role()).clearance_as(name) for name in held)
