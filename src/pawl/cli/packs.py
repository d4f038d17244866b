"""`pawl policy add`."""

from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder

app = typer.Typer()


@app.command()
def add(
    pack: Annotated[str, typer.Argument(help="read-only, four-eyes-payments, outbound-messages or business-hours.")],
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Copy a pack of rules, with its test cases, into policies/. A running server puts it in force."""
    from pawl.cli import output
    from pawl.operations.packs import add_pack

    files = [str(path) for path in add_pack(workspace.resolve(), pack)]
    if as_json:
        return output.emit({"files": files})
    return output.say(f"Wrote {' and '.join(files)}.\nFit them to your tools, then run `pawl policy test`.")
