"""The command for where the signing key and the vault's key live."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pawl.cli.options import HERE, AsJson, Folder, acting

app = typer.Typer()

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
    from pawl.operations.installation.key_stores import examine_keys, move_keys

    if action == "list" and folder:
        raise typer.BadParameter("only move writes files. Leave it out.", param_hint="--output")
    with acting(workspace, None, None) as (system, _):
        reports = list(move_keys(system, folder) if action == "move" else examine_keys(system))
    if as_json:
        output.emit({"items": [report.model_dump() for report in reports]})
    else:
        for report in reports:
            output.say(f"{report.key}: {report.detail}", "" if report.ok else "red")
    raise typer.Exit(0 if all(report.ok for report in reports) else 1)
