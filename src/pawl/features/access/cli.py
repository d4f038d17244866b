"""`pawl console`: a link that signs in to the console."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, open_workspace, write_out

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
    from pawl.gateway.identity import sessions
    from pawl.runtime.lease import is_taken
    from pawl.workspace.sections.console import origin

    try:
        server = None if url is None else origin(url)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--url") from None
    with open_workspace(workspace, key, tenant) as (system, user):
        address = link(
            server or system.settings.console.url or _LOCAL, sessions.create_link(system.gateway, key, user.tenant)
        )
        if as_json:
            return output.emit({"url": address, "user": user.id, "minutes": sessions.LINK_MINUTES})
        output.say(address)
        output.say(f"It signs in {user.id} once, within {sessions.LINK_MINUTES} minutes.", "dim", stderr=True)
        if not is_taken(system.state, system.database):
            output.say("No server is running in this workspace. Start one with `pawl serve`.", "yellow", stderr=True)
    return None


# MERGED Commands for API keys.
keys_app = typer.Typer(name="keys", help="Make, list and revoke API keys.", no_args_is_help=True)

# These act as the local admin whatever PAWL_KEY holds, so that exporting a first key does not bar a second.


@keys_app.command()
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
    from pawl.features.access.keys import DEFAULT_LIFE, create_key
    from pawl.gateway.identity.access import BUILT_IN_ROLES

    if any("=" not in pair for pair in attribute or ()):
        raise typer.BadParameter("write it like department=finance.", param_hint="--attribute")
    attributes = dict(pair.split("=", 1) for pair in attribute or ())
    with open_workspace(workspace, None, tenant, founding=True) as (system, admin):
        key = create_key(system.gateway, admin, user, role, attributes, DEFAULT_LIFE if expires is None else expires)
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


@keys_app.command("list")
def list_all(
    cursor: Cursor = None, limit: Limit = 50, workspace: Folder = HERE, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """List a tenant's keys."""
    from pawl.cli import output
    from pawl.features.access.keys import list_keys

    with open_workspace(workspace, None, tenant) as (system, admin):
        page = list_keys(system.gateway, admin, cursor, limit)
    if as_json:
        return output.emit(page)
    rows = [
        (key.id, key.user, ", ".join(key.roles), key.created_at, key.expires_at or "never", key.revoked_at)
        for key in page.items
    ]
    headers = ("key", "user", "roles", "made", "expires", "revoked")
    return output.table(headers, rows, empty="No keys.", cursor=page.next)


@keys_app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="KEY_ID")],
    workspace: Folder = HERE,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Revoke a key. Its roles stop counting at once."""
    from pawl.cli import output
    from pawl.features.access.keys import revoke_key

    with open_workspace(workspace, None, tenant) as (system, admin):
        key = revoke_key(system.gateway, admin, key_id)
    return output.emit(key) if as_json else output.say(f"Revoked {key.id} of {key.user}.")


# MERGED Commands for those who sign in through the identity provider. Like those for keys, they act as the local admin.
users_app = typer.Typer(name="users", help="List, link and block those who sign in with OIDC.", no_args_is_help=True)

Why = Annotated[str, typer.Option(help="How you know. It goes in the audit log.")]


@users_app.command("list")
def users_list_all(
    cursor: Cursor = None, limit: Limit = 50, workspace: Folder = HERE, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """List those who have signed in to a tenant."""
    from pawl.cli import output
    from pawl.features.access.users import list_users

    with open_workspace(workspace, None, tenant) as (system, admin):
        page = list_users(system.gateway, admin, cursor, limit)
    if as_json:
        return output.emit(page)
    rows = [
        (user.user, ", ".join(user.roles), user.roles_until, user.blocked_at, ", ".join(user.waiting_accounts))
        for user in page.items
    ]
    columns = ("user", "roles", "until", "blocked", "waiting accounts")
    return output.table(columns, rows, empty="Nobody has signed in.", cursor=page.next)


@users_app.command()
def block(user: str, workspace: Folder = HERE, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Refuse a user's tokens. The roles that those brought stop counting at once."""
    from pawl.cli import output
    from pawl.features.access.users import block_user

    with open_workspace(workspace, None, tenant) as (system, admin):
        view = block_user(system.gateway, admin, user)
    if as_json:
        return output.emit(view)
    return output.say(f"Blocked the tokens of {view.user}. Any keys of theirs work until `pawl keys revoke`.")


@users_app.command()
def unblock(user: str, workspace: Folder = HERE, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Take a user's tokens again."""
    from pawl.cli import output
    from pawl.features.access.users import unblock_user

    with open_workspace(workspace, None, tenant) as (system, admin):
        view = unblock_user(system.gateway, admin, user)
    return output.emit(view) if as_json else output.say(f"Unblocked {view.user}.")


@users_app.command("link")
def link_user(
    account: str, user: str, reason: Why, workspace: Folder = HERE, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Say whose a waiting account is. For someone who was given a leaver's name, choose a new name."""
    from pawl.cli import output
    from pawl.features.access.users import link_account

    with open_workspace(workspace, None, tenant) as (system, admin):
        made = link_account(system.gateway, admin, account, user, reason)
    return output.emit(made) if as_json else output.say(f"The account {made.account} signs in as {made.user}.")


@users_app.command()
def change_provider(reason: Why, workspace: Folder = HERE, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """After a change of `issuer` or `user_claim`, link each user's next new account by its name."""
    from pawl.cli import output
    from pawl.features.access import users

    with open_workspace(workspace, None, tenant) as (system, admin):
        change = users.change_provider(system.gateway, admin, reason)
    if as_json:
        return output.emit(change)
    return output.say(f"Until {change.until:%Y-%m-%d}, each user's next new account is linked by its name.")


# MERGED The command for quotas.


@app.command()
def quotas(
    cursor: Cursor = None,
    limit: Limit = 50,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show the quotas that apply, and their use."""
    from pawl.cli import output
    from pawl.features.access.quotas import list_quotas

    with open_workspace(workspace, key, tenant) as (system, user):
        page = list_quotas(system, user, cursor, limit)
    if as_json:
        return output.emit(page)
    rows = [(quota.per, quota.name, quota.measure, quota.used, quota.limit, quota.window) for quota in page.items]
    return output.table(("per", "name", "measure", "used", "limit", "in"), rows, empty="No quotas.", cursor=page.next)


# MERGED The command for the access review.

_FINDINGS = {
    "idle": "has a credential that has not been used for {days} days",
    "never_expires": "has a key that never expires",
    "admin_and_approver": "can both make keys and approve",
    "acts_for_others": "may act for other users",
}


@app.command("access-review")
def access_review(
    idle_days: Annotated[int, typer.Option(help="Flag credentials that were not used for this long.")] = 30,
    file: Annotated[Path | None, typer.Option("--output", "-o", dir_okay=False, help="Write CSV to this file.")] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List who holds which role and key, and when each was last used. The review is itself recorded."""
    from pawl.cli import output
    from pawl.features.access.access_review import as_csv, review_access

    with open_workspace(workspace, key, tenant) as (system, caller):
        review = review_access(system.gateway, caller, idle_days)
    if file:
        write_out([as_csv(review)], file)
        output.say(f"Wrote {file}.", stderr=True)
    if as_json:
        output.emit(review)
    if file or as_json:
        return
    holders = review.holders
    credentials = [
        (holder.user, each.key or each.kind, ", ".join(each.roles), each.expires_at, each.last_used_at or "never")
        for holder in holders
        for each in holder.credentials
    ]
    roles = [
        (holder.user, held.role + " (inherited)" * held.inherited, held.last_used_at or "never", held.last_exercised_at)
        for holder in holders
        for held in holder.roles
    ]
    output.table(("user", "credential", "roles", "expires", "last used"), credentials, empty="Nobody has access.")
    output.say()
    output.table(("user", "role", "last used", "last exercised"), roles, empty="")
    if findings := [
        f"{holder.user} {_FINDINGS[each].format(days=idle_days)}." for holder in holders for each in holder.findings
    ]:
        output.say("\n" + "\n".join(findings), "yellow")
