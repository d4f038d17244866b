"""The files that calls have produced."""

from fastapi import APIRouter, Response

from pawl.console.downloads import download
from pawl.console.visits import Visit
from pawl.operations.artifacts import open_artifact

router = APIRouter()


@router.get("/runs/{run_id}/artifacts/{artifact_id}")
def get_artifact(visit: Visit, run_id: str, artifact_id: str) -> Response:
    return download(open_artifact(visit.system, visit.user, run_id, artifact_id))
