"""`pawl masking`."""

from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import AsJson

app = typer.Typer(help="Set up the detection of personal data.", no_args_is_help=True)


@app.command()
def download(
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, Pawl's Python environment.")] = None,
    as_json: AsJson = False,
) -> None:
    """Install the model that finds names in free text.

    It downloads 430 MB from Hugging Face and keeps 200 MB. It needs the extra `presidio`.
    """
    import json

    from pawl.cli import output
    from pawl.operations.installation.masking import download_name_model

    folder = download_name_model(to and to.resolve())
    if as_json:
        return output.emit({"folder": str(folder)})
    setting = f"{{model: {json.dumps(str(folder), ensure_ascii=False)}}}" if to else "true"
    output.say(f"The name model is in {folder}.", "green")
    return output.say(f"To use it, put this in pawl.yaml:\n\nmasking:\n  presidio: {setting}\n  restrict: []")
