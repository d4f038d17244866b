"""Declares a command: adds the options that all commands share, and opens the workspace that they name.

`pawl --help` imports every feature's `cli` module, so each command imports what it needs only when it runs.
"""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, Literal, TypeVar

import typer

from pawl.cli import output
from pawl.domain.errors import Forbidden

if TYPE_CHECKING:
    from pawl.domain.users import User
    from pawl.gateway.gateway import Gateway
    from pawl.runtime.system import System

Result = TypeVar("Result")
Handler = Callable[Concatenate["CommandContext", ...], None]
SharedOption = Literal["workspace", "key", "tenant", "as_json"]


def _not_blank(key: str | None) -> str | None:
    """Reject an empty key, so that `--key "$UNSET"` does not fall back to acting as the local admin."""
    if (os.environ.get("PAWL_KEY") if key is None else key) == "":
        raise typer.BadParameter("it is empty. Give a key, or unset PAWL_KEY to act as the local admin.")
    return key


def _option(name: SharedOption, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


_WORKSPACE = typer.Option("--workspace", "-w", envvar="PAWL_WORKSPACE", metavar="DIR", help="The workspace's folder.")
_KEY = typer.Option(
    "--key", envvar="PAWL_KEY", callback=_not_blank, help="Act as this key's user. Without one, as a local admin."
)
_TENANT = typer.Option("--tenant", help="The tenant to act in. By default the key's, or 'default'.")

SHARED_OPTIONS = (
    _option("workspace", Annotated[Path, _WORKSPACE], Path()),
    _option("key", Annotated[str | None, _KEY], None),
    _option("tenant", Annotated[str | None, _TENANT], None),
    _option("as_json", Annotated[bool, typer.Option("--json", help="Print JSON.")], False),
)


class CommandContext:
    """What a command receives in place of the shared options.

    The first use of `system`, `gateway` or `caller` opens the workspace, which stays open until the command returns.
    Each `print_…` method prints the command's result: as JSON under --json, and otherwise as text.
    """

    def __init__(
        self,
        cleanup: ExitStack,
        workspace: Path = Path(),
        key: str | None = None,
        tenant: str | None = None,
        as_json: bool = False,
    ) -> None:
        self._cleanup = cleanup
        self.workspace = workspace
        self.key = key
        self.tenant = tenant
        self.as_json = as_json

    @contextmanager
    def open(self, *, founding: bool = False, as_written: bool = False) -> Iterator[tuple["System", "User"]]:
        """Open the workspace and yield it with the caller: the key's user, or the local admin if there is no key.

        Commands work on the database directly, so they need no server. With `founding`, the tenant need not exist yet.
        With `as_written`, edited files are loaded even if no admin has accepted them.
        """
        from pawl.cli.logs import configure_logs
        from pawl.domain.users import DEFAULT_TENANT
        from pawl.gateway.identity.callers import local_user, require_tenant
        from pawl.runtime.system import System

        key, tenant = self.key, self.tenant
        with System(self.workspace, as_written=as_written) as system:
            configure_logs("WARNING", system.gateway.scanner.redact)
            if tenant is not None and not (key or founding):
                require_tenant(system.database, tenant)
            user = system.gateway.authenticate(key) if key else local_user(system.gateway, tenant or DEFAULT_TENANT)
            if tenant not in (None, user.tenant):
                message = f"The key belongs to the tenant '{user.tenant}'. Leave out --tenant, or the key."
                raise Forbidden(message, code="wrong_tenant")
            yield system, user

    @functools.cached_property
    def _opened(self) -> tuple["System", "User"]:
        return self._cleanup.enter_context(self.open())

    @property
    def system(self) -> "System":
        return self._opened[0]

    @property
    def gateway(self) -> "Gateway":
        return self.system.gateway

    @property
    def caller(self) -> "User":
        return self._opened[1]

    def print_with(self, result: Result, show: Callable[[Result], None]) -> None:
        if self.as_json:
            output.emit(result)
        else:
            show(result)

    def print_line(self, result: object, text: str, style: str = "") -> None:
        self.print_with(result, lambda _: output.say(text, style))

    def print_fields(self, result: object, *pairs: tuple[str, object]) -> None:
        self.print_with(result, lambda _: output.fields(*pairs))

    def print_table(self, page: object, headers: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
        """Print a list. If it is one page of a longer list, the text ends with the cursor of the next."""
        cursor = getattr(page, "next", None)
        self.print_with(page, lambda _: output.table(headers, rows, empty=empty, cursor=cursor))


def command(
    group: typer.Typer, name: str | None = None, *, without: Sequence[SharedOption] = (), help: str | None = None
) -> Callable[[Handler], None]:
    """Add the decorated function to a group of commands, with the shared options except those in `without`.

    The function's first parameter is the `CommandContext`. The others are its own arguments and options.
    """
    shared = [option for option in SHARED_OPTIONS if option.name not in without]

    def register(handler: Handler) -> None:
        @functools.wraps(handler)
        def run(**values: Any) -> None:
            options = {option.name: values.pop(option.name) for option in shared}
            with ExitStack() as cleanup:
                handler(CommandContext(cleanup, **options), **values)

        _, *own = inspect.signature(handler).parameters.values()
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        group.command(name, help=help)(run)

    return register
