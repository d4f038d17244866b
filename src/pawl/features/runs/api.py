"""Routes that start, read, follow and steer runs."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, Recheck, SystemDep
from pawl.api.problems import documented
from pawl.console.downloads import download
from pawl.domain.errors import PawlError
from pawl.domain.events import Status
from pawl.domain.values import Json
from pawl.domain.views import AgentView, EventView, Page, RunSummary, RunView
from pawl.features.runs import control, service
from pawl.features.runs import service as streaming
from pawl.features.runs.service import open_artifact
from pawl.gateway.inputs import DEFAULT_PAGE, MAX_PAGE
from pawl.runtime.system import System

router = APIRouter(tags=["Runs"])
one_run_router = APIRouter(prefix="/runs/{run_id}", tags=["Control"], responses=documented(404, 409, 410))

_SSE = "text/event-stream"
_KEEP_ALIVE_SECONDS = 10
_POLL_SECONDS = 2
"""How often a run's event stream checks for events from other processes. It is long, as many streams may be open."""
_MAX_SEQ = 2**31 - 1


class NewRun(Body):
    agent: str
    """The name of the agent to run."""
    input: str
    """The task for the agent, in plain language."""
    context: list[str] = []
    """Documents for the agent to read with its task. They are treated as untrusted data, not as instructions."""
    conversation: str | None = None
    """A conversation name of the caller's choice. The agent is shown the caller's earlier runs with the same name."""
    tools: list[str] | None = None
    """Let the run use only these of the agent's tools."""


class Stop(Body):
    reason: str = ""
    """Why the run is being paused or killed. The user who started it can read this."""


class Words(Body):
    text: str
    """The reply or guidance to add to the run, which its model will read."""


class Reply(Words):
    call: str | None = None
    """The id of the question being answered (the run's `question_call`), so that a late reply cannot answer a later
    one.
    """


class SuppliedResult(Body):
    result: Json
    """The result that the model gets for the tool call, in place of calling the tool."""


class FinalAnswer(Body):
    output: Json
    """The answer, written by an operator, with which the paused run ends."""


class Resolution(Body):
    resolution: Literal["happened", "not_happened", "retry"]
    """For a tool call whose outcome is unknown: whether it took effect, or `retry` to send it again."""
    attempt: int | None = None
    """The attempt whose outcome is unknown, so that a repeated request cannot resolve a later attempt of the call."""
    result: Json = None
    """What the call returned, if it happened and that is known."""
    comment: str = ""
    """How the operator found out whether the tool call took effect. The model reads it."""
    force: bool = False
    """Accept `not_happened` or `retry` although the original request may still reach the tool and take effect."""
    errors_are_refusals: bool = False
    """With `not_happened`, for a call marked `is_tool_error`: declare that an error from this MCP tool means that it
    did nothing.

    Its later errors then go to the model instead of waiting for an operator.
    """


@router.get("/agents")
def list_agents(system: SystemDep, caller: Caller) -> Page[AgentView]:
    """List the agents that the caller may start."""
    return service.list_agents(system, caller)


@router.post("/runs", status_code=202, responses=documented(404, 409))
def start_run(
    system: SystemDep,
    caller: Caller,
    body: NewRun,
    response: Response,
    idempotency_key: Annotated[str | None, Header(description="A repeat returns the first run.")] = None,
    traceparent: Annotated[str | None, Header(description="A W3C trace to join. Ignored if it is invalid.")] = None,
) -> RunView:
    """Start a run, and return without waiting for it. It is refused with 409 while a kill switch covers it."""
    run = service.start_run(
        system, caller, **body.model_dump(), idempotency_key=idempotency_key, traceparent=traceparent
    )
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return run


@router.get("/runs")
def list_runs(
    gateway: GatewayDep,
    caller: Caller,
    status: Annotated[Status | None, Query(description="Only runs in this state.")] = None,
    agent: Annotated[str | None, Query(description="Only this agent's runs.")] = None,
    user: Annotated[str | None, Query(description="Only the runs that this user started.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[RunSummary]:
    """List runs, newest first: the caller's own or, for operators and auditors, the whole tenant's."""
    return service.list_runs(gateway, caller, status=status, agent=agent, user=user, cursor=cursor, limit=limit)


@router.get("/runs/{run_id}", responses=documented(404, 410))
def get_run(system: SystemDep, caller: Caller, run_id: str) -> RunView:
    """Show a run's status, and its answer or what it is waiting for."""
    return service.get_run(system, caller, run_id)


@router.get(
    "/runs/{run_id}/events",
    response_model=Page[EventView],
    responses={
        200: {"content": {_SSE: {"schema": {"type": "string"}}}},
        204: {"description": "A stream was asked for, but the run is over and nothing is left to send"},
        **documented(404, 410),
    },
)
def list_events(
    system: SystemDep,
    caller: Caller,
    identify: Recheck,
    request: Request,
    run_id: str,
    cursor: Annotated[int, Query(ge=0, le=_MAX_SEQ, description="Start after this `seq`.")] = 0,
    limit: Limit = MAX_PAGE,
    last_event_id: Annotated[
        int | None, Header(ge=0, le=_MAX_SEQ, description="Replaces `cursor` on a reconnect.")
    ] = None,
) -> Page[EventView] | Response:
    """List a run's events, oldest first.

    With `Accept: text/event-stream`, they are sent as they happen until the run ends.
    """
    after = cursor if last_event_id is None else last_event_id
    if _SSE not in request.headers.get("accept", ""):
        return service.list_events(system, caller, run_id, after, limit)
    news = streaming.read_update(system, caller, run_id, after)
    if news.is_over and not news.events:
        return Response(status_code=204)  # which tells an EventSource not to reconnect
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_stream(system, identify, request, run_id, after), headers=headers, media_type=_SSE)


async def _stream(system: System, identify: Recheck, request: Request, run_id: str, after: int) -> AsyncIterator[str]:
    last_sent = time.monotonic()
    feed = streaming.follow(system, identify, run_id, after, poll=_POLL_SECONDS)
    with suppress(PawlError):  # the stream ends, and the client learns why when it reconnects
        async with aclosing(feed):
            async for news in feed:
                if news.events or time.monotonic() - last_sent > _KEEP_ALIVE_SECONDS:
                    yield "".join(map(_frame, news.events)) or ": waiting\n\n"
                    last_sent = time.monotonic()
                if request.app.state.closing:
                    return


def _frame(event: EventView) -> str:
    return f"id: {event.seq}\nevent: {event.type}\ndata: {event.model_dump_json()}\n\n"


@one_run_router.post("/pause")
def pause_run(system: SystemDep, caller: Caller, run_id: str, body: Stop | None = None) -> RunView:
    """Pause a run. Calls in flight finish, and no other starts."""
    return control.pause_run(system, caller, run_id, body.reason if body else "")


@one_run_router.post("/resume")
def resume_run(system: SystemDep, caller: Caller, run_id: str) -> RunView:
    """Resume a paused run. Only an operator can undo an operator's pause."""
    return control.resume_run(system, caller, run_id)


@one_run_router.post("/kill")
def kill_run(system: SystemDep, caller: Caller, run_id: str, body: Stop | None = None) -> RunView:
    """End a run and cancel its requests to models and tools. `in_flight` says whether each stopped or took effect."""
    return control.kill_run(system, caller, run_id, body.reason if body else "")


@one_run_router.post("/reply")
def reply(system: SystemDep, caller: Caller, run_id: str, body: Reply) -> RunView:
    """Answer the question of a run that is `waiting_input`."""
    return control.reply(system, caller, run_id, body.text, body.call)


@one_run_router.post("/guidance")
def guide(system: SystemDep, caller: Caller, run_id: str, body: Words) -> RunView:
    """Add an operator's guidance to a paused run. The model reads it before its next turn."""
    return control.guide(system, caller, run_id, body.text)


@one_run_router.post("/answer")
def give_answer(system: SystemDep, caller: Caller, run_id: str, body: FinalAnswer) -> RunView:
    """End a paused run with an operator's own answer."""
    return control.give_answer(system, caller, run_id, body.output)


@one_run_router.post("/calls/{call_id}/result")
def supply_result(system: SystemDep, caller: Caller, run_id: str, call_id: str, body: SuppliedResult) -> RunView:
    """Supply the result of a paused run's waiting tool call by hand. The tool is not called."""
    return control.supply_result(system, caller, run_id, call_id, body.result)


@one_run_router.post("/calls/{call_id}/resolution")
def resolve_doubt(system: SystemDep, caller: Caller, run_id: str, call_id: str, body: Resolution) -> RunView:
    """Say what became of a call whose outcome Pawl does not know.

    While the request may still take effect, anything but `happened` needs `force`.
    """
    return control.resolve_doubt(system, caller, run_id, call_id, **body.model_dump())


@router.get(
    "/runs/{run_id}/artifacts/{artifact_id}",
    response_class=Response,
    responses={200: {"content": {"*/*": {}}}, **documented(404, 410)},
)
def get_artifact(system: SystemDep, caller: Caller, run_id: str, artifact_id: str) -> Response:
    """Download one of the files in a run's `artifacts`."""
    return download(open_artifact(system, caller, run_id, artifact_id))
