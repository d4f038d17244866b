"""`pawl console`: a link that signs in to the console."""

from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, Key, Tenant, acting

_LOCAL = "http://127.0.0.1:8080"

app = typer.Typer()


def link(server: str, secret: str) -> str:
    return f"{server}/console/sign-in/link?secret={secret}"


@app.command()
def console(
    url: Annotated[str | None, typer.Option(help=f"The server's address. By default console.url, or {_LOCAL}.")] = None,
    key: Key = None,
    tenant: Tenant = None,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Print a link that signs you in to the console, once."""
    from pawl.cli import output
    from pawl.operations.access import sessions
    from pawl.operations.serving import is_served
    from pawl.workspace.sections.console import origin

    try:
        server = None if url is None else origin(url)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--url") from None
    with acting(workspace, key, tenant) as (system, user):
        address = link(server or system.settings.console.url or _LOCAL, sessions.create_link(system, key, user.tenant))
        if as_json:
            return output.emit({"url": address, "user": user.id, "minutes": sessions.LINK_MINUTES})
        output.say(address)
        output.say(f"It signs in {user.id} once, within {sessions.LINK_MINUTES} minutes.", "dim", stderr=True)
        if not is_served(system):
            output.say("No server is running in this workspace. Start one with `pawl serve`.", "yellow", stderr=True)
    return None
