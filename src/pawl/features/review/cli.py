"""`pawl review` and `pawl report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, RunId, Tenant, open_workspace, write_out

if TYPE_CHECKING:
    from pawl.features.review.service import Item, Sample

app = typer.Typer()
review = typer.Typer(name="review", help="Review the sample of runs that is drawn for auditors.", no_args_is_help=True)

_BARS = {
    "erased": "It has been erased.",
    "uncleared": "You are not cleared for it.",
    "involved": "You took part in it.",
    "unfinished": "It has not finished.",
}


@review.command("list")
def list_runs(
    status: Annotated[Literal["waiting", "reviewed", "all"], typer.Option(case_sensitive=False)] = "waiting",
    sample: Annotated[str | None, typer.Option(help="Only this sample's.")] = None,
    cursor: Cursor = None,
    limit: Limit = 50,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List the sampled runs, each with why it was picked."""
    from pawl.cli import output
    from pawl.features.review.service import list_items

    with open_workspace(workspace, key, tenant) as (system, user):
        page = list_items(system.gateway, user, status, sample=sample, cursor=cursor, limit=limit)
    if as_json:
        return output.emit(page)
    rows = [
        (i.run_id, i.run and i.run.agent, i.run and i.run.status, _why(i), i.verdict, _BARS.get(i.barred or ""))
        for i in page.items
    ]
    headers = ("run", "agent", "status", "picked as", "verdict", "not for you")
    return output.table(headers, rows, empty="None. `pawl review draw` draws what is due.", cursor=page.next)


@review.command()
def show(
    run_id: RunId, workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Show why a run was picked, and every verdict on it. `pawl runs RUN` shows what it did."""
    from pawl.features.review.service import get_item

    with open_workspace(workspace, key, tenant) as (system, user):
        _print_item(get_item(system, user, run_id), as_json)


@review.command()
def record(
    run_id: RunId,
    verdict: Annotated[Literal["sound", "concern", "violation"], typer.Argument(case_sensitive=False)],
    note: Annotated[str, typer.Option(help="What you saw. It is kept with the run, and erased with it.")] = "",
    supersedes: Annotated[
        str | None, typer.Option(metavar="ID", help="Another person's verdict that this milder one replaces.")
    ] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Give a verdict on a run. It supersedes the one before, which stays on record."""
    from pawl.features.review.service import record_verdict

    with open_workspace(workspace, key, tenant) as (system, user):
        _print_item(record_verdict(system, user, run_id, verdict, note, supersedes), as_json)


@review.command()
def draw(workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Draw the sample of each finished period that has none. A server does this by itself."""
    from pawl.cli import output
    from pawl.domain.views import Page
    from pawl.features.review.config import ReviewSettings
    from pawl.features.review.jobs import draw_samples

    with open_workspace(workspace, key, tenant) as (system, user):
        drawn = draw_samples(system, user)
    if as_json:
        return output.emit(Page(items=drawn))
    every = system.settings.of(ReviewSettings).review.every
    return _print_samples(drawn, system.settings.timezone, f"No finished {every} has runs and lacks a sample.")


@review.command()
def samples(
    cursor: Cursor = None,
    limit: Limit = 20,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List the samples, with how far their review has come."""
    from pawl.cli import output
    from pawl.features.review.service import list_samples

    with open_workspace(workspace, key, tenant) as (system, user):
        page = list_samples(system.gateway, user, cursor=cursor, limit=limit)
    if as_json:
        return output.emit(page)
    return _print_samples(page.items, system.settings.timezone, "None has been drawn.", page.next)


@app.command()
def report(
    since: Annotated[str | None, typer.Option(help="As 2026-03-01 or 30d. By default, the last finished week.")] = None,
    until: Annotated[str | None, typer.Option(help="A day is included whole. By default, now.")] = None,
    language: Annotated[Literal["en", "zh"], typer.Option(case_sensitive=False)] = "en",
    verify: Annotated[bool, typer.Option(help="Verify the log first, which can take minutes.")] = True,
    file: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="By default, standard output if it is no terminal."),
    ] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Write a period's report as one printable HTML file. Reading it is recorded.

    Exits with 1 if the log does not verify.
    """
    import sys

    from pawl.cli import output
    from pawl.features.review.pages import as_file
    from pawl.features.review.report import make_report

    with open_workspace(workspace, key, tenant) as (system, user):
        made = make_report(system, user, since, until, verify=verify)
    if file is None and not as_json and sys.stdout.isatty():
        file = Path(made.file_name)
    if as_json and file is None:
        output.emit(made)
    else:
        write_out([(made.model_dump_json(indent=2) if as_json else as_file(made, language)).encode()], file)
    if file:
        output.say(f"Wrote {file}.", stderr=True)
    if flagged := [approver.user for approver in made.approvers if approver.flagged]:
        output.say(f"Approving nearly everything within seconds: {', '.join(flagged)}.", "yellow", stderr=True)
    if made.verification and made.verification.state != "ok":
        output.say("The log did not verify. The report says why.", "red", stderr=True)
        raise typer.Exit(1)


def _why(item: "Item") -> str:
    return ", ".join(f"outlier ({item.outlier})" if g == "outlier" and item.outlier else g for g in item.grounds)


def _print_item(item: "Item", as_json: bool) -> None:
    from pawl.cli import output

    if as_json:
        return output.emit(item)
    output.fields(
        ("run", item.run_id),
        ("agent", item.run and item.run.agent),
        ("status", item.run and item.run.status),
        ("sample", item.sample),
        ("picked as", _why(item)),
        ("not for you", _BARS.get(item.barred or "")),
    )
    output.say()
    rows = [
        (
            r.reviewed_at,
            r.verdict + " (superseded)" * r.superseded,
            r.reviewed_by,
            "(withheld)" if r.note is None else r.note,
        )
        for r in item.reviews
    ]
    return output.table(("time", "verdict", "by", "note"), rows, empty="No verdict yet.")


def _print_samples(listed: Sequence["Sample"], timezone: str, empty: str, cursor: str | None = None) -> None:
    from zoneinfo import ZoneInfo

    from pawl.cli import output

    zone, counts = ZoneInfo(timezone), ("population", "size", "reviewed", "waiting", "erased")
    rows = [
        (s.id, *(day.astimezone(zone).date() for day in (s.since, s.last_moment)), *(getattr(s, n) for n in counts))
        for s in listed
    ]
    output.table(("sample", "from", "to", *counts), rows, empty=empty, cursor=cursor)
