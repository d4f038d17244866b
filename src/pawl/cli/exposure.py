"""`pawl policy exposure`."""

from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, decode_text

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
    from pawl.cli.policy_reports import show_exposure
    from pawl.operations.policy.exposure import Exposure, analyse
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
        show_exposure(found, " new" if accepted else "")
    raise typer.Exit(1 if found.is_open else 0)
