"""Commands for those who sign in through the identity provider. Like those for keys, they act as the local admin."""

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Limit, Tenant, acting

app = typer.Typer(help="List and block those who sign in with OIDC.", no_args_is_help=True)


@app.command("list")
def list_all(
    cursor: Cursor = None, limit: Limit = 50, workspace: Folder = HERE, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """List those who have signed in to a tenant."""
    from pawl.cli import output
    from pawl.operations.access.users import list_users

    with acting(workspace, None, tenant) as (system, admin):
        page = list_users(system, admin, cursor, limit)
    if as_json:
        return output.emit(page)
    rows = [(user.user, ", ".join(user.roles), user.roles_until, user.blocked_at) for user in page.items]
    return output.table(("user", "roles", "until", "blocked"), rows, empty="Nobody has signed in.", cursor=page.next)


@app.command()
def block(user: str, workspace: Folder = HERE, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Refuse a user's tokens. The roles that those brought stop counting at once."""
    from pawl.cli import output
    from pawl.operations.access.users import block_user

    with acting(workspace, None, tenant) as (system, admin):
        view = block_user(system, admin, user)
    if as_json:
        return output.emit(view)
    return output.say(f"Blocked the tokens of {view.user}. Any keys of theirs work until `pawl keys revoke`.")


@app.command()
def unblock(user: str, workspace: Folder = HERE, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Take a user's tokens again."""
    from pawl.cli import output
    from pawl.operations.access.users import unblock_user

    with acting(workspace, None, tenant) as (system, admin):
        view = unblock_user(system, admin, user)
    return output.emit(view) if as_json else output.say(f"Unblocked {view.user}.")
