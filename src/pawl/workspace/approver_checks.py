"""Checks of what approvals rely on: the directory, and the reads that rules make again."""

from collections.abc import Iterator
from pathlib import Path

from pawl.domain.errors import suggest
from pawl.workspace.documents import ConfigError
from pawl.workspace.references import Found
from pawl.workspace.rules import Rule
from pawl.workspace.sections.directory import attribute_name, read_directory
from pawl.workspace.settings import Settings
from pawl.workspace.tools import Tool

_SKIPPED_SHOWN = 20


def check_rechecks(tools: Found[Tool], rules: Found[Rule]) -> Iterator[ConfigError]:
    for name, source in rules.sources.items():
        yield from tools.check(source, "recheck", "tool")
        recheck = rules.sound[name].recheck if name in rules.sound else None
        if not recheck or (tool := tools.sound.get(recheck.tool)) is None:
            continue
        if tool.effect != "read" or tool.is_toolset or tool.agent:
            yield source.fault(f"'{tool.name}' is not a read. Name a tool whose effect is read.", "recheck", "tool")
        for argument in sorted(recheck.arguments.keys() - tool.properties.keys()):
            problem = f"'{tool.name}' has no such argument. {suggest(argument, tool.properties)}"
            yield source.fault(problem, "recheck", "arguments", argument)


def warn_of_routes(root: Path, settings: Settings, rules: Found[Rule]) -> Iterator[ConfigError]:
    """Keys can carry any attribute, so a route is doubted only where attributes are meant to come from elsewhere."""
    listing = read_directory(root, settings.directory)
    yield from listing.skipped[:_SKIPPED_SHOWN]
    known = listing.columns | set(map(attribute_name, settings.oidc.attributes if settings.oidc else ()))
    for rule in rules.sound.values() if known else ():
        if (quorum := rule.approval) is None:
            continue
        key, used = ("who", quorum.who.split(".")) if quorum.who else ("same", [quorum.same] if quorum.same else [])
        for name in sorted(set(used) - known):
            problem = f"neither the directory nor oidc.attributes has '{name}'. {suggest(name, known)}"
            yield rules.sources[rule.id].fault(problem, "approval", key)
