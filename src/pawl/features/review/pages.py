"""Pages for the review of sampled runs, and for the periodic report."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Response
from fastapi.responses import HTMLResponse

from pawl.console.context import FormText, PageDep
from pawl.console.downloads import attachment
from pawl.console.language import N_, Language
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.domain.errors import Conflict
from pawl.features.review import service
from pawl.features.review.events import Verdict
from pawl.features.review.queries import Listing
from pawl.features.review.report import ReviewReport, as_file, make_report
from pawl.features.runs import service as runs
from pawl.features.runs.timeline import read_timeline

router = APIRouter(prefix="/review")

CONSOLE = ConsoleParts(
    menu=(
        MenuEntry(
            "review",
            N_("Review"),
            position=90,
            icon="M10.5 4a6.5 6.5 0 1 0 .01 0zM15.5 15.5L21 21M8 10.5l2 2 3.5-3.5",
            permission="review runs",
        ),
    ),
)
_SAMPLES = 12


def as_download(report: ReviewReport, language: Language) -> HTMLResponse:
    headers = attachment(report.file_name) | {"Cache-Control": "no-store"}
    return HTMLResponse(as_file(report, language), headers=headers)


@router.get("")
def show_queue(ctx: PageDep, status: Listing = "waiting", sample: str = "", cursor: str | None = None) -> Response:
    return ctx.render(
        "review.html",
        queue=service.list_items(ctx.gateway, ctx.user, status, sample=sample, cursor=cursor),
        samples=service.list_samples(ctx.gateway, ctx.user, limit=_SAMPLES).items,
        filters={"status": status, "sample": sample},
    )


@router.get("/report")
def show_report(
    ctx: PageDep, since: str = "", until: str = "", verify: bool = False, download: bool = False
) -> Response:
    """Show or download the report. The console allows no inline style, so the page links to the stylesheet."""
    report = make_report(ctx.system, ctx.user, since.strip(), until.strip(), verify=verify)
    if download:
        return as_download(report, ctx.language)
    same = urlencode({"since": report.since.isoformat(), "until": report.until.isoformat()})
    return ctx.render("report.html", report=report, style=None, same=same)


@router.get("/{run_id}")
def show_item(ctx: PageDep, run_id: str, seen: str = "") -> Response:
    """Show a run under review, with auditors' verdicts on it.

    When the page polls, it passes the last verdict that it has `seen`, and the run's timeline is not sent again.
    """
    item = service.get_item(ctx.system.gateway, ctx.user, run_id)
    if not ctx.is_script:
        seen = item.reviews[0].id if item.reviews else ""
    is_open = not ctx.is_script and item.barred not in ("erased", "uncleared")
    run = runs.get_run(ctx.system, ctx.user, run_id) if is_open else None
    return ctx.render(
        "review_run.html", item=item, run=run, seen=seen, timeline=run and read_timeline(ctx.system, ctx.user, run_id)
    )


@router.post("/{run_id}")
def record_verdict(
    ctx: PageDep,
    run_id: str,
    verdict: Annotated[Verdict, Form()],
    note: FormText = "",
    supersedes: FormText = "",
) -> Response:
    try:
        item = service.record_verdict(ctx.system, ctx.user, run_id, verdict, note.replace("\r\n", "\n"), supersedes)
    except service.UnreadVerdict:
        raise Conflict(
            N_("Another verdict came first, so yours was not recorded. Read it before you go on."),
            code="changed_meanwhile",
        ) from None
    return ctx.redirect("/review" if item.sample and len(item.reviews) == 1 else f"/review/{run_id}", "saved")
