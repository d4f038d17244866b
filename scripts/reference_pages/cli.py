"""cli.md: every command of `pawl`, with its arguments and options."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from typer.main import get_group

from pawl import registry
from pawl.cli.commands import SHARED_OPTIONS
from pawl.cli.main import app
from scripts.reference_pages._markdown import anchor, one_line, table

_INTRODUCTION = """\
# Commands

Commands work on the workspace's files and database directly, so most of them need no running server. `-h` or `--help`
shows the same text as this page, and `pawl --version` prints the version.

Unless its description says otherwise, a command exits with 0 on success, 1 on an error and 2 on wrong usage. With
`--json`, an error is printed as `{"error": "…", "code": "…"}`: see [Errors](errors.md).
"""
_VALUE_NAMES = {int: "N", Path: "PATH"}


def render() -> str:
    root = get_group(app)
    parts = [_INTRODUCTION, _contents(root), _shared_options(root)]
    for audience in get_args(registry.HelpGroup):
        parts.append(f"## Commands for {audience}")
        for name in _names_for(audience):
            parts += (_section(path, command) for path, command in walk(root.commands[name], f"pawl {name}"))
    return "\n\n".join(part.strip() for part in parts)


def walk(command: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield a command and every command below it, each with the words that invoke it."""
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from walk(subcommand, f"{path} {name}")


def _names_for(audience: registry.HelpGroup) -> list[str]:
    return [name for feature in registry.features() for name in feature.help_groups.get(audience, ())]


def _contents(root: Any) -> str:
    rows = [
        (audience.capitalize(), ", ".join(f"[`{name}`]({anchor(f'pawl {name}')})" for name in _names_for(audience)))
        for audience in get_args(registry.HelpGroup)
    ]
    return table(("Who", "Commands"), rows)


def _shared_options(root: Any) -> str:
    shared = [parameter for parameter in root.commands["run"].params if _is_shared(parameter)]
    return "\n\n".join(("## Shared options", "A command's usage shows which of these it takes.", _table(shared)))


def _section(path: str, command: Any) -> str:
    heading = "####" if path.count(" ") > 1 else "###"
    parts = [f"{heading} `{path}`", *map(one_line, inspect.cleandoc(command.help).replace("*", r"\*").split("\n\n"))]
    if hasattr(command, "commands"):
        return "\n\n".join(parts)
    parameters = [parameter for parameter in command.params if not parameter.hidden]
    own = [parameter for parameter in parameters if not _is_shared(parameter)]
    parts.append(f"```text\n{' '.join([path, *_usage(parameters)])}\n```")
    if own:
        parts.append(_table(own))
    return "\n\n".join(parts)


def _is_shared(parameter: Any) -> bool:
    return parameter.name in {option.name for option in SHARED_OPTIONS}


def _is_argument(parameter: Any) -> bool:
    return not parameter.opts[0].startswith("-")


def _usage(parameters: list[Any]) -> Iterator[str]:
    """Yield the words of a usage line: arguments, required options, a mark for the other options, and shared ones."""
    options = [parameter for parameter in parameters if not _is_argument(parameter)]
    for argument in filter(_is_argument, parameters):
        yield _name(argument) if argument.required else f"[{_name(argument)}]"
    yield from (_name(option) for option in options if option.required)
    if any(not (option.required or _is_shared(option)) for option in options):
        yield "[OPTIONS]"
    yield from (f"[{option.opts[0]}]" for option in options if _is_shared(option))


def _name(parameter: Any) -> str:
    """Return a parameter as it is typed, such as `RUN`, `--force` or `--output, -o FILE`."""
    annotation = parameter.type_descriptor.annotation
    choices = "|".join(get_args(annotation)) if get_origin(annotation) is Literal else None
    if _is_argument(parameter):
        name = choices or (parameter.metavar or parameter.name.upper()).strip("[].")
        return f"{name}..." if parameter.nargs == -1 else name
    flags = ", ".join(parameter.opts + parameter.secondary_opts)
    if parameter.is_flag:
        return flags
    value = _VALUE_NAMES.get(annotation, parameter.opts[0].rpartition("-")[2].upper())
    return f"{flags} {choices or parameter.metavar or value}"


def _table(parameters: list[Any]) -> str:
    return table(("Argument or option", "Description"), [(f"`{_name(each)}`", _describe(each)) for each in parameters])


def _describe(parameter: Any) -> str:
    sentences = [parameter.help]
    if parameter.required and not _is_argument(parameter):
        sentences.append("Required.")
    if parameter.default is True:
        sentences.append("On by default.")
    elif parameter.default not in (None, False, "", ()):
        sentences.append(f"Default: `{parameter.default}`.")
    if parameter.envvar:
        sentences.append(f"Environment: `{parameter.envvar}`.")
    return " ".join(sentences)
