"""`--help` lists every command once, clips nothing, and stays quick."""

import subprocess
import sys
from typing import get_args

from typer.main import get_group

from pawl import registry
from pawl.cli.main import app
from scripts.reference_pages.cli import walk


def help_pages(command, name="pawl", parent=None):
    """Yield the path and the help, at 80 columns, of a command and of each command below it."""
    context = command.context_class(command, parent, name, terminal_width=78)
    yield context.command_path, command.get_help(context)
    for subcommand in getattr(command, "commands", ()):
        yield from help_pages(command.get_command(context, subcommand), subcommand, context)


def test_each_command_is_listed_once_under_those_who_use_it():
    root = get_group(app)
    _, page = next(help_pages(root))
    listed = {}
    for section in page.split("\nCommands for ")[1:]:
        title, *lines = section.splitlines()
        listed[title.removesuffix(":")] = [line.split()[0] for line in lines if not line.startswith("   ")]

    assert tuple(listed) == get_args(registry.HelpGroup)
    assert sorted(name for names in listed.values() for name in names) == sorted(root.commands)
    assert ("kill" in listed["operators"], "approve" in listed["approvers"]) == (True, True)


def test_no_help_is_clipped_at_80_columns():
    pages = dict(help_pages(get_group(app)))
    lines = [(path, line) for path, page in pages.items() for line in page.partition("\n\n")[2].splitlines()]

    assert "pawl agents history" in pages
    assert [(path, line) for path, line in lines if line.endswith("...")] == []


def test_every_command_argument_and_option_is_described():
    commands = dict(walk(get_group(app), "pawl"))
    texts = {path: command.help for path, command in commands.items()}
    texts |= {f"{path} {p.name}": p.help for path, command in commands.items() for p in command.params if not p.hidden}

    assert "pawl audit search since" in texts
    assert [name for name, text in texts.items() if not (text or "").strip().endswith(".")] == []


def test_help_imports_nothing_heavy():
    code = "import sys, pawl.cli.main as cli; cli.app(['--help'], standalone_mode=False); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    heavy = {
        "babel",
        "cel",
        "fastapi",
        "httpx2",
        "junitparser",
        "pydantic",
        "rich",
        "sqlalchemy",
        "pawl.runtime.system",
    }

    assert "Commands for operators:" in printed
    assert not heavy & set(printed.splitlines()[-1].split())
