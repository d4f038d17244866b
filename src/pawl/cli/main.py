"""The `pawl` command."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

import pawl
from pawl.cli import (
    access_review,
    alerts,
    approvals,
    artifacts,
    audit,
    backup,
    baselines,
    console,
    control,
    cover,
    erasure,
    evaluations,
    importing,
    issuer,
    key_stores,
    keys,
    knowledge,
    masking,
    memory,
    migrating,
    overview,
    pins,
    policy,
    proposals,
    quotas,
    replay,
    retention,
    review,
    runs,
    search,
    siem,
    stopping,
    totals,
    users,
    vault,
    versions,
    webhooks,
    workspace,
)
from pawl.domain.errors import PawlError

app = typer.Typer(
    name="pawl",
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


@app.command()
def demo(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve as a second user, and exit.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The console's. If it is taken, a free one.")] = 8080,
    folder: Annotated[Path, typer.Option("--workspace", "-w", metavar="DIR", help="Made if need be.")] = Path(
        "pawl-demo"
    ),
) -> None:
    """Watch a real model work through two governed tasks, and decide its approval in the console."""
    import asyncio

    from pawl.cli.demo import run_demo

    raise typer.Exit(0 if asyncio.run(run_demo(folder.resolve(), yes, port)) else 1)


for commands in (
    *(workspace, console, runs, artifacts, approvals, cover, stopping, control, overview, quotas, webhooks, backup),
    *(baselines, alerts, review, evaluations, versions, replay),
    *(proposals, erasure, access_review, siem, issuer, key_stores, migrating),
):
    app.add_typer(commands.app)
app.add_typer(control.takeover, name="takeover")
app.add_typer(policy.app, name="policy")
app.add_typer(totals.app, name="totals")
pins.app.add_typer(importing.app)
app.add_typer(pins.app, name="tools")
app.add_typer(knowledge.app, name="knowledge")
app.add_typer(masking.app, name="masking")
app.add_typer(memory.app, name="memory")
app.add_typer(keys.app, name="keys")
app.add_typer(users.app, name="users")
app.add_typer(vault.app, name="vault")
audit.app.add_typer(search.app)
audit.app.add_typer(retention.app)
app.add_typer(audit.app, name="audit")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks a character must not cost the output
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (PawlError, OSError) as error:
        from pawl.cli import output

        if "--json" in sys.argv:
            output.emit({"error": str(error)})
        output.say(str(error), "red", stderr=True)
        sys.exit(1)
