"""Commands that make, check and serve a workspace."""

import gc
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from pawl.cli.options import HERE, AsJson, Folder, open_workspace

app = typer.Typer()

_STARTING_OBJECTS = 100_000
"""Between two collections, until it serves. Imports leave little garbage, and searching for it delays the start."""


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

    from pawl.features.admin.demo import run_demo

    raise typer.Exit(0 if asyncio.run(run_demo(folder.resolve(), yes, port)) else 1)


@app.command()
def init(
    model_url: Annotated[str | None, typer.Option(help="Use this OpenAI-compatible server, such as vLLM.")] = None,
    model: Annotated[str | None, typer.Option(help="The model's name on that server.")] = None,
    small: Annotated[bool, typer.Option("--small", help="Embed the small model, without asking the hub.")] = False,
    example: Annotated[str, typer.Option(metavar="NAME", help="Which example to start from.")] = "sales",
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Make a workspace with an example agent."""
    from pawl.cli import output
    from pawl.features.admin.doctor import init_workspace

    note = init_workspace(workspace, url=model_url, name=model, small=small, example=example)
    if as_json:
        return output.emit({"workspace": str(workspace.resolve()), "model": note})
    output.say(f"Made a workspace in {workspace.resolve()}.", "green")
    output.say(f"{note} That is written in pawl.yaml.")
    if example.lower() != "sales":
        return output.say("\nIts README.md says what to try.")
    return output.say(
        '\nIn that folder, try:\n  pawl doctor\n  pawl run sales "Check the west region\'s sales for 2026-10."'
    )


@app.command()
def check(
    schemas: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write the editors' schemas.")] = None,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Report every fault in the workspace's files.

    It also writes their JSON Schemas to .pawl/schemas, for editors.
    """
    from pawl.cli import output
    from pawl.features.admin.doctor import check_golden_sets, check_workspace, describe, publish_schemas
    from pawl.features.policy.service import server_warnings
    from pawl.workspace.model import WorkspaceError

    try:
        loaded = check_workspace(workspace.resolve())
        faults = check_golden_sets(loaded)
    except WorkspaceError as error:
        loaded, faults = None, error.faults
    warnings = (*loaded.warnings, *server_warnings(loaded)) if loaded else ()
    folder = publish_schemas(workspace, schemas)
    if as_json:
        found = {"faults": [asdict(fault) for fault in faults], "warnings": [asdict(fault) for fault in warnings]}
        output.emit({"ok": not faults, **found, "schemas": folder and str(folder)})
    else:
        for fault in faults:
            output.say(output.one_line(str(fault)), "red")
        for warning in warnings:
            output.say(f"{warning.file}:{warning.line}: warning: {warning.message}", "yellow")
        output.say(f"No faults: {describe(loaded)}" if loaded and not faults else f"{len(faults)} to mend.")
    raise typer.Exit(1 if faults else 0)


@app.command()
def doctor(workspace: Folder = HERE, as_json: AsJson = False) -> None:
    """Probe the files, the database, the keys, masking, OPA, and each tool, MCP server and model."""
    import asyncio

    from pawl.cli import output
    from pawl.features.admin.doctor import Finding, diagnose

    async def examine() -> list[Finding]:
        findings = []
        async for finding in diagnose(workspace.resolve()):
            findings.append(finding)
            if not as_json:
                mark, style = ("ok  ", "") if finding.ok else ("FAIL", "red")
                output.say(f"{mark} {finding.subject}: {finding.detail}", style)
                for advice in finding.advice:
                    output.say(f"     {advice}", "yellow")
        return findings

    findings = asyncio.run(examine())
    healthy = all(finding.ok for finding in findings)
    if as_json:
        output.emit({"ok": healthy, "findings": [asdict(finding) for finding in findings]})
    raise typer.Exit(0 if healthy else 1)


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8080,
    host: Annotated[str, typer.Option(help="Put TLS in front before you open it beyond this machine.")] = "127.0.0.1",
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave runs to `pawl worker`. On PostgreSQL.")] = False,
    workspace: Folder = HERE,
) -> None:
    """Serve the HTTP API and advance runs."""
    _serve(workspace, host, port, api=True, worker=not no_worker)


@app.command()
def worker(
    port: Annotated[int, typer.Option(min=0, max=65535, help="For probes and metrics. 0 takes a free one.")] = 8081,
    host: Annotated[str, typer.Option(help="Where probes and metrics are answered.")] = "127.0.0.1",
    workspace: Folder = HERE,
) -> None:
    """Advance runs beside other workers, on PostgreSQL. It has no API."""
    _serve(workspace, host, port, api=False, worker=True)


def _serve(workspace: Path, host: str, port: int, *, api: bool, worker: bool) -> None:
    gc.set_threshold(_STARTING_OBJECTS)
    import asyncio

    from pawl.api import server
    from pawl.cli.logs import configure_logs
    from pawl.runtime.system import System

    with System(workspace) as system:
        configure_logs("INFO", system.gateway.scanner.redact)
        asyncio.run(server.serve(system, host, port, api=api, worker=worker))


# MERGED Commands that back the database up and bring it back.

_NOT_RECORDED = "The database takes no writes, so its audit log does not show this backup."
_RETIRED_KEY = "The signing key was rotated after this backup. Rotate it again, and give auditors the new one."
_UNKNOWN_ERASURES = (
    "Pawl cannot know all that was erased after {:%Y-%m-%d %H:%M} UTC, so some may be back. "
    "Repeat the erasures that were made after that date, and check the legal holds."
)
_UNDONE_ERASURES = "What was erased after {:%Y-%m-%d %H:%M} UTC is back. Repeat the erasures that were no mistake."


@app.command()
def backup(file: Path, workspace: Folder = HERE, as_json: AsJson = False) -> None:
    """Copy the database and its keys to one file."""
    from pawl.cli import output
    from pawl.cli.logs import configure_logs
    from pawl.features.admin.backup import back_up

    configure_logs("WARNING")
    made = back_up(workspace.resolve(), file.absolute())
    if as_json:
        return output.emit(made)
    held = "the keys" if made.keys[1:] else f"the {made.keys[0]} key" if made.keys else "no key in the clear"
    note = "" if made.recorded else f" {_NOT_RECORDED}"
    return output.say(f"Wrote {made.bytes:,} bytes to {made.path}. It holds {held}, and is not encrypted.{note}")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    replace: Annotated[bool, typer.Option("--replace", help="Replace a database that is not empty.")] = False,
    keep_keys: Annotated[bool, typer.Option("--keep-keys", help="Keep API keys, even those revoked since.")] = False,
    lost_vault_key: Annotated[bool, typer.Option("--lost-vault-key", help="Go on without masked values.")] = False,
    undo_erasures: Annotated[bool, typer.Option("--undo-erasures", help="Bring back what was erased since.")] = False,
    checkpoint: Annotated[list[Path] | None, typer.Option(help="A newer checkpoint, to record the gap to.")] = None,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Go back to a backup, with everything paused."""
    from pawl.cli import output
    from pawl.cli.logs import configure_logs
    from pawl.features.admin import restore as operation

    configure_logs("WARNING")
    done = operation.restore(
        workspace.resolve(),
        file,
        replace=replace,
        keep_keys=keep_keys,
        lost_vault_key=lost_vault_key,
        undo_erasures=undo_erasures,
        checkpoints=checkpoint or (),
    )
    if as_json:
        return output.emit(done)
    erasures, warning = done.erasures, _UNDONE_ERASURES if undo_erasures else _UNKNOWN_ERASURES
    by_place = ", ".join(f"{place}: {count}" for place, count in erasures.erased.items())
    return output.fields(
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


# MERGED The command that brings the tables up to date, or moves them to PostgreSQL.

_TO = "Move from SQLite to this empty PostgreSQL database. '${NAME}', in single quotes, reads the environment."


@app.command()
def migrate(
    to: Annotated[str | None, typer.Option(metavar="URL", help=_TO)] = None,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Bring the database's tables up to date, or move to PostgreSQL."""
    from pawl.cli import output
    from pawl.cli.logs import configure_logs
    from pawl.features.admin.migration import move_to_postgres, upgrade_schema

    configure_logs("WARNING")
    if to is None:
        upgrade = upgrade_schema(workspace.resolve())
        if as_json:
            return output.emit(upgrade)
        change = "as it was" if upgrade.found == upgrade.revision else f"and was {upgrade.found or 'empty'}"
        return output.say(f"The database is at revision {upgrade.revision}, {change}.")
    move = move_to_postgres(workspace.resolve(), to)
    if as_json:
        return output.emit(move)
    return output.fields(
        ("moved", f"{move.events:,} events, to {move.destination}"),
        *(("verified", f"{each.tenant}: size {each.size}, root {each.root}") for each in move.checkpoints),
        ("next", "name that database in pawl.yaml, as `database: ${DATABASE_URL}`, and start Pawl"),
        ("then", f"take a backup, and delete {move.left_behind}: erasure no longer reaches it"),
    )


# MERGED The command for where the signing key and the vault's key live.

ToMount = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="For a mounted key: where to write its next file.")
]


@app.command("key-stores")
def key_stores(
    action: Annotated[Literal["list", "move"], typer.Argument(metavar="[list|move]")] = "list",
    folder: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write files for you to mount.")
    ] = None,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Try the signing key and the vault's key, or move them to where pawl.yaml wants them."""
    from pawl.cli import output
    from pawl.features.admin.key_stores import examine_keys, move_keys

    if action == "list" and folder:
        raise typer.BadParameter("only move writes files. Leave it out.", param_hint="--output")
    with open_workspace(workspace, None, None) as (system, _):
        reports = list(move_keys(system, folder) if action == "move" else examine_keys(system.gateway))
    if as_json:
        output.emit({"items": [report.model_dump() for report in reports]})
    else:
        for report in reports:
            output.say(f"{report.key}: {report.detail}", "" if report.ok else "red")
    raise typer.Exit(0 if all(report.ok for report in reports) else 1)
