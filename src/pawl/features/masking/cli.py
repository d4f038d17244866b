"""Commands for masked values (`pawl vault`) and for the model that detects names (`pawl masking`)."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.cli.options import MountedKeyFile, RunId
from pawl.features.erasure.cli import NOT_PURGED, Values, read_values, show_groups

vault_app = typer.Typer(
    name="vault", help="See, erase and re-encrypt the values behind placeholders.", no_args_is_help=True
)
masking_app = typer.Typer(name="masking", help="Set up the detection of personal data.", no_args_is_help=True)


@command(vault_app)
def reveal(
    ctx: CommandContext,
    run_id: RunId,
    tokens: Annotated[
        list[str] | None, Argument(metavar="[PLACEHOLDER]...", help="The placeholders to reveal, such as EMAIL_1.")
    ] = None,
    reason: Annotated[str, Option(help="Why. It is recorded in the run.")] = "",
) -> None:
    """Show the values behind a run's placeholders. By default, all that you may see."""
    from pawl.features.masking import reveals

    revealed = reveals.reveal(ctx.system, ctx.caller, run_id, tokens or None, reason)
    nothing = "It has no value that you may see. A role's 'reveals' in pawl.yaml clears it for more."
    ctx.print_table(revealed, ("placeholder", "value"), list(revealed.values.items()), nothing)


@command(vault_app)
def erase(
    ctx: CommandContext,
    value: Values = None,
    supplier: Annotated[
        str | None, Option("--user", help="Instead, erase every masked value that this user typed.")
    ] = None,
    reason: Annotated[str, Option(help="Why, for the audit log. Required, except in a dry run.")] = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Only say which runs hold the values.")] = False,
) -> None:
    """Destroy masked values only, and list where they remain. To erase a person completely, use `pawl erase`."""
    from pawl.features.erasure.masked_values import erase_values

    if bool(value) == (supplier is not None):
        raise typer.BadParameter("give either --value or --user.")
    if not (dry_run or reason.strip()):
        raise typer.BadParameter("say why, for those who find the values gone.", param_hint="--reason")
    values = read_values(value)
    report = erase_values(ctx.system, ctx.caller, reason, values=values, supplier=supplier, dry_run=dry_run)
    if ctx.as_json:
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


@command(vault_app, without=["key", "tenant"])
def rotate(
    ctx: CommandContext,
    lost: Annotated[bool, Option("--lost", help="The old key is lost for good: go on without its values.")] = False,
    to_mount: MountedKeyFile = None,
) -> None:
    """Encrypt every masked value under a new key, and destroy the old key."""
    from pawl.features.masking.key_rotation import rotate_key

    rotation = rotate_key(ctx.system, lost=lost, output=to_mount)
    again = "" if rotation.finished else ", wait until every server has it, and run this again"
    ctx.print_fields(
        rotation,
        ("key", rotation.key),
        ("values", rotation.resealed if rotation.finished else None),
        ("could not be opened", rotation.unreadable or None),
        ("documents to add again", rotation.unreadable_documents or None),
        ("next", f"mount {to_mount}{again}" if to_mount else None),
    )


@command(masking_app, without=["workspace", "key", "tenant"])
def download(
    ctx: CommandContext,
    to: Annotated[
        Path | None, Option(metavar="DIR", help="Where to install it. By default, in Pawl's Python environment.")
    ] = None,
) -> None:
    """Install the model that finds names in free text.

    It downloads 430 MB from Hugging Face and keeps 200 MB. It needs the extra `presidio`.
    """
    import json

    from pawl.features.masking.name_model import download_name_model

    folder = download_name_model(to and to.resolve())
    if ctx.as_json:
        return output.emit({"folder": str(folder)})
    setting = f"{{model: {json.dumps(str(folder), ensure_ascii=False)}}}" if to else "true"
    output.say(f"The name model is in {folder}.", "green")
    return output.say(f"To use it, put this in pawl.yaml:\n\nmasking:\n  presidio: {setting}\n  restrict: []")
