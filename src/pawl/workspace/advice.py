"""What loads, but is unlikely to be what its author meant."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import combinations

from pawl.domain.classification import Classification, exceeds, highest
from pawl.domain.errors import suggest
from pawl.domain.placeholders import treatment_of
from pawl.domain.tools import names_of
from pawl.workspace.agents import Agent
from pawl.workspace.documents import ConfigError
from pawl.workspace.personal_arguments import personal_arguments
from pawl.workspace.references import Found
from pawl.workspace.rules import Quorum, Rule
from pawl.workspace.settings import Role, Settings
from pawl.workspace.tools import Tool
from pawl.workspace.validation import Source

MOST_TOOLS = 15
_NEARLY = 0.85
_WORDS_COMPARED = 200
_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+")


def find_warnings(
    settings: Settings, agents: Found[Agent], tools: Found[Tool], rules: Found[Rule]
) -> Iterator[ConfigError]:
    openers = [rule for rule in rules.sound.values() if rule.decision != "deny" and not rule.shadow]
    known = [tool for tool in tools.sound.values() if not tool.is_toolset]
    yield from _useless_helpers(known, tools)
    yield from _unknown_arguments(tools, rules)
    yield from _unrevealed_arguments(known, agents, tools)
    for agent in agents.sound.values():
        listed = [
            (index, tool) for index, name in enumerate(agent.whitelist) for tool in known if name in names_of(tool.name)
        ]
        for index, tool in listed:
            if not any(rule.covers(agent.name, tool.name, tool.effect) for rule in openers if not rule.total):
                message = f"no rule allows '{tool.name}', so every call to it is denied. Add one under policies/."
                place = ("delegates", index - len(agent.tools)) if tool.agent else ("tools", index)
                yield agents.sources[agent.name].fault(message, *place)
        if not (agent.flow or agent.team):
            yield from _hard_choices(agent, agents.sources[agent.name], [tool for _, tool in listed], tools)
        for _, tool in listed:
            yield from tool.config.warnings(tool, agent, agents.sources[agent.name], rules)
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


def _unrevealed_arguments(known: list[Tool], agents: Found[Agent], tools: Found[Tool]) -> Iterator[ConfigError]:
    """Find the arguments that plainly take a masked value, and that cannot be given one."""
    for tool in known:
        listing = [agent for agent in agents.sound.values() if not names_of(tool.name).isdisjoint(agent.whitelist)]
        for name, kind, is_certain in personal_arguments(tool.properties):
            passes = listing and all(treatment_of(kind, agent.masking, ()) != "mask" for agent in listing)
            if is_certain and not passes and name not in (*tool.reveal, *tool.accept_tokens, *tool.hidden):
                problem = f"'{name}' of '{tool.name}' takes a value that is masked ({kind}), so such calls are denied."
                yield tools.sources[tool.name].fault(f"{problem} Add it to 'reveal'.")


def _unknown_arguments(tools: Found[Tool], rules: Found[Rule]) -> Iterator[ConfigError]:
    """Find the fields of `args` that a rule reads and that none of its tools can be given."""
    for rule in rules.sound.values():
        fields = {field for each in rule.expressions for name, field in each.reads if name == "args" and field}
        named = [tools.sound.get(name) for name in rule.tools or ()] if fields else []
        closed = [tool for tool in named if tool and not tool.is_toolset and _lists_every_argument(tool)]
        if closed and len(closed) == len(named):
            known = {name for tool in closed for name in tool.properties}
            for field in sorted(fields - known):
                problem = f"no tool of this rule has the argument '{field}'. {suggest(field, known)}"
                yield rules.sources[rule.id].fault(problem, "when" if rule.when else "total")


def _lists_every_argument(tool: Tool) -> bool:
    schema = tool.closed_parameters
    return schema.get("additionalProperties") is False and "patternProperties" not in schema


def _useless_helpers(known: list[Tool], tools: Found[Tool]) -> Iterator[ConfigError]:
    """Elsewhere this is a fault, but an MCP server's tools are known only once they are pinned."""
    for tool in known:
        for key, name in (("fallback", tool.fallback), ("lookup", tool.lookup and tool.lookup.tool)):
            if (helper := tools.sound.get(name or "")) and helper.effect != "read":
                problem = f"'{helper.name}' is not a read, so it is denied as the {key} of '{tool.name}'."
                yield tools.sources[tool.name].fault(f"{problem} Set its effect, or name another.", key)


def _hard_choices(agent: Agent, source: Source, listed: list[Tool], tools: Found[Tool]) -> Iterator[ConfigError]:
    """What makes a model pick the wrong tool."""
    by_name = {tool.name: tool for tool in listed}
    groups = [{name for name in by_name if names_of(name) & set(group.tools)} for group in agent.groups.values()]
    always = set(by_name).difference(*groups)
    if (most := len(always) + max(map(len, groups), default=0)) > MOST_TOOLS:
        problem = f"the model is shown up to {most} tools at once, and chooses worse past {MOST_TOOLS}."
        yield source.fault(f"{problem} Put some into 'groups', or list fewer.", "tools")
    for name, tool in by_name.items():
        if not _words(tool.offer.description):
            yield tools.sources[name].fault(f"'{name}' has no description. Say when to use it, and when not.")
    # What Pawl writes of a built-in kind or of a browser's tools is no author's to mend.
    words = {name: _words(tool.description) for name, tool in by_name.items()}
    tallies = {name: _tally(each) for name, each in words.items() if each}
    told: set[str] = set()
    for one, other in combinations(tallies, 2):
        # The first test is the cheap one: every command loads the workspace, and there may be 100,000 pairs.
        if other in told or 2 * len(tallies[one] & tallies[other]) < _NEARLY * (len(words[one]) + len(words[other])):
            continue
        together = one in always or other in always or any({one, other} <= group for group in groups)
        related = by_name[one].config.has_similar_members and names_of(one) & names_of(other)
        if together and not related and SequenceMatcher(None, words[one], words[other], False).ratio() >= _NEARLY:
            told.add(other)
            problem = f"the descriptions of '{one}' and '{other}' are nearly the same."
            yield tools.sources[other].fault(f"{problem} Say what tells them apart.", "description")


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())[:_WORDS_COMPARED]


def _tally(words: list[str]) -> set[str]:
    """A word that is repeated is there as often."""
    return {f"{word} {number}" for word, count in Counter(words).items() for number in range(count)}


def _clearance(settings: Settings, role: str) -> Classification:
    held = [role]
    for name in held:
        held += [parent for parent in settings.roles.get(name, Role()).inherits if parent not in held]
    return highest(settings.roles.get(name, Role()).clearance_as(name) for name in held)
