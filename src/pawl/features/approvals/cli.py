"""Commands that list and decide approvals, and name a deputy for an absent approver."""

from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.cli.options import Cursor, Limit, parse_json

app = typer.Typer()
cover_app = typer.Typer(name="cover", help="Name who votes for someone while they are away.", no_args_is_help=True)

ApprovalId = Annotated[str, Argument(metavar="APPROVAL", help="The approval's id, from `pawl approvals`.")]
Revision = Annotated[int | None, Option(help="The revision that you read. Required once someone has edited the call.")]
Comment = Annotated[str, Option(help="Recorded with your vote. With a rejection, the model reads it.")]


@command(app)
def approvals(
    ctx: CommandContext,
    approval_id: Annotated[
        str | None, Argument(metavar="[APPROVAL]", help="The approval to show. Without one, they are listed.")
    ] = None,
    status: Annotated[
        Literal["pending", "approved", "rejected", "expired", "lapsed"],
        Option(help="List the approvals in this state."),
    ] = "pending",
    cursor: Cursor = None,
    limit: Limit = 20,
) -> None:
    """List the calls that wait for approval, or show one."""
    from pawl.domain.values import to_text
    from pawl.features.approvals.service import get_approval, list_approvals
    from pawl.features.runs import timeline_text

    if approval_id:
        view = get_approval(ctx.system, ctx.caller, approval_id)
        return ctx.print_with(view, timeline_text.show_approval)
    page = list_approvals(ctx.system, ctx.caller, status=status, cursor=cursor, limit=limit)
    rows = [(a.id, a.requester, f"{a.tool} {to_text(a.arguments)}", a.expires_at) for a in page.items]
    return ctx.print_table(page, ("approval", "asked by", "call", "expires"), rows, f"None is {status}.")


@command(app)
def approve(
    ctx: CommandContext,
    approval_id: ApprovalId,
    arguments: Annotated[str | None, Option(metavar="JSON", help="Approve it with these arguments instead.")] = None,
    revision: Revision = None,
    comment: Comment = "",
) -> None:
    """Approve a call that waits for approval."""
    edit = None if arguments is None else parse_json(arguments, "--arguments")
    if arguments is not None and not isinstance(edit, dict):
        raise typer.BadParameter("give a JSON object, like '{\"amount\": 80}'.", param_hint="--arguments")
    _decide(ctx, approval_id, "approve", revision=revision, arguments=edit, comment=comment)


@command(app)
def reject(ctx: CommandContext, approval_id: ApprovalId, revision: Revision = None, comment: Comment = "") -> None:
    """Reject a call that waits for approval."""
    _decide(ctx, approval_id, "reject", revision=revision, comment=comment)


def _decide(ctx: CommandContext, approval_id: str, decision: Literal["approve", "reject"], **ballot: Any) -> None:
    from pawl.features.approvals.service import decide
    from pawl.features.runs import timeline_text
    from pawl.features.runs.cli import mention_missing_server

    view = decide(ctx.system, ctx.caller, approval_id, decision, **ballot)
    ctx.print_with(view, timeline_text.show_approval)
    if view.status != "pending":
        mention_missing_server(ctx.system.database, ctx.system.state, view.run_id)


@command(cover_app, "name")
def name(
    ctx: CommandContext,
    deputy: Annotated[str, Argument(help="The user who will vote.")],
    until: Annotated[str, Option(metavar="DAY", help="The last day of the absence, or the time at which it ends.")],
    since: Annotated[
        str | None, Option(metavar="DAY", help="The first day of the absence. By default, it starts now.")
    ] = None,
    absent: Annotated[str | None, Option("--for", metavar="USER", help="For an admin: who is away.")] = None,
) -> None:
    """Name a deputy, who votes on approvals while you or another user is away."""
    from pawl.features.approvals.cover import name_cover

    view = name_cover(ctx.gateway, ctx.system.settings, ctx.caller, deputy, until, since=since, absent=absent)
    if ctx.as_json:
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


@command(cover_app, "list")
def list_covers(ctx: CommandContext, cursor: Cursor = None, limit: Limit = 20) -> None:
    """List the deputy assignments in which you are the deputy or the absent user. An auditor sees all."""
    from pawl.features.approvals import cover

    page = cover.list_covers(ctx.gateway, ctx.caller, cursor=cursor, limit=limit)
    rows = [(c.id, c.absent, c.deputy, c.status, c.starts_at, c.ends_at, c.lapses_at) for c in page.items]
    headers = ("cover", "away", "deputy", "status", "from", "until", "roles lapse")
    ctx.print_table(page, headers, rows, "No cover has been named.")


@command(cover_app)
def withdraw(
    ctx: CommandContext,
    cover_id: Annotated[str, Argument(metavar="COVER", help="The cover's id, from `pawl cover list`.")],
) -> None:
    """Withdraw a deputy assignment. The deputy's votes stop counting for calls that have not started."""
    from pawl.features.approvals.cover import withdraw_cover

    view = withdraw_cover(ctx.gateway, ctx.caller, cover_id)
    ctx.print_line(view, f"{view.deputy} no longer covers for {view.absent}.")
