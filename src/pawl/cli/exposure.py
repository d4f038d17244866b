"""`pawl policy exposure`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, decode_text

if TYPE_CHECKING:
    from pawl.operations.exposure import Exposure

app = typer.Typer()


@app.command()
def exposure(
    accepted: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="An earlier --json. Only what is new is listed.")
    ] = None,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """List what a hijacked model could do with no person involved, and where confidential data could go.

    It needs no database and no credentials. Exits 1 if anything listed needs no approval.
    """
    from pawl.cli import output
    from pawl.operations.exposure import Exposure, analyse
    from pawl.workspace.offline import load_offline

    found = analyse(load_offline(workspace.resolve()))
    if accepted:
        text = decode_text(accepted.read_bytes(), str(accepted), "--accepted")
        try:
            found = found.beyond(Exposure.model_validate_json(text))
        except ValueError:
            problem = f"{accepted} is not a report. Make one with `pawl policy exposure --json`."
            raise typer.BadParameter(problem, param_hint="--accepted") from None
    if as_json:
        output.emit(found)
    else:
        _show(found, " new" if accepted else "")
    raise typer.Exit(1 if found.is_open else 0)


def _show(found: "Exposure", new: str) -> None:
    from pawl.cli import output

    for effect in found.effects:
        output.say(f"{effect.agent}: {effect.tool} ({effect.effect}) needs no person", "yellow")
        output.fields(
            ("  allowed by", ", ".join(effect.rules)),
            ("  only if", " && ".join(effect.only_if) or "(nothing holds for every such call)"),
            *(("  total", total) for total in effect.totals),
            ("  gets values in", ", ".join(effect.reveals) or None),
        )
    if not found.effects:
        output.say(f"No{new} effect can happen without a person.", "green")
    output.say()
    for leak in found.leaks:
        way = f"{leak.source or 'its task'} ({leak.classification}) → {leak.destination or 'its answer to the public'}"
        guard = "needs no person" if leak.unattended else "needs an approval"
        output.say(f"{leak.agent}: {way} {guard}", "red" if leak.unattended else "")
        if leak.only_if:
            output.fields(("  only if", " && ".join(leak.only_if)))
    if not found.leaks:
        output.say(f"No{new} path leads out from data that is labelled confidential or restricted.", "green")
