"""The access review."""

from fastapi import APIRouter, Response

from pawl.console.downloads import Spreadsheet
from pawl.console.visits import Visit
from pawl.operations.access.access_review import as_csv, review_access

router = APIRouter()


@router.get("/access-review")
def show_review(visit: Visit) -> Response:
    review = review_access(visit.system, visit.user)
    return visit.page("access_review.html", review=review, has_provider=visit.system.settings.oidc is not None)


@router.get("/access-review.csv")
def export_review(visit: Visit) -> Response:
    return Spreadsheet.named("access-review", as_csv(review_access(visit.system, visit.user)))
