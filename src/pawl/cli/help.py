"""The lists of commands in `--help`: grouped by who uses them, with summaries that wrap and are never clipped."""

import sys
from typing import Any, get_args

from typer.core import TyperGroup

from pawl import registry


class RootGroup(TyperGroup):
    """The top-level `pawl` command, whose --help groups commands by audience without Rich, which is slow to load."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        command = super().get_command(ctx, cmd_name)
        if command is not None:
            _keep_summaries_whole(command)
        return command

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for group in get_args(registry.HelpGroup):
            names = [name for feature in registry.features() for name in feature.help_groups.get(group, ())]
            with formatter.section(f"Commands for {group}"):
                formatter.write_dl([(name.ljust(width), self.get_command(ctx, name).short_help) for name in names])


def _keep_summaries_whole(command: Any) -> None:
    """Use the whole first sentence of each command's help as its summary in --help, which Typer would clip."""
    command.short_help = command.get_short_help_str(limit=sys.maxsize)
    if isinstance(command, TyperGroup):
        for subcommand in command.commands.values():
            _keep_summaries_whole(subcommand)
