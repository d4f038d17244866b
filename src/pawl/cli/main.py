"""The `pawl` command."""

import io
import sys
from typing import Annotated

import typer

import pawl
from pawl import registry
from pawl.cli import output
from pawl.cli.help import RootGroup
from pawl.domain.errors import PawlError

app = typer.Typer(
    name="pawl",
    cls=RootGroup,
    help="Pawl runs agents under policy: the model proposes, policy decides, the journal remembers.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # rendering help through Rich would double the time that it takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pawl {pawl.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


for commands in registry.parts("commands"):
    app.add_typer(commands)


def main() -> None:
    """Run the command. An expected error is printed as a message, and the exit status is 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # escape characters that the terminal cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (PawlError, OSError) as error:
        output.error(error, as_json="--json" in sys.argv)
        sys.exit(1)
