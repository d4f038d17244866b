"""Commands that back the database up and bring it back."""

from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder

app = typer.Typer()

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
    from pawl.operations.installation.backup import back_up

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
    from pawl.operations.installation import restore as operation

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
