"""Arguments and options that several commands share, and helpers that parse input and write output files."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from pawl.domain.errors import PawlError

Cursor = Annotated[str | None, typer.Option("--cursor", help="Continue from an earlier page.")]
Limit = Annotated[int, typer.Option("--limit", help="How many to show.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
JunitFile = Annotated[
    Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write the results to this file, as JUnit XML.")
]
MountedKeyFile = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="For a mounted key: where to write its next file.")
]


def parse_json(text: str, option: str) -> Any:
    """Parse an option's value as JSON, or raise a usage error that names the option."""
    from pawl.domain.values import InexactNumber, read_json

    try:
        return read_json(text)
    except InexactNumber as error:
        raise typer.BadParameter(f"{error}.", param_hint=option) from None
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"not JSON: {error}. Write it like '{{\"amount\": 80}}'.", param_hint=option) from None


def decode_text(data: bytes, source: str, option: str) -> str:
    from pawl.domain.text import decode

    try:
        return decode(data)
    except UnicodeDecodeError:
        raise typer.BadParameter(f"{source} is not UTF-8 text. Save it as UTF-8.", param_hint=option) from None


def write_out(chunks: Iterable[bytes], path: Path | None) -> None:
    """Write to standard output or, given a path, atomically to a file that only its owner can read."""
    from pawl.storage.files import write_atomically

    if path is None:
        sys.stdout.buffer.writelines(chunks)
        return
    try:
        if path.exists() and not path.is_file():  # a pipe or a device, which a rename would replace
            with path.open("wb") as stream:
                stream.writelines(chunks)
        else:
            write_atomically(path.resolve(), chunks)
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror}. Name another file."
        raise PawlError(message, code="file_unwritable") from None
