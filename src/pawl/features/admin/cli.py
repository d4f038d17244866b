"""Commands that make, check, serve, back up and migrate a workspace."""

import gc
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command

app = typer.Typer()

_STARTING_OBJECTS = 100_000
"""The garbage collector's threshold while a server starts.

It is high because imports leave little garbage, and collecting would slow the start.
"""

_NOT_RECORDED = "The database takes no writes, so its audit log does not show this backup."
_RETIRED_KEY = "The signing key was rotated after this backup. Rotate it again, and give auditors the new one."
_UNKNOWN_ERASURES = (
    "Pawl cannot know all that was erased after {:%Y-%m-%d %H:%M} UTC, so some may be back. "
    "Repeat the erasures that were made after that date, and check the legal holds."
)
_UNDONE_ERASURES = "What was erased after {:%Y-%m-%d %H:%M} UTC is back. Repeat the erasures that were no mistake."
_TO = "Move from SQLite to this empty PostgreSQL database. '${NAME}', in single quotes, reads the environment."


@app.command()
def demo(
    yes: Annotated[bool, Option("--yes", "-y", help="Approve as a second user, and exit.")] = False,
    port: Annotated[
        int, Option(min=0, max=65535, help="The console's port. If it is taken, a free one is used.")
    ] = 8080,
    folder: Annotated[
        Path, Option("--workspace", "-w", metavar="DIR", help="The demo's folder. It is made if it does not exist.")
    ] = Path("pawl-demo"),
) -> None:
    """Watch a real model work through two governed tasks, and decide its approval in the console."""
    import asyncio

    from pawl.features.admin.demo import run_demo

    raise typer.Exit(0 if asyncio.run(run_demo(folder.resolve(), yes, port)) else 1)


@command(app, without=["key", "tenant"])
def init(
    ctx: CommandContext,
    model_url: Annotated[str | None, Option(help="Use this OpenAI-compatible server, such as vLLM.")] = None,
    model: Annotated[str | None, Option(help="The model's name on that server.")] = None,
    small: Annotated[bool, Option("--small", help="Embed the small model, without asking Hugging Face.")] = False,
    example: Annotated[str, Option(metavar="NAME", help="Which example to start from.")] = "sales",
) -> None:
    """Make a workspace with an example agent."""
    from pawl.features.admin.service import init_workspace

    note = init_workspace(ctx.workspace, url=model_url, name=model, small=small, example=example)
    if ctx.as_json:
        return output.emit({"workspace": str(ctx.workspace.resolve()), "model": note})
    output.say(f"Made a workspace in {ctx.workspace.resolve()}.", "green")
    output.say(f"{note} That is written in pawl.yaml.")
    if example.lower() != "sales":
        return output.say("\nIts README.md says what to try.")
    return output.say(
        '\nIn that folder, try:\n  pawl doctor\n  pawl run sales "Check the west region\'s sales for 2026-10."'
    )


@command(app, without=["key", "tenant"])
def check(
    ctx: CommandContext,
    schemas: Annotated[Path | None, Option(metavar="DIR", help="Where to write the editors' schemas.")] = None,
) -> None:
    """Report every error in the workspace's files. Exits with 1 if there is any.

    It imports the Python tools, and writes the files' JSON Schemas to .pawl/schemas, for editors.
    It also warns of what is allowed but risky, such as a model that is shown too many tools, or a
    certificate that is about to expire.
    """
    from pawl.features.admin.service import check_golden_sets, check_workspace, describe, publish_schemas
    from pawl.features.policy.service import server_warnings
    from pawl.workspace.model import WorkspaceError

    try:
        loaded = check_workspace(ctx.workspace.resolve())
        faults = check_golden_sets(loaded)
    except WorkspaceError as error:
        loaded, faults = None, error.errors
    warnings = (*loaded.warnings, *server_warnings(loaded)) if loaded else ()
    folder = publish_schemas(ctx.workspace, schemas)
    if ctx.as_json:
        found = {"faults": [asdict(fault) for fault in faults], "warnings": [asdict(fault) for fault in warnings]}
        output.emit({"ok": not faults, **found, "schemas": folder and str(folder)})
    else:
        for fault in faults:
            output.say(output.one_line(str(fault)), "red")
        for warning in warnings:
            output.say(f"{warning.file}:{warning.line}: warning: {warning.message}", "yellow")
        output.say(f"No faults: {describe(loaded)}" if loaded and not faults else f"{len(faults)} to mend.")
    raise typer.Exit(1 if faults else 0)


@command(app, without=["key", "tenant"])
def doctor(ctx: CommandContext) -> None:
    """Probe the files, the database, the keys, masking, OPA, and each tool, MCP server and model.

    Exits with 1 if a probe fails.
    """
    import asyncio

    from pawl.features.admin.doctor import Diagnosis, diagnose

    async def examine() -> list[Diagnosis]:
        findings = []
        async for finding in diagnose(ctx.workspace.resolve()):
            findings.append(finding)
            if not ctx.as_json:
                mark, style = ("ok  ", "") if finding.ok else ("FAIL", "red")
                output.say(f"{mark} {finding.subject}: {finding.detail}", style)
                for advice in finding.advice:
                    output.say(f"     {advice}", "yellow")
        return findings

    findings = asyncio.run(examine())
    healthy = all(finding.ok for finding in findings)
    if ctx.as_json:
        output.emit({"ok": healthy, "findings": [asdict(finding) for finding in findings]})
    raise typer.Exit(0 if healthy else 1)


@command(app, without=["key", "tenant", "as_json"])
def serve(
    ctx: CommandContext,
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")] = 8080,
    host: Annotated[
        str, Option(help="The address to listen on. Put TLS in front before you open it beyond this machine.")
    ] = "127.0.0.1",
    no_worker: Annotated[bool, Option("--no-worker", help="Leave runs to `pawl worker`. It needs PostgreSQL.")] = False,
) -> None:
    """Serve the HTTP API and the console, and execute agent runs."""
    _serve(ctx.workspace, host, port, api=True, worker=not no_worker)


@command(app, without=["key", "tenant", "as_json"])
def worker(
    ctx: CommandContext,
    port: Annotated[int, Option(min=0, max=65535, help="The port for probes and metrics. 0 takes a free one.")] = 8081,
    host: Annotated[str, Option(help="The address for probes and metrics.")] = "127.0.0.1",
) -> None:
    """Execute agent runs alongside other workers, without serving the API. It needs PostgreSQL."""
    _serve(ctx.workspace, host, port, api=False, worker=True)


def _serve(workspace: Path, host: str, port: int, *, api: bool, worker: bool) -> None:
    gc.set_threshold(_STARTING_OBJECTS)
    import asyncio

    from pawl.api import server
    from pawl.cli.logs import configure_logs
    from pawl.runtime.system import System

    with System(workspace) as system:
        configure_logs("INFO", system.gateway.scanner.redact)
        asyncio.run(server.serve(system, host, port, api=api, worker=worker))


@command(app, without=["key", "tenant"])
def backup(ctx: CommandContext, file: Annotated[Path, Argument(help="The file to write.")]) -> None:
    """Copy the database and its keys to one file. The file is not encrypted."""
    from pawl.cli.logs import configure_logs
    from pawl.features.admin.backup import back_up

    configure_logs("WARNING")
    made = back_up(ctx.workspace.resolve(), file.absolute())
    held = "the keys" if made.keys else "no key in the clear"
    if len(made.keys) == 1:
        held = f"the {made.keys[0]} key"
    note = "" if made.recorded else f" {_NOT_RECORDED}"
    ctx.print_line(made, f"Wrote {made.bytes:,} bytes to {made.path}. It holds {held}, and is not encrypted.{note}")


@command(app, without=["key", "tenant"])
def restore(
    ctx: CommandContext,
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="A file that `pawl backup` wrote.")],
    replace: Annotated[bool, Option("--replace", help="Replace a database that is not empty.")] = False,
    keep_keys: Annotated[
        bool, Option("--keep-keys", help="Keep the backup's API keys valid, even those that were revoked since.")
    ] = False,
    lost_vault_key: Annotated[
        bool, Option("--lost-vault-key", help="The vault's key is lost: restore without the masked values.")
    ] = False,
    undo_erasures: Annotated[
        bool, Option("--undo-erasures", help="Bring back what was erased after the backup.")
    ] = False,
    checkpoint: Annotated[
        list[Path] | None,
        Option(help="A checkpoint that is newer than the backup, to record how many events were lost."),
    ] = None,
) -> None:
    """Restore the database from a backup, with everything paused."""
    from pawl.cli.logs import configure_logs
    from pawl.features.admin import restore as operation

    configure_logs("WARNING")
    done = operation.restore(
        ctx.workspace.resolve(),
        file,
        replace=replace,
        keep_keys=keep_keys,
        lost_vault_key=lost_vault_key,
        undo_erasures=undo_erasures,
        checkpoints=checkpoint or (),
    )
    erasures = done.erasures
    warning = _UNDONE_ERASURES if undo_erasures else _UNKNOWN_ERASURES
    by_place = ", ".join(f"{place}: {count}" for place, count in erasures.erased.items())
    ctx.print_fields(
        done,
        ("restored", done.backup),
        ("what it replaced", done.replaced),
        *(
            ("gap", f"{gap.tenant}: the lost log had {gap.lost_through} events, the backup {gap.restored}")
            for gap in done.gaps
        ),
        ("warning", _RETIRED_KEY if done.signing_key_retired else None),
        ("erasures repeated", f"{sum(erasures.erased.values())} ({by_place})" if by_place else 0),
        ("warning", None if erasures.all_known else warning.format(done.made_at)),
        *(("warning", f"{each} had been erased, and is back. Erase it again.") for each in erasures.failed),
        *(
            ("warning", f"The document {each} is back with a text that had been replaced. Add it again.")
            for each in erasures.outdated_documents
        ),
        ("legal holds placed", erasures.holds_placed or None),
        ("legal holds released", erasures.holds_released or None),
        ("keys revoked", done.keys_revoked),
        ("runs held", done.runs_held),
        ("next", "pawl audit verify"),
        ("then", "make new keys, and set again the switches that came after the backup"),
        ("limits closed", ", ".join(done.limits_closed)),
        ("then", "enter what was spent since the backup: see `pawl totals list`" if done.limits_closed else None),
        ("then", f"pawl resume {done.switch}"),
        ("then", "check each of `pawl runs --status paused`, and resume or kill it" if done.runs_held else None),
    )


@command(app, without=["key", "tenant"])
def migrate(ctx: CommandContext, to: Annotated[str | None, Option(metavar="URL", help=_TO)] = None) -> None:
    """Bring the database's tables up to date, or move to PostgreSQL.

    A move is atomic. It is refused while the SQLite database is in use, or if the destination already has a journal.
    """
    from pawl.cli.logs import configure_logs
    from pawl.features.admin.migration import move_to_postgres, upgrade_schema

    configure_logs("WARNING")
    if to is None:
        upgrade = upgrade_schema(ctx.workspace.resolve())
        change = "as it was" if upgrade.found == upgrade.revision else f"and was {upgrade.found or 'empty'}"
        return ctx.print_line(upgrade, f"The database is at revision {upgrade.revision}, {change}.")
    move = move_to_postgres(ctx.workspace.resolve(), to)
    return ctx.print_fields(
        move,
        ("moved", f"{move.events:,} events, to {move.destination}"),
        *(("verified", f"{each.tenant}: size {each.size}, root {each.root}") for each in move.checkpoints),
        ("next", "name that database in pawl.yaml, as `database: ${DATABASE_URL}`, and start Pawl"),
        ("then", f"take a backup, and delete {move.left_behind}: erasure no longer reaches it"),
    )


@command(app, "key-stores", without=["key", "tenant"])
def key_stores(
    ctx: CommandContext,
    action: Annotated[
        Literal["list", "move"],
        Argument(metavar="[list|move]", help="list tests each key where it is. move puts it where pawl.yaml says."),
    ] = "list",
    folder: Annotated[
        Path | None, Option("--output", "-o", metavar="FOLDER", help="Where to write files for you to mount.")
    ] = None,
) -> None:
    """Test the signing key and the vault's key, or move them to the stores that pawl.yaml names."""
    from pawl.features.admin.key_stores import examine_keys, move_keys

    if action == "list" and folder:
        raise typer.BadParameter("only move writes files. Leave it out.", param_hint="--output")
    reports = list(move_keys(ctx.system, folder) if action == "move" else examine_keys(ctx.gateway))
    if ctx.as_json:
        output.emit({"items": [report.model_dump() for report in reports]})
    else:
        for report in reports:
            output.say(f"{report.key}: {report.detail}", "" if report.ok else "red")
    raise typer.Exit(0 if all(report.ok for report in reports) else 1)
