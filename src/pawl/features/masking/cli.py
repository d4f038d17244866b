"""Commands for masked values."""

from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, Key, RunId, Tenant, open_workspace
from pawl.features.admin.cli import ToMount
from pawl.features.erasure.cli import NOT_PURGED, Values, read_values, show_groups

app = typer.Typer(name="vault", help="See, erase and re-encrypt the values behind placeholders.", no_args_is_help=True)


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
    """Show the values behind a run's placeholders. By default, all that you may see."""
    from pawl.cli import output
    from pawl.features.masking import reveals

    with open_workspace(workspace, key, tenant) as (system, user):
        revealed = reveals.reveal(system, user, run_id, tokens or None, reason)
    if as_json:
        return output.emit(revealed)
    nothing = "It has no value that you may see. A role's 'reveals' in pawl.yaml clears it for more."
    return output.table(("placeholder", "value"), list(revealed.values.items()), empty=nothing)


@app.command()
def erase(
    value: Values = None,
    supplier: Annotated[str | None, typer.Option("--user", help="Instead: every value that this user typed.")] = None,
    reason: Annotated[str, typer.Option(help="Why.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say which runs hold them.")] = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Destroy masked values only, and list where they remain. To erase a person completely, use `pawl erase`."""
    from pawl.cli import output
    from pawl.features.erasure.masked_values import erase_values

    if bool(value) == (supplier is not None):
        raise typer.BadParameter("give either --value or --user.")
    if not (dry_run or reason.strip()):
        raise typer.BadParameter("say why, for those who find the values gone.", param_hint="--reason")
    values = read_values(value)
    with open_workspace(workspace, key, tenant) as (system, user):
        report = erase_values(system, user, reason, values=values, supplier=supplier, dry_run=dry_run)
    if as_json:
        output.emit(report)
    else:
        output.fields(
            ("would erase" if dry_run else "erased", f"{report.values} value{'s' * (report.values != 1)}"),
            *(("in", run_id) for run_id in report.runs),
            ("remembered items", report.memories or None),
        )
        show_groups("would remain" if dry_run else "remains", report.remaining)
        if supplier is not None:
            output.say("Text that was never masked is still there. `pawl erase --user` destroys it.", "dim")
    if not report.purged:
        output.say(NOT_PURGED, "red", stderr=True)
    if not report.purged or (report.remaining and not dry_run):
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
    from pawl.features.masking.key_rotation import rotate_key

    with open_workspace(workspace, None, None) as (system, _):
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


# MERGED `pawl masking`.
masking_app = typer.Typer(name="masking", help="Set up the detection of personal data.", no_args_is_help=True)


@masking_app.command()
def download(
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, Pawl's Python environment.")] = None,
    as_json: AsJson = False,
) -> None:
    """Install the model that finds names in free text.

    It downloads 430 MB from Hugging Face and keeps 200 MB. It needs the extra `presidio`.
    """
    import json

    from pawl.cli import output
    from pawl.features.masking.name_model import download_name_model

    folder = download_name_model(to and to.resolve())
    if as_json:
        return output.emit({"folder": str(folder)})
    setting = f"{{model: {json.dumps(str(folder), ensure_ascii=False)}}}" if to else "true"
    output.say(f"The name model is in {folder}.", "green")
    return output.say(f"To use it, put this in pawl.yaml:\n\nmasking:\n  presidio: {setting}\n  restrict: []")
