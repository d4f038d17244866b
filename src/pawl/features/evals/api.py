"""Routes that read evaluations. They are run from the command line, so that none competes with a server's runs."""

from typing import Annotated

from fastapi import APIRouter, Query

from pawl.api.dependencies import Caller, Cursor, GatewayDep, Limit
from pawl.api.problems import documented
from pawl.domain.views import Page
from pawl.features.evals import service
from pawl.features.evals.service import Comparison, Evaluation, EvaluationSummary
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/evaluations", tags=["Evaluations"], responses=documented(404))


@router.get("")
def list_evaluations(
    gateway: GatewayDep,
    caller: Caller,
    agent: Annotated[str | None, Query(description="Only this agent's evaluations.")] = None,
    set_name: Annotated[str | None, Query(description="Only the evaluations of this golden set.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[EvaluationSummary]:
    """List the recorded evaluations, newest first."""
    return service.list_evaluations(gateway, caller, agent, set_name, cursor, limit)


@router.get("/{evaluation_id}")
def get_evaluation(gateway: GatewayDep, caller: Caller, evaluation_id: str) -> Evaluation:
    """Show an evaluation, with each case's result if the caller is cleared for its data classification."""
    return service.get_evaluation(gateway, caller, evaluation_id)


@router.get("/{evaluation_id}/comparison")
def compare_evaluations(
    gateway: GatewayDep,
    caller: Caller,
    evaluation_id: str,
    before: Annotated[str, Query(description="The id of the evaluation to compare with.")],
) -> Comparison:
    """Compare an evaluation with another, case by case."""
    return service.compare_evaluations(gateway, caller, before, evaluation_id)
