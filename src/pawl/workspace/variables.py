"""`${NAME}` and `${file:PATH}`: values that come from outside a workspace's files."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pawl.domain.text import decode
from pawl.domain.values import Json
from pawl.workspace.credentials import names_a_credential

VARIABLE = re.compile(
    r"\$(?P<escaped>\$?)\{(?:file:(?!-)(?P<file>[^}]*)|(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?)\}"
)
MAX_FILE_BYTES = 64 * 1024
_FILLED_IN = "\0"


@dataclass(frozen=True)
class Supplied:
    """The value of one `${NAME}` or `${file:PATH}` in a workspace file."""

    reference: str
    """The variable as written, such as `${API_KEY}`, which messages show in place of its possibly secret value."""
    value: str = field(repr=False)
    is_credential: bool


class MissingVariable(Exception):
    """An environment variable or a file that a workspace file needs is missing. The message gives the remedy."""


def replace_variables(value: Json, replacement: Callable[[re.Match[str]], str]) -> Json:
    """Replace each `${…}` in the texts of a JSON value. Keys are left alone, as the loader leaves them."""
    if isinstance(value, dict):
        return {key: replace_variables(item, replacement) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_variables(item, replacement) for item in value]
    return VARIABLE.sub(replacement, value) if isinstance(value, str) else value


def escape_variables(value: Json) -> Json:
    """Escape each `${…}` in a JSON value, so that loading it from a file fills nothing in."""
    return replace_variables(value, lambda variable: f"${variable[0]}")


def supply(variable: re.Match[str], root: Path) -> Supplied:
    """Return the value of a `${NAME}` or `${file:PATH}` that `VARIABLE` has matched. Raises `MissingVariable`."""
    if variable["file"] is not None:
        return Supplied(variable[0], _read(root, variable["file"].strip()), is_credential=True)
    name, default = variable["name"], variable["default"]
    if default is None and name not in os.environ:
        raise MissingVariable(
            f"the environment variable {name} is not set. Set it, or give a default like ${{{name}:-value}}."
        )
    return Supplied(f"${{{name}}}", os.environ.get(name) or default or "", names_a_credential(name))


def _read(root: Path, name: str) -> str:
    try:
        if not (root / name).is_file():  # opening a pipe would block
            raise MissingVariable(f"there is no file {name}. Create it. Paths start at the workspace.")
        with (root / name).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise MissingVariable(
                f"the file {name} is larger than {MAX_FILE_BYTES // 1024} KiB. Put only the credential in it."
            )
        text = decode(data).rstrip("\r\n")
    except OSError as error:
        raise MissingVariable(f"the file {name} cannot be read: {error.strerror}. Check its permissions.") from None
    except UnicodeDecodeError:
        raise MissingVariable(f"the file {name} is not text. Save it as UTF-8.") from None
    if not text:
        raise MissingVariable(f"the file {name} is empty. Put the credential in it.")
    return text


def with_defaults(text: str) -> str:
    """Replace each `${…}` in a text by its default value, or by a marker if it has none.

    Defaults are kept because they are written in the file, even when the variable is set.
    """
    return VARIABLE.sub(lambda variable: variable["default"] or _FILLED_IN, text)


def literal_parts(text: str) -> set[str]:
    """Return the parts of a text that are written in the file, and not filled in from variables."""
    return {part.strip() for part in with_defaults(text).split(_FILLED_IN)} - {""}
