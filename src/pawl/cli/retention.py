"""Commands that erase runs, and that hold them back from erasure."""

from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.erasure import NOT_PURGED
from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, acting

if TYPE_CHECKING:
    from pawl.operations.audit.holds import Hold, HoldScope

app = typer.Typer()

OptionalRun = Annotated[str | None, typer.Argument(metavar="[RUN]")]


@app.command()
def erase(
    run_id: OptionalRun = None,
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help="Runs and searches this old, as 90d.")] = None,
    reason: Annotated[str, typer.Option(help="Why.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be erased.")] = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Destroy the content of finished runs, and of later runs that were shown it. It cannot be undone."""
    from pawl.cli import output
    from pawl.operations.audit.retention import erase_older, erase_run

    if (run_id is None) == (older_than is None):
        raise typer.BadParameter("name exactly one of a run and --older-than.")
    if not (dry_run or reason.strip()):
        raise typer.BadParameter("say why, for those who find the run gone.", param_hint="--reason")
    with acting(workspace, key, tenant) as (system, user):
        if older_than is None:
            report = erase_run(system, user, run_id or "", reason, dry_run=dry_run)
        else:
            report = erase_older(system, user, older_than, reason, dry_run=dry_run)
    if as_json:
        output.emit(report)
    else:
        output.fields(
            ("would erase" if dry_run else "erased", report.erased),
            *(("run", erased) for erased in report.runs),
            ("texts of recorded searches", report.searches or None),
            ("under a legal hold", report.held or None),
            ("unfinished or in doubt", report.unsettled or None),
            ("damaged (run `pawl audit verify`)", report.unreadable or None),
            *(("its words remain in", other) for other in report.copies_in),
        )
    if not report.purged:
        output.say(NOT_PURGED, "red", stderr=True)
    if not report.purged or (report.copies_in and not dry_run):
        raise typer.Exit(1)


@app.command()
def hold(
    reason: Annotated[str, typer.Option(help="Why, such as a case number.")],
    run_id: OptionalRun = None,
    user: Annotated[str | None, typer.Option(help="Runs that this user started or acted in, and their notes.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every run and note of the tenant.")] = False,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Place a legal hold, which prevents erasure."""
    from pawl.operations.audit.holds import place_hold

    if (run_id is not None) + (user is not None) + everything != 1:
        raise typer.BadParameter("name exactly one of a run, --user and --all.")
    scope: HoldScope = "tenant" if everything else "run" if user is None else "user"
    with acting(workspace, key, tenant) as (system, caller):
        _show(place_hold(system, caller, scope, run_id or user, reason), as_json)


@app.command()
def release(
    hold_id: Annotated[str, typer.Argument(metavar="HOLD")],
    reason: Annotated[str, typer.Option(help="Why.")] = "",
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Release a legal hold."""
    from pawl.operations.audit.holds import release_hold

    with acting(workspace, key, tenant) as (system, user):
        _show(release_hold(system, user, hold_id, reason), as_json)


@app.command()
def holds(
    released: Annotated[bool, typer.Option("--released", help="Past ones too.")] = False,
    cursor: Cursor = None,
    limit: Limit = 20,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List the legal holds in force."""
    from pawl.cli import output
    from pawl.operations.audit.holds import list_holds

    with acting(workspace, key, tenant) as (system, user):
        page = list_holds(system, user, released=released, cursor=cursor, limit=limit)
    if as_json:
        return output.emit(page)
    rows = [(h.id, f"{h.scope} {h.target}", h.placed_by, h.reason, h.released_at) for h in page.items]
    headers = ("hold", "covers", "by", "reason", "released")
    return output.table(headers, rows, empty="No hold is in force.", cursor=page.next)


def _show(hold: "Hold", as_json: bool) -> None:
    from pawl.cli import output

    if as_json:
        return output.emit(hold)
    return output.fields(
        ("hold", hold.id),
        ("covers", f"{hold.scope} {hold.target}"),
        ("why", f"{hold.reason} ({hold.placed_by})"),
        ("released", hold.released_at),
        ("to release it", None if hold.released_at else f"pawl audit release {hold.id}"),
    )
