"""Commands for keys, users, quotas, the access review, and signing in to the console.

The `keys` and `users` commands act as the local admin whatever PAWL_KEY holds, so that exporting a
first key does not prevent making a second.
"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.cli.options import Cursor, Limit, write_out
from pawl.domain.errors import PawlError, suggest

if TYPE_CHECKING:
    from pawl.runtime.loaded_workspace import LoadedWorkspace

app = typer.Typer()
keys_app = typer.Typer(name="keys", help="Make, list and revoke API keys.", no_args_is_help=True)
users_app = typer.Typer(
    name="users", help="List, link and block the users who sign in with OIDC.", no_args_is_help=True
)

_LOCAL = "http://127.0.0.1:8080"

Reason = Annotated[str, Option(help="How you know that this is right, for the audit log.")]
_FINDINGS = {
    "idle": "has a credential that has not been used for {days} days",
    "never_expires": "has a key that never expires",
    "admin_and_approver": "can both make keys and approve",
    "acts_for_others": "may act for other users",
}


def link(server: str, secret: str) -> str:
    return f"{server}/console/sign-in/link?secret={secret}"


@command(app)
def console(
    ctx: CommandContext,
    url: Annotated[str | None, Option(help=f"The server's address. By default console.url, or {_LOCAL}.")] = None,
) -> None:
    """Print a link that signs you in to the console, once."""
    from pawl.gateway.identity import sessions
    from pawl.runtime.lease import is_taken
    from pawl.workspace.sections.access import origin

    try:
        server = None if url is None else origin(url)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--url") from None
    address = link(
        server or ctx.system.settings.console.url or _LOCAL,
        sessions.create_link(ctx.gateway, ctx.key, ctx.caller.tenant),
    )
    if ctx.as_json:
        output.emit({"url": address, "user": ctx.caller.id, "minutes": sessions.LINK_MINUTES})
        return
    output.say(address)
    output.say(f"It signs in {ctx.caller.id} once, within {sessions.LINK_MINUTES} minutes.", "dim", stderr=True)
    if not is_taken(ctx.system.state, ctx.system.database):
        output.say("No server is running in this workspace. Start one with `pawl serve`.", "yellow", stderr=True)


@command(keys_app, without=["key"])
def create(
    ctx: CommandContext,
    user: Annotated[str, Argument(help="The name of the user who will hold the key.")],
    role: Annotated[
        list[str], Option(help="user, approver, operator, auditor, admin, or a role of your own. Repeat it for more.")
    ],
    attribute: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="An attribute of the user, which rules and bound arguments can read."),
    ] = None,
    expires: Annotated[
        str | None, Option(help="How long the key lasts, such as 12h, 1y or never. By default, 90d.")
    ] = None,
) -> None:
    """Make an API key. Only the key itself goes to standard output, and it cannot be shown again."""
    from pawl.features.access.service import DEFAULT_LIFE, create_key

    if any("=" not in pair for pair in attribute or ()):
        raise typer.BadParameter("write it like department=finance.", param_hint="--attribute")
    attributes = dict(pair.split("=", 1) for pair in attribute or ())
    with ctx.open(founding=True) as (system, admin):
        key = create_key(system.gateway, admin, user, role, attributes, DEFAULT_LIFE if expires is None else expires)
        if ctx.as_json:
            output.emit(key)
        else:
            print(key.key, flush=True)
            life = f"until {key.expires_at:%Y-%m-%d %H:%M}Z" if key.expires_at else "until it is revoked"
            made = f"Made {key.id} for {key.user}, good {life}"
            output.say(f"{made}. Keep the key: it cannot be shown again.", "dim", stderr=True)
        warn_of_unknown_roles(system.loaded, role, "No agent, tool or approval")


@command(keys_app, "list", without=["key"])
def list_keys(ctx: CommandContext, cursor: Cursor = None, limit: Limit = 50) -> None:
    """List a tenant's API keys, including revoked and expired ones."""
    from pawl.features.access import service

    page = service.list_keys(ctx.gateway, ctx.caller, cursor, limit)
    rows = [
        (key.id, key.user, ", ".join(key.roles), key.created_at, key.expires_at or "never", key.revoked_at)
        for key in page.items
    ]
    headers = ("key", "user", "roles", "made", "expires", "revoked")
    ctx.print_table(page, headers, rows, "No keys.")


@command(keys_app, without=["key"])
def revoke(
    ctx: CommandContext,
    key_id: Annotated[str, Argument(metavar="KEY_ID", help="The key's id, from `pawl keys list`.")],
) -> None:
    """Revoke an API key. Its roles stop counting at once."""
    from pawl.features.access.service import revoke_key

    key = revoke_key(ctx.gateway, ctx.caller, key_id)
    ctx.print_line(key, f"Revoked {key.id} of {key.user}.")


@command(users_app, "list", without=["key"])
def list_users(ctx: CommandContext, cursor: Cursor = None, limit: Limit = 50) -> None:
    """List the users who have signed in to a tenant through the identity provider."""
    from pawl.features.access import service

    page = service.list_users(ctx.gateway, ctx.caller, cursor, limit)
    rows = [
        (user.user, ", ".join(user.roles), user.roles_until, user.blocked_at, ", ".join(user.waiting_accounts))
        for user in page.items
    ]
    columns = ("user", "roles", "until", "blocked", "waiting accounts")
    ctx.print_table(page, columns, rows, "Nobody has signed in.")


@command(users_app, without=["key"])
def block(ctx: CommandContext, user: Annotated[str, Argument(help="The user's name.")]) -> None:
    """Refuse a user's OIDC tokens.

    The roles that the tokens granted stop counting at once, but the user's API keys still work.
    """
    from pawl.features.access.service import block_user

    view = block_user(ctx.gateway, ctx.caller, user)
    ctx.print_line(view, f"Blocked the tokens of {view.user}. Any keys of theirs work until `pawl keys revoke`.")


@command(users_app, without=["key"])
def unblock(ctx: CommandContext, user: Annotated[str, Argument(help="The user's name.")]) -> None:
    """Accept a blocked user's OIDC tokens again."""
    from pawl.features.access.service import unblock_user

    view = unblock_user(ctx.gateway, ctx.caller, user)
    ctx.print_line(view, f"Unblocked {view.user}.")


@command(users_app, "link", without=["key"])
def link_user(
    ctx: CommandContext,
    account: Annotated[str, Argument(help="One of the waiting accounts in `pawl users list`.")],
    user: Annotated[str, Argument(help="The user that the account will sign in as.")],
    reason: Reason,
) -> None:
    """Link an account of the identity provider to a user. The account gets that user's runs and memory.

    An account is refused until it is linked if another account already has its name. For someone who was given a former
    employee's name, choose a new name.
    """
    from pawl.features.access.service import link_account

    made = link_account(ctx.gateway, ctx.caller, account, user, reason)
    ctx.print_line(made, f"The account {made.account} signs in as {made.user}.")


@command(users_app, without=["key"])
def change_provider(ctx: CommandContext, reason: Reason) -> None:
    """Record a change of the identity provider's `issuer` or `user_claim`.

    For 30 days, the first new account that signs in with an existing user's name is linked to that user.
    """
    from pawl.features.access import service

    change = service.change_provider(ctx.gateway, ctx.caller, reason)
    ctx.print_line(change, f"Until {change.until:%Y-%m-%d}, each user's next new account is linked by its name.")


@command(app)
def quotas(ctx: CommandContext, cursor: Cursor = None, limit: Limit = 50) -> None:
    """Show the quotas that apply, and how much of each is used."""
    from pawl.features.access.quotas import list_quotas

    page = list_quotas(ctx.system, ctx.caller, cursor, limit)
    rows = [(quota.per, quota.name, quota.measure, quota.used, quota.limit, quota.window) for quota in page.items]
    ctx.print_table(page, ("per", "name", "measure", "used", "limit", "in"), rows, "No quotas.")


@command(app, "access-review")
def access_review(
    ctx: CommandContext,
    idle_days: Annotated[int, Option(help="Flag credentials that were not used for this long.")] = 30,
    file: Annotated[Path | None, Option("--output", "-o", dir_okay=False, help="Write CSV to this file.")] = None,
) -> None:
    """List who holds which role and key, and when each was last used. The review is itself recorded.

    "Last used" is kept outside the journal, so a restore sets it back. "Last exercised" comes from
    the journal.
    """
    from pawl.features.access.access_review import as_csv, review_access

    review = review_access(ctx.gateway, ctx.caller, idle_days)
    if file:
        write_out([as_csv(review)], file)
        output.say(f"Wrote {file}.", stderr=True)
    if ctx.as_json:
        output.emit(review)
    if file or ctx.as_json:
        return
    holders = review.holders
    credentials = [
        (holder.user, each.key or each.kind, ", ".join(each.roles), each.expires_at, each.last_used_at or "never")
        for holder in holders
        for each in holder.credentials
    ]
    roles = [
        (
            holder.user,
            f"{held.role} (inherited)" if held.inherited else held.role,
            held.last_used_at or "never",
            held.last_exercised_at,
        )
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


def warn_of_unknown_roles(loaded: "LoadedWorkspace", roles: list[str], subject: str) -> None:
    """Warn of each role that the workspace does not mention, as it may be misspelt. `subject` starts the sentence."""
    from pawl.gateway.identity.access import BUILT_IN_ROLES

    with suppress(PawlError):
        for name in set(roles).difference(BUILT_IN_ROLES):
            if name not in loaded.workspace.roles:
                advice = suggest(name, [*BUILT_IN_ROLES, *loaded.workspace.roles])
                output.say(f"{subject} names the role '{name}'. {advice}", "yellow", stderr=True)
