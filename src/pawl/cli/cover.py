"""Commands for cover during an absence."""

from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, acting

app = typer.Typer()
cover = typer.Typer(help="Name who votes for someone while they are away.", no_args_is_help=True)
app.add_typer(cover, name="cover")


@cover.command("name")
def name(
    deputy: Annotated[str, typer.Argument(help="Who is to vote.")],
    until: Annotated[str, typer.Option(metavar="DAY", help="The last day, or a time.")],
    since: Annotated[str | None, typer.Option(metavar="DAY", help="The first day. By default, from now.")] = None,
    absent: Annotated[str | None, typer.Option("--for", metavar="USER", help="For an admin: who is away.")] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Name a deputy."""
    from pawl.cli import output
    from pawl.operations.approving.cover import name_cover

    with acting(workspace, key, tenant) as (system, user):
        view = name_cover(system, user, deputy, until, since=since, absent=absent)
    if as_json:
        return output.emit(view)
    output.fields(
        ("cover", view.id),
        ("deputy", f"{view.deputy}, for {view.absent}"),
        ("from", view.starts_at),
        ("until", view.ends_at),
    )
    if view.lapses_at:
        problem = f"The roles of {view.absent} count only until {view.lapses_at:%Y-%m-%d %H:%M}Z, and so does this."
        output.say(f"{problem} A new key or sign-in extends them.", "yellow")
    return None


@cover.command("list")
def list_all(
    cursor: Cursor = None,
    limit: Limit = 20,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List your covers or, for an auditor, everyone's."""
    from pawl.cli import output
    from pawl.operations.approving.cover import list_covers

    with acting(workspace, key, tenant) as (system, user):
        page = list_covers(system, user, cursor=cursor, limit=limit)
    if as_json:
        return output.emit(page)
    rows = [(c.id, c.absent, c.deputy, c.status, c.starts_at, c.ends_at, c.lapses_at) for c in page.items]
    headers = ("cover", "away", "deputy", "status", "from", "until", "roles lapse")
    return output.table(headers, rows, empty="No cover has been named.", cursor=page.next)


@cover.command()
def withdraw(
    cover_id: Annotated[str, typer.Argument(metavar="COVER")],
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Withdraw a cover. Votes cast under it stop counting for calls that have not started."""
    from pawl.cli import output
    from pawl.operations.approving.cover import withdraw_cover

    with acting(workspace, key, tenant) as (system, user):
        view = withdraw_cover(system, user, cover_id)
    return output.emit(view) if as_json else output.say(f"{view.deputy} no longer covers for {view.absent}.")
