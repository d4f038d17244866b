"""Commands for approvers."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, open_workspace, parse_json

app = typer.Typer()

ApprovalId = Annotated[str, typer.Argument(metavar="APPROVAL")]
Revision = Annotated[int | None, typer.Option(help="The revision that you read. Needed once there has been an edit.")]
Comment = Annotated[str, typer.Option(help="Recorded with the vote. The model reads a rejection's.")]


@app.command()
def approvals(
    approval_id: Annotated[str | None, typer.Argument(metavar="[APPROVAL]")] = None,
    status: Literal["pending", "approved", "rejected", "expired", "lapsed"] = "pending",
    cursor: Cursor = None,
    limit: Limit = 20,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List the calls that wait for approval, or show one."""
    from pawl.cli import output
    from pawl.domain.values import to_text
    from pawl.features.approvals.service import get_approval, list_approvals
    from pawl.features.runs import timeline_text

    with open_workspace(workspace, key, tenant) as (system, user):
        if approval_id:
            view = get_approval(system, user, approval_id)
            return output.emit(view) if as_json else timeline_text.show_approval(view)
        page = list_approvals(system, user, status=status, cursor=cursor, limit=limit)
    if as_json:
        return output.emit(page)
    rows = [(a.id, a.requester, f"{a.tool} {to_text(a.arguments)}", a.expires_at) for a in page.items]
    return output.table(("approval", "asked by", "call", "expires"), rows, empty=f"None is {status}.", cursor=page.next)


@app.command()
def approve(
    approval_id: ApprovalId,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Approve it with these arguments instead.")
    ] = None,
    revision: Revision = None,
    comment: Comment = "",
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Approve a call."""
    edit = None if arguments is None else parse_json(arguments, "--arguments")
    if arguments is not None and not isinstance(edit, dict):
        raise typer.BadParameter("give a JSON object, like '{\"amount\": 80}'.", param_hint="--arguments")
    _decide(workspace, key, tenant, as_json, approval_id, "approve", revision=revision, arguments=edit, comment=comment)


@app.command()
def reject(
    approval_id: ApprovalId,
    revision: Revision = None,
    comment: Comment = "",
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Reject a call."""
    _decide(workspace, key, tenant, as_json, approval_id, "reject", revision=revision, comment=comment)


def _decide(
    workspace: Path,
    key: str | None,
    tenant: str | None,
    as_json: bool,
    approval_id: str,
    decision: Literal["approve", "reject"],
    **ballot: Any,
) -> None:
    from pawl.cli import output
    from pawl.features.approvals.service import decide
    from pawl.features.runs import timeline_text
    from pawl.features.runs.cli import mention_missing_server

    with open_workspace(workspace, key, tenant) as (system, user):
        view = decide(system, user, approval_id, decision, **ballot)
        if as_json:
            output.emit(view)
        else:
            timeline_text.show_approval(view)
        if view.status != "pending":
            mention_missing_server(system.database, system.state, view.run_id)


# MERGED Commands for cover during an absence.
cover = typer.Typer(name="cover", help="Name who votes for someone while they are away.", no_args_is_help=True)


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
    from pawl.features.approvals.cover import name_cover

    with open_workspace(workspace, key, tenant) as (system, user):
        view = name_cover(system.gateway, system.settings, user, deputy, until, since=since, absent=absent)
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
    from pawl.features.approvals.cover import list_covers

    with open_workspace(workspace, key, tenant) as (system, user):
        page = list_covers(system.gateway, user, cursor=cursor, limit=limit)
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
    from pawl.features.approvals.cover import withdraw_cover

    with open_workspace(workspace, key, tenant) as (system, user):
        view = withdraw_cover(system.gateway, user, cover_id)
    return output.emit(view) if as_json else output.say(f"{view.deputy} no longer covers for {view.absent}.")
