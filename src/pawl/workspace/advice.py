"""Warnings about agents, tools and rules that are valid, but unlikely to be what their author meant."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import combinations, product
from pathlib import Path

from pawl.domain.classification import Classification, exceeds, highest
from pawl.domain.errors import suggest
from pawl.domain.placeholders import treatment_of
from pawl.domain.tools import names_of
from pawl.workspace.agents import Agent
from pawl.workspace.documents import ConfigError, Source
from pawl.workspace.personal_arguments import personal_arguments
from pawl.workspace.references import DefinitionSet
from pawl.workspace.rules import Quorum, Rule
from pawl.workspace.sections.directory import attribute_name, read_directory
from pawl.workspace.settings import Role, Settings
from pawl.workspace.tools import Tool

MOST_TOOLS = 15
_SKIPPED_SHOWN = 20
_NEARLY = 0.85
_WORDS_COMPARED = 200
_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+")


def find_warnings(
    settings: Settings, agents: DefinitionSet[Agent], tools: DefinitionSet[Tool], rules: DefinitionSet[Rule]
) -> Iterator[ConfigError]:
    """Yield the warnings about a workspace's agents, tools and rules."""
    permitting = [rule for rule in rules.valid.values() if rule.decision != "deny" and not rule.shadow]
    known = [tool for tool in tools.valid.values() if not tool.is_toolset]
    yield from _useless_helpers(known, tools)
    yield from _unknown_arguments(tools, rules)
    yield from _unrevealed_arguments(known, agents, tools)
    for agent in agents.valid.values():
        source, listed = agents.sources[agent.name], []
        for (index, name), tool in product(enumerate(agent.whitelist), known):
            if name not in names_of(tool.name):
                continue
            listed.append(tool)
            if not any(rule.covers(agent.name, tool.name, tool.effect) for rule in permitting if not rule.total):
                message = f"no rule allows '{tool.name}', so every call to it is denied. Add one under policies/."
                place = ("delegates", index - len(agent.tools)) if tool.agent else ("tools", index)
                yield source.error(message, *place)
        if not (agent.flow or agent.team):
            yield from _hard_choices(agent, source, listed, tools)
        for tool in listed:
            yield from tool.config.warnings(tool, agent, source, rules)
        yield from _uncleared_approvers(settings, agent, listed, rules)


def _uncleared_approvers(
    settings: Settings, agent: Agent, listed: list[Tool], rules: DefinitionSet[Rule]
) -> Iterator[ConfigError]:
    """Warn of each rule whose approver role lacks the clearance to read this agent's runs."""
    reach = highest([agent.classification, *(tool.classification for tool in listed)])
    for rule in rules.valid.values():
        quorum = rule.approval or Quorum()
        if rule.decision != "approve" or rule.shadow or quorum.confirm:
            continue
        applies = any(rule.covers(agent.name, tool.name, tool.effect) for tool in listed)
        if applies and exceeds(reach, _clearance(settings, quorum.role)):
            problem = f"runs of '{agent.name}' can be {reach}, and the role '{quorum.role}' is not cleared for that."
            yield rules.sources[rule.id].error(f"{problem} Give it a 'clearance', or its holders another role.")


def _unrevealed_arguments(
    known: list[Tool], agents: DefinitionSet[Agent], tools: DefinitionSet[Tool]
) -> Iterator[ConfigError]:
    """Warn of tool arguments that clearly take personal data, but would get a placeholder instead of its value.

    A tool gets real values only in the arguments that it lists under `reveal`.
    """
    for tool in known:
        listing = [agent for agent in agents.valid.values() if not names_of(tool.name).isdisjoint(agent.whitelist)]
        for name, kind, is_certain in personal_arguments(tool.properties):
            passes = listing and all(treatment_of(kind, agent.masking, ()) != "mask" for agent in listing)
            if is_certain and not passes and name not in (*tool.reveal, *tool.accept_tokens, *tool.hidden):
                problem = f"'{name}' of '{tool.name}' takes a value that is masked ({kind}), so such calls are denied."
                yield tools.sources[tool.name].error(f"{problem} Add it to 'reveal'.")


def _unknown_arguments(tools: DefinitionSet[Tool], rules: DefinitionSet[Rule]) -> Iterator[ConfigError]:
    """Warn of the fields of `args` that a rule reads, but that none of its tools accepts."""
    for rule in rules.valid.values():
        fields = {field for each in rule.expressions for name, field in each.reads if name == "args" and field}
        named = [tools.valid.get(name) for name in rule.tools or ()] if fields else []
        closed = [tool for tool in named if tool and not tool.is_toolset and _lists_every_argument(tool)]
        if closed and len(closed) == len(named):
            known = {name for tool in closed for name in tool.properties}
            for field in sorted(fields - known):
                problem = f"no tool of this rule has the argument '{field}'. {suggest(field, known)}"
                yield rules.sources[rule.id].error(problem, "when" if rule.when else "total")


def _lists_every_argument(tool: Tool) -> bool:
    schema = tool.closed_parameters
    return schema.get("additionalProperties") is False and "patternProperties" not in schema


def _useless_helpers(known: list[Tool], tools: DefinitionSet[Tool]) -> Iterator[ConfigError]:
    """Warn if a tool's `fallback` or `lookup` names a tool that is not read-only.

    Loading reports this as an error, but an MCP server's tools are known only once the server has listed them.
    """
    for tool in known:
        for key, name in (("fallback", tool.fallback), ("lookup", tool.lookup and tool.lookup.tool)):
            if (helper := tools.valid.get(name or "")) and helper.effect != "read":
                problem = f"'{helper.name}' is not a read, so it is denied as the {key} of '{tool.name}'."
                yield tools.sources[tool.name].error(f"{problem} Set its effect, or name another.", key)


def _hard_choices(
    agent: Agent, source: Source, listed: list[Tool], tools: DefinitionSet[Tool]
) -> Iterator[ConfigError]:
    """Warn of what makes a model pick the wrong tool: too many tools, and missing or near-identical descriptions."""
    by_name = {tool.name: tool for tool in listed}
    groups = [{name for name in by_name if names_of(name) & set(group.tools)} for group in agent.groups.values()]
    always = set(by_name).difference(*groups)
    if (most := len(always) + max(map(len, groups), default=0)) > MOST_TOOLS:
        problem = f"the model is shown up to {most} tools at once, and chooses worse past {MOST_TOOLS}."
        yield source.error(f"{problem} Put some into 'groups', or list fewer.", "tools")
    for name, tool in by_name.items():
        if not _words(tool.offer.description):
            yield tools.sources[name].error(f"'{name}' has no description. Say when to use it, and when not.")
    # What Pawl writes of a built-in kind or of a browser's tools is not the author's to correct.
    words = {name: _words(tool.description) for name, tool in by_name.items()}
    tallies = {name: _tally(each) for name, each in words.items() if each}
    reported: set[str] = set()
    for one, other in combinations(tallies, 2):
        # The first test is the cheap one: every command loads the workspace, and there may be 100,000 pairs.
        if other in reported or 2 * len(tallies[one] & tallies[other]) < _NEARLY * (
            len(words[one]) + len(words[other])
        ):
            continue
        together = one in always or other in always or any({one, other} <= group for group in groups)
        related = by_name[one].config.has_similar_members and names_of(one) & names_of(other)
        if together and not related and SequenceMatcher(None, words[one], words[other], False).ratio() >= _NEARLY:
            reported.add(other)
            problem = f"the descriptions of '{one}' and '{other}' are nearly the same."
            yield tools.sources[other].error(f"{problem} Say what tells them apart.", "description")


def warn_of_routes(root: Path, settings: Settings, rules: DefinitionSet[Rule]) -> Iterator[ConfigError]:
    """Warn of skipped directory rows, and of approvals routed by an attribute that nobody seems to have.

    An API key can carry any attribute, so there is a warning only if a directory or OIDC supplies attributes.
    """
    listing = read_directory(root, settings.directory)
    yield from listing.skipped[:_SKIPPED_SHOWN]
    known = listing.columns | set(map(attribute_name, settings.oidc.attributes if settings.oidc else ()))
    for rule in rules.valid.values() if known else ():
        if (quorum := rule.approval) is None:
            continue
        key, used = ("who", quorum.who.split(".")) if quorum.who else ("same", [quorum.same] if quorum.same else [])
        for name in sorted(set(used) - known):
            problem = f"neither the directory nor oidc.attributes has '{name}'. {suggest(name, known)}"
            yield rules.sources[rule.id].error(problem, "approval", key)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())[:_WORDS_COMPARED]


def _tally(words: list[str]) -> set[str]:
    """Return the words as a set, numbering repeats (`a 0`, `a 1`), so that comparing two sets counts repetitions."""
    return {f"{word} {number}" for word, count in Counter(words).items() for number in range(count)}


def _clearance(settings: Settings, role: str) -> Classification:
    """Return the highest data classification that a role may read, counting the roles that it inherits."""
    held = [role]
    for name in held:
        held += [parent for parent in settings.roles.get(name, Role()).inherits if parent not in held]
    return highest(settings.roles.get(name, Role()).clearance_as(name) for name in held)
