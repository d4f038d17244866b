"""Commands for approvers."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, acting, parse_json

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
    from pawl.cli import output, timeline
    from pawl.domain.values import to_text
    from pawl.operations.approving.approvals import get_approval, list_approvals

    with acting(workspace, key, tenant) as (system, user):
        if approval_id:
            view = get_approval(system, user, approval_id)
            return output.emit(view) if as_json else timeline.show_approval(view)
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
    from pawl.cli import output, timeline
    from pawl.cli.control import mention_missing_server
    from pawl.operations.approving.approvals import decide

    with acting(workspace, key, tenant) as (system, user):
        view = decide(system, user, approval_id, decision, **ballot)
        if as_json:
            output.emit(view)
        else:
            timeline.show_approval(view)
        if view.status != "pending":
            mention_missing_server(system, view.run_id)
