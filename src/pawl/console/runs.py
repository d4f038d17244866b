"""Runs: finding one, starting one and watching it."""

import secrets
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Form, Response
from fastapi.responses import HTMLResponse

from pawl.console.downloads import PICTURES
from pawl.console.language import N
from pawl.console.text import inert
from pawl.console.timeline import read_timeline
from pawl.console.visits import Visit
from pawl.domain.errors import Forbidden
from pawl.domain.run import ENDED, Status
from pawl.operations import reveals, runs

router = APIRouter(prefix="/runs")


@router.get("")
def list_runs(
    visit: Visit, status: Status | Literal[""] = "", agent: str = "", user: str = "", cursor: str | None = None
) -> Response:
    agent, user = agent.strip(), user.strip()
    found = runs.list_runs(visit.system, visit.user, status=status or None, agent=agent, user=user, cursor=cursor)
    startable = runs.list_agents(visit.system, visit.user).items
    agents = list(visit.system.workspace.agents) if visit.may("read every run") else [each.name for each in startable]
    return visit.page(
        "runs.html",
        runs=found,
        filters={"status": status, "agent": agent, "user": user},
        statuses=get_args(Status),
        agents=sorted({*agents, agent} - {""}),
        may_start=bool(startable),
    )


@router.get("/new")
def new_run(visit: Visit) -> Response:
    agents = runs.list_agents(visit.system, visit.user).items
    return visit.page("run_new.html", agents=agents, once=secrets.token_hex(16))


@router.post("")
def start_run(
    visit: Visit,
    agent: Annotated[str, Form()],
    once: Annotated[str, Form()],
    task: Annotated[str, Form()] = "",
    context: Annotated[str, Form()] = "",
    conversation: Annotated[str, Form()] = "",
) -> Response:
    """`once` makes a form that is sent twice start one run."""
    documents = [context.replace("\r\n", "\n")] if context.strip() else []
    task = task.replace("\r\n", "\n")
    run = runs.start_run(
        visit.system,
        visit.user,
        agent,
        task,
        context=documents,
        conversation=conversation.strip() or None,
        idempotency_key=once,
    )
    return visit.done(f"/runs/{run.id}")


@router.get("/{run_id}")
def show_run(visit: Visit, run_id: str) -> Response:
    run = runs.get_run(visit.system, visit.user, run_id)
    return visit.page(
        "run.html",
        run=run,
        timeline=None if run.withheld else read_timeline(visit, run_id),
        pictures=PICTURES,
        ended=run.status in ENDED,
        own=run.user == visit.user.id,
        operates=visit.may("control every run"),
    )


@router.post("/{run_id}/reveal")
def reveal(visit: Visit, run_id: str, token: Annotated[str, Form()]) -> Response:
    try:
        [value] = reveals.reveal(visit.system, visit.user, run_id, [token]).values.values()
    except Forbidden:
        raise Forbidden(
            N("You may not see this value. If you need it for your work, ask an administrator for access.")
        ) from None
    return HTMLResponse(inert(value))
