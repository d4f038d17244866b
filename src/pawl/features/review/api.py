"""Routes for the review of sampled runs, and for the periodic report."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.console.language import Language
from pawl.domain.views import Page
from pawl.features.review import jobs, service
from pawl.features.review.events import Verdict
from pawl.features.review.pages import as_download
from pawl.features.review.queries import Listing
from pawl.features.review.report import ReviewReport, make_report
from pawl.features.review.service import Item, Sample
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(tags=["Review"])

Since = Annotated[
    str | None, Query(description="The period's start, as 2026-03-01 or 30d. By default, the last finished period.")
]
Until = Annotated[str | None, Query(description="The period's end. A day is included whole. By default, now.")]
Verify = Annotated[bool, Query(description="Verify the log first, which can take minutes.")]


class NewVerdict(Body):
    verdict: Verdict
    note: str = ""
    """The auditor's explanation of the verdict.

    It is redacted, and erased with the run. Required, unless this is a first verdict of `sound`.
    """
    supersedes: str | None = None
    """The id of the run's current verdict, or "" for none, to show that the caller has read it.

    Needed to replace another person's verdict with a milder one.
    """


@router.get("/review/samples")
def list_samples(
    gateway: GatewayDep, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE
) -> Page[Sample]:
    """List the samples of runs picked for auditors, one per period, with how many runs of each have been reviewed."""
    return service.list_samples(gateway, caller, cursor=cursor, limit=limit)


@router.post("/review/samples", responses=documented(409))
def draw_samples(system: SystemDep, caller: Caller) -> Page[Sample]:
    """Pick runs for auditors to review from each finished period not yet sampled, without waiting for the server to do
    so.
    """
    return Page(items=jobs.draw_samples(system, caller))


@router.get("/review/runs")
def list_sampled_runs(
    gateway: GatewayDep,
    caller: Caller,
    status: Annotated[Listing, Query(description="Only runs in this state of review.")] = "waiting",
    sample: Annotated[str | None, Query(description="Only the runs of this sample.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[Item]:
    """List the sampled runs, each with why it was picked and whether the caller may review it."""
    return service.list_items(gateway, caller, status, sample=sample, cursor=cursor, limit=limit)


@router.get("/review/runs/{run_id}", responses=documented(404, 410))
def get_review(system: SystemDep, caller: Caller, run_id: str) -> Item:
    """Show every auditor's verdict on a run, whether or not the run was picked for review."""
    return service.get_item(system.gateway, caller, run_id)


@router.post("/review/runs/{run_id}/verdict", responses=documented(404, 409, 410))
def record_verdict(system: SystemDep, caller: Caller, run_id: str, body: NewVerdict) -> Item:
    """Record an auditor's verdict on a run: sound, concern or violation.

    It supersedes the one before, which stays on record. Nobody can review a run that they took part in.
    """
    return service.record_verdict(system, caller, run_id, body.verdict, body.note, body.supersedes)


@router.get("/report")
def get_report(
    system: SystemDep, caller: Caller, since: Since = None, until: Until = None, verify: Verify = False
) -> ReviewReport:
    """Get a period's activity, denials, approvals, kill switches, alerts and verdicts. Reading it is recorded."""
    return make_report(system, caller, since, until, verify=verify)


@router.get("/report.html", response_class=HTMLResponse)
def download_report(
    system: SystemDep,
    caller: Caller,
    since: Since = None,
    until: Until = None,
    verify: Verify = False,
    language: Annotated[Language, Query(description="The language of the report.")] = "en",
) -> HTMLResponse:
    """Download a period's report as one printable HTML file, which loads nothing else."""
    return as_download(make_report(system, caller, since, until, verify=verify), language)
