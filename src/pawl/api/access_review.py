"""Routes for the access review."""

from fastapi import APIRouter, Response

from pawl.api.dependencies import Caller, Served
from pawl.api.problems import documented
from pawl.console.downloads import Spreadsheet
from pawl.operations.access import access_review
from pawl.operations.access.access_review import IDLE_DAYS, AccessReview

router = APIRouter(tags=["Users"], responses=documented(403))


@router.get("/access-review")
def review_access(system: Served, caller: Caller, idle_days: int = IDLE_DAYS) -> AccessReview:
    """Who holds which role and key, and when each was last used. The review is itself recorded."""
    return access_review.review_access(system, caller, idle_days)


@router.get("/access-review.csv", response_class=Spreadsheet)
def export_access_review(system: Served, caller: Caller, idle_days: int = IDLE_DAYS) -> Response:
    """The same, with a row for each role on each credential."""
    return Spreadsheet.named("access-review", access_review.as_csv(review_access(system, caller, idle_days)))
