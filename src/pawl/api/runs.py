"""Routes for starting and reading runs."""

from typing import Annotated

from fastapi import APIRouter, Header, Response

from pawl.api.dependencies import Body, Caller, Cursor, Limit, Served
from pawl.api.problems import documented
from pawl.domain.run import Status
from pawl.domain.views import AgentView, Page, RunSummary, RunView
from pawl.operations import runs
from pawl.operations.inputs import DEFAULT_PAGE

router = APIRouter(tags=["Runs"])


class NewRun(Body):
    agent: str
    input: str
    """The task."""
    context: list[str] = []
    """Texts that are data, not instructions."""
    conversation: str | None = None
    """A name of the caller's own. The agent is shown their earlier runs with the same one."""
    tools: list[str] | None = None
    """Narrows the agent's whitelist."""


@router.get("/agents")
def list_agents(system: Served, caller: Caller) -> Page[AgentView]:
    """The agents that this key may start."""
    return runs.list_agents(system, caller)


@router.post("/runs", status_code=202, responses=documented(403, 404, 409))
def start_run(
    system: Served,
    caller: Caller,
    body: NewRun,
    response: Response,
    idempotency_key: Annotated[str | None, Header(description="A repeat returns the first run.")] = None,
    traceparent: Annotated[str | None, Header(description="A W3C trace to join. Ignored if it is invalid.")] = None,
) -> RunView:
    """Record a task and return at once. It is refused with 409 while a kill switch covers it."""
    run = runs.start_run(system, caller, **body.model_dump(), idempotency_key=idempotency_key, traceparent=traceparent)
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return run


@router.get("/runs")
def list_runs(
    system: Served,
    caller: Caller,
    status: Status | None = None,
    agent: str | None = None,
    user: str | None = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[RunSummary]:
    """Newest first: one's own, or the whole tenant's for operators and auditors."""
    return runs.list_runs(system, caller, status=status, agent=agent, user=user, cursor=cursor, limit=limit)


@router.get("/runs/{run_id}", responses=documented(404, 410))
def get_run(system: Served, caller: Caller, run_id: str) -> RunView:
    """A run's status, and its answer or what it is waiting for."""
    return runs.get_run(system, caller, run_id)
