"""Commands for the review of sampled runs (`pawl review`), and for the periodic report (`pawl report`)."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.cli.options import Cursor, Limit, RunId, write_out

if TYPE_CHECKING:
    from pawl.features.review.service import Item, Sample

app = typer.Typer()
review_app = typer.Typer(
    name="review", help="Review the sample of runs that is drawn for auditors.", no_args_is_help=True
)

_BARS = {
    "erased": "It has been erased.",
    "uncleared": "You are not cleared for it.",
    "involved": "You took part in it.",
    "unfinished": "It has not finished.",
}


@command(review_app, "list")
def list_runs(
    ctx: CommandContext,
    status: Annotated[
        Literal["waiting", "reviewed", "all"],
        Option(case_sensitive=False, help="List the runs in this state of review."),
    ] = "waiting",
    sample: Annotated[str | None, Option(help="Only the runs of this sample.")] = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> None:
    """List the runs picked for auditors to review, each with why it was picked."""
    from pawl.features.review.service import list_items

    page = list_items(ctx.gateway, ctx.caller, status, sample=sample, cursor=cursor, limit=limit)
    rows = [
        (i.run_id, i.run and i.run.agent, i.run and i.run.status, _why(i), i.verdict, _BARS.get(i.barred or ""))
        for i in page.items
    ]
    headers = ("run", "agent", "status", "picked as", "verdict", "not for you")
    ctx.print_table(page, headers, rows, "None. `pawl review draw` draws what is due.")


@command(review_app)
def show(ctx: CommandContext, run_id: RunId) -> None:
    """Show why a run was picked for review, and auditors' verdicts on it. `pawl runs RUN` shows what it did."""
    from pawl.features.review.service import get_item

    _print_item(ctx, get_item(ctx.system.gateway, ctx.caller, run_id))


@command(review_app)
def record(
    ctx: CommandContext,
    run_id: RunId,
    verdict: Annotated[
        Literal["sound", "concern", "violation"],
        Argument(case_sensitive=False, help="Your finding. A concern, a violation or a changed verdict needs a note."),
    ],
    note: Annotated[str, Option(help="What you saw. It is kept with the run, and erased with it.")] = "",
    supersedes: Annotated[
        str | None, Option(metavar="ID", help="Another person's verdict that this milder one replaces.")
    ] = None,
) -> None:
    """Record your verdict on a run, as an auditor. It supersedes the one before, which stays on record."""
    from pawl.features.review.service import record_verdict

    _print_item(ctx, record_verdict(ctx.system, ctx.caller, run_id, verdict, note, supersedes))


@command(review_app)
def draw(ctx: CommandContext) -> None:
    """Pick runs for review from each finished period not yet sampled. A server does this by itself."""
    from pawl.domain.views import Page
    from pawl.features.review.config import ReviewSettings
    from pawl.features.review.jobs import draw_samples

    drawn = draw_samples(ctx.system, ctx.caller)
    if ctx.as_json:
        return output.emit(Page(items=drawn))
    every = ctx.system.settings.of(ReviewSettings).review.every
    return _print_samples(drawn, ctx.system.settings.timezone, f"No finished {every} has runs and lacks a sample.")


@command(review_app)
def samples(ctx: CommandContext, cursor: Cursor = None, limit: Limit = 20) -> None:
    """List each period's sample of runs for auditors, with how many are reviewed."""
    from pawl.features.review.service import list_samples

    page = list_samples(ctx.gateway, ctx.caller, cursor=cursor, limit=limit)
    if ctx.as_json:
        return output.emit(page)
    return _print_samples(page.items, ctx.system.settings.timezone, "None has been drawn.", page.next)


@command(app)
def report(
    ctx: CommandContext,
    since: Annotated[
        str | None,
        Option(help="The start of the period, such as 2026-03-01 or 30d. By default, the last finished week."),
    ] = None,
    until: Annotated[
        str | None, Option(help="The end of the period. A day is included whole. By default, now.")
    ] = None,
    language: Annotated[Literal["en", "zh"], Option(case_sensitive=False, help="The language of the report.")] = "en",
    verify: Annotated[bool, Option(help="Verify the log first, which can take minutes.")] = True,
    file: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            dir_okay=False,
            help="The file to write. By default, standard output if that is not a terminal.",
        ),
    ] = None,
) -> None:
    """Write the auditors' report on a period as one printable HTML file.

    Reading it is recorded in the audit log. Exits with 1 if the log does not verify.
    """
    from pawl.features.review.report import as_file, make_report

    made = make_report(ctx.system, ctx.caller, since, until, verify=verify)
    if file is None and not ctx.as_json and sys.stdout.isatty():
        file = Path(made.file_name)
    if ctx.as_json and file is None:
        output.emit(made)
    else:
        write_out([(made.model_dump_json(indent=2) if ctx.as_json else as_file(made, language)).encode()], file)
    if file:
        output.say(f"Wrote {file}.", stderr=True)
    if flagged := [approver.user for approver in made.approvers if approver.flagged]:
        output.say(f"Approving nearly everything within seconds: {', '.join(flagged)}.", "yellow", stderr=True)
    if made.verification and made.verification.state != "ok":
        output.say("The log did not verify. The report says why.", "red", stderr=True)
        raise typer.Exit(1)


def _why(item: "Item") -> str:
    return ", ".join(f"outlier ({item.outlier})" if g == "outlier" and item.outlier else g for g in item.grounds)


def _print_item(ctx: CommandContext, item: "Item") -> None:
    if ctx.as_json:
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
            f"{r.verdict} (superseded)" if r.superseded else r.verdict,
            r.reviewed_by,
            "(withheld)" if r.note is None else r.note,
        )
        for r in item.reviews
    ]
    return output.table(("time", "verdict", "by", "note"), rows, empty="No verdict yet.")


def _print_samples(listed: Sequence["Sample"], timezone: str, empty: str, cursor: str | None = None) -> None:
    from zoneinfo import ZoneInfo

    zone, counts = ZoneInfo(timezone), ("population", "size", "reviewed", "waiting", "erased")
    rows = [
        (s.id, *(day.astimezone(zone).date() for day in (s.since, s.last_moment)), *(getattr(s, n) for n in counts))
        for s in listed
    ]
    output.table(("sample", "from", "to", *counts), rows, empty=empty, cursor=cursor)
