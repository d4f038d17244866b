"""Routes that read evaluations. They are run from the command line, so that none competes with a server's runs."""

from fastapi import APIRouter

from pawl.api.dependencies import Caller, Cursor, GatewayDep, Limit
from pawl.api.problems import documented
from pawl.domain.views import Page
from pawl.features.evals import service
from pawl.features.evals.service import Comparison, Evaluation, Summary
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/evaluations", tags=["Evaluations"], responses=documented(403, 404))


@router.get("")
def list_evaluations(
    gateway: GatewayDep,
    caller: Caller,
    agent: str | None = None,
    set_name: str | None = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[Summary]:
    """Newest first."""
    return service.list_evaluations(gateway, caller, agent, set_name, cursor, limit)


@router.get("/{evaluation_id}")
def get_evaluation(gateway: GatewayDep, caller: Caller, evaluation_id: str) -> Evaluation:
    """With the verdict on each case, for a caller who is cleared for its class."""
    return service.get_evaluation(gateway, caller, evaluation_id)


@router.get("/{evaluation_id}/comparison")
def compare_evaluations(gateway: GatewayDep, caller: Caller, evaluation_id: str, before: str) -> Comparison:
    """With another evaluation, case by case."""
    return service.compare_evaluations(gateway, caller, before, evaluation_id)
