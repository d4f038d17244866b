"""Options that many commands share, and opening the workspace that they name."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from pawl.domain.users import User
    from pawl.runtime.system import System

HERE = Path()

Folder = Annotated[
    Path, typer.Option("--workspace", "-w", envvar="PAWL_WORKSPACE", metavar="DIR", help="The workspace's folder.")
]


def _not_blank(key: str | None) -> str | None:
    """Reject an empty key, so that `--key "$UNSET"` does not fall back to acting as the local admin."""
    if (os.environ.get("PAWL_KEY") if key is None else key) == "":
        raise typer.BadParameter("it is empty. Give a key, or unset PAWL_KEY to act as the local admin.")
    return key


Key = Annotated[
    str | None,
    typer.Option(
        "--key", envvar="PAWL_KEY", callback=_not_blank, help="Act as this key's user. Without one, as a local admin."
    ),
]
Tenant = Annotated[
    str | None, typer.Option("--tenant", help="The tenant to act in. By default the key's, or 'default'.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Cursor = Annotated[str | None, typer.Option("--cursor", help="Continue from an earlier page.")]
Limit = Annotated[int, typer.Option("--limit", help="How many to show.")]
RunId = Annotated[str, typer.Argument(metavar="RUN")]


@contextmanager
def open_workspace(
    workspace: Path, key: str | None, tenant: str | None, *, founding: bool = False, as_written: bool = False
) -> Iterator[tuple["System", "User"]]:
    """Open the workspace and yield it with the caller: the key's user, or the local admin if there is no key.

    Commands work on the database directly, so they need no server. With `founding`, the tenant need not exist yet.
    """
    from pawl.cli.logs import configure_logs
    from pawl.domain.errors import Forbidden
    from pawl.domain.users import DEFAULT_TENANT
    from pawl.gateway.identity.local_users import local_user, require_tenant
    from pawl.runtime.system import System

    with System(workspace, as_written=as_written) as system:
        configure_logs("WARNING", system.gateway.scanner.redact)
        if tenant is not None and not (key or founding):
            require_tenant(system.database, tenant)
        user = system.gateway.authenticate(key) if key else local_user(system.gateway, tenant or DEFAULT_TENANT)
        if tenant not in (None, user.tenant):
            raise Forbidden(
                f"The key belongs to the tenant '{user.tenant}'. Leave out --tenant, or the key.", code="wrong_tenant"
            )
        yield system, user


def parse_json(text: str, option: str) -> Any:
    """Parse an option's value as JSON, or raise a usage error that names the option."""
    from pawl.domain.numbers import InexactNumber, read_json

    try:
        return read_json(text)
    except InexactNumber as error:
        raise typer.BadParameter(f"{error}.", param_hint=option) from None
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"not JSON: {error}. Write it like '{{\"amount\": 80}}'.", param_hint=option) from None


def decode_text(data: bytes, source: str, option: str) -> str:
    from pawl.workspace.variables import decode

    try:
        return decode(data)
    except UnicodeDecodeError:
        raise typer.BadParameter(f"{source} is not UTF-8 text. Save it as UTF-8.", param_hint=option) from None


def write_out(chunks: Iterable[bytes], path: Path | None) -> None:
    """Write to standard output or, given a path, atomically to a file that only its owner can read."""
    from pawl.domain.errors import PawlError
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
        raise PawlError(
            f"{path} cannot be written: {error.strerror}. Name another file.", code="file_unwritable"
        ) from None
