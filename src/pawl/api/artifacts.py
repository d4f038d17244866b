"""The route for the files that calls have produced."""

from fastapi import APIRouter, Response

from pawl.api.dependencies import Caller, Served
from pawl.api.problems import documented
from pawl.console.downloads import download
from pawl.operations.artifacts import open_artifact

router = APIRouter(tags=["Runs"])


@router.get(
    "/runs/{run_id}/artifacts/{artifact_id}",
    response_class=Response,
    responses={200: {"content": {"*/*": {}}}, **documented(404, 410)},
)
def get_artifact(system: Served, caller: Caller, run_id: str, artifact_id: str) -> Response:
    """The content of one of the run's `artifacts`."""
    return download(open_artifact(system, caller, run_id, artifact_id))
