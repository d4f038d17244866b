"""Commands for masked values."""

import sys
from typing import Annotated

import typer

from pawl.cli.key_stores import ToMount
from pawl.cli.options import HERE, AsJson, Folder, Key, RunId, Tenant, acting, decode_text

app = typer.Typer(help="See, erase and re-encrypt the values behind tokens.", no_args_is_help=True)


@app.command()
def reveal(
    run_id: RunId,
    tokens: Annotated[list[str] | None, typer.Argument(metavar="[TOKEN]...", help="Such as EMAIL_1.")] = None,
    reason: Annotated[str, typer.Option(help="Why. It is recorded in the run.")] = "",
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show the values behind a run's tokens. By default, all that you may see."""
    from pawl.cli import output
    from pawl.operations import reveals

    with acting(workspace, key, tenant) as (system, user):
        revealed = reveals.reveal(system, user, run_id, tokens or None, reason)
    if as_json:
        return output.emit(revealed)
    nothing = "It has no value that you may see. A role's 'reveals' in pawl.yaml clears it for more."
    return output.table(("token", "value"), list(revealed.values.items()), empty=nothing)


@app.command()
def erase(
    value: Annotated[
        list[str] | None, typer.Option(help="An address, a number or a name. With -, each line of standard input.")
    ] = None,
    supplier: Annotated[str | None, typer.Option("--user", help="Instead: every value that this user typed.")] = None,
    reason: Annotated[str, typer.Option(help="Why. It is kept for ever.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say which runs hold them.")] = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Destroy a person's values in every run. It cannot be undone, and the audit log still verifies."""
    from pawl.cli import output
    from pawl.operations.vault import erase_values

    if bool(value) == (supplier is not None):
        raise typer.BadParameter("give either --value or --user.")
    if not (dry_run or reason.strip()):
        raise typer.BadParameter("say why, for those who find the values gone.", param_hint="--reason")
    lines = (
        decode_text(sys.stdin.buffer.read(), "standard input", "--value").splitlines() if "-" in (value or ()) else []
    )
    values = [each for each in value or () if each != "-"] + [line for line in lines if line.strip()]
    with acting(workspace, key, tenant) as (system, user):
        report = erase_values(system, user, reason, values=values, supplier=supplier, dry_run=dry_run)
    if as_json:
        output.emit(report)
    else:
        output.fields(
            ("would erase" if dry_run else "erased", f"{report.values} value{'s' * (report.values != 1)}"),
            *(("in", run_id) for run_id in report.runs),
            ("remembered items", report.memories or None),
            ("under a legal hold", report.held or None),
        )
    if not report.purged:
        problem = "A long read or a full disk has kept them, encrypted, in SQLite's files. Run this again after it."
        output.say(problem, "red", stderr=True)
        raise typer.Exit(1)


@app.command()
def rotate(
    lost: Annotated[bool, typer.Option("--lost", help="The key is gone for good: go on without its values.")] = False,
    to_mount: ToMount = None,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Encrypt every value under a new key, and destroy the old one."""
    from pawl.cli import output
    from pawl.operations.vault import rotate_key

    with acting(workspace, None, None) as (system, _):
        rotation = rotate_key(system, lost=lost, output=to_mount)
    if as_json:
        return output.emit(rotation)
    again = "" if rotation.finished else ", wait until every server has it, and run this again"
    return output.fields(
        ("key", rotation.key),
        ("values", rotation.resealed if rotation.finished else None),
        ("could not be opened", rotation.unreadable or None),
        ("documents to add again", rotation.unreadable_documents or None),
        ("next", f"mount {to_mount}{again}" if to_mount else None),
    )
