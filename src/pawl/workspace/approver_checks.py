"""Checks of what approvals rely on: the directory, and the reads that rules make again."""

from collections.abc import Iterator

from pawl.domain.errors import suggest
from pawl.workspace.documents import ConfigError
from pawl.workspace.references import Found
from pawl.workspace.rules import Rule
from pawl.workspace.tools import Tool


def check_rechecks(tools: Found[Tool], rules: Found[Rule]) -> Iterator[ConfigError]:
    """Yield an error for each rule whose `recheck` names an unsuitable tool or an unknown argument."""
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
