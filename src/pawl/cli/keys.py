"""Commands for API keys."""

from contextlib import suppress
from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Limit, Tenant, acting

app = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)

# These act as the local admin whatever PAWL_KEY holds, so that exporting a first key does not bar a second.


@app.command()
def create(
    user: str,
    role: Annotated[list[str], typer.Option(help="user, approver, operator, auditor, admin, or one of your own.")],
    attribute: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="For policy and bindings.")] = None,
    expires: Annotated[str | None, typer.Option(help="Such as 12h, 1y or never. By default, 90d.")] = None,
    workspace: Folder = HERE,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Make a key. Only the key itself goes to standard output."""
    from pawl.cli import output
    from pawl.domain.errors import PawlError, suggest
    from pawl.gateway.people.access import BUILT_IN_ROLES
    from pawl.operations.access.keys import DEFAULT_LIFE, create_key

    if any("=" not in pair for pair in attribute or ()):
        raise typer.BadParameter("write it like department=finance.", param_hint="--attribute")
    attributes = dict(pair.split("=", 1) for pair in attribute or ())
    with acting(workspace, None, tenant, founding=True) as (system, admin):
        key = create_key(system, admin, user, role, attributes, DEFAULT_LIFE if expires is None else expires)
        if as_json:
            output.emit(key)
        else:
            print(key.key, flush=True)
            life = f"until {key.expires_at:%Y-%m-%d %H:%M}Z" if key.expires_at else "until it is revoked"
            made = f"Made {key.id} for {key.user}, good {life}"
            output.say(f"{made}. Keep the key: it cannot be shown again.", "dim", stderr=True)
        with suppress(PawlError):
            for name in set(role).difference(BUILT_IN_ROLES):
                if name not in system.workspace.roles:
                    advice = suggest(name, [*BUILT_IN_ROLES, *system.workspace.roles])
                    output.say(f"No agent, tool or approval names the role '{name}'. {advice}", "yellow", stderr=True)


@app.command("list")
def list_all(
    cursor: Cursor = None, limit: Limit = 50, workspace: Folder = HERE, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """List a tenant's keys."""
    from pawl.cli import output
    from pawl.operations.access.keys import list_keys

    with acting(workspace, None, tenant) as (system, admin):
        page = list_keys(system, admin, cursor, limit)
    if as_json:
        return output.emit(page)
    rows = [
        (key.id, key.user, ", ".join(key.roles), key.created_at, key.expires_at or "never", key.revoked_at)
        for key in page.items
    ]
    headers = ("key", "user", "roles", "made", "expires", "revoked")
    return output.table(headers, rows, empty="No keys.", cursor=page.next)


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="KEY_ID")],
    workspace: Folder = HERE,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Revoke a key. Its roles stop counting at once."""
    from pawl.cli import output
    from pawl.operations.access.keys import revoke_key

    with acting(workspace, None, tenant) as (system, admin):
        key = revoke_key(system, admin, key_id)
    return output.emit(key) if as_json else output.say(f"Revoked {key.id} of {key.user}.")
