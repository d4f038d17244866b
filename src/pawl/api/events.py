"""A run's events, as pages of JSON or as a live stream."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from pawl.api.dependencies import Caller, Limit, Recheck, Served
from pawl.api.problems import documented
from pawl.domain.errors import PawlError
from pawl.domain.views import EventView, Page
from pawl.operations import following, runs
from pawl.operations.inputs import MAX_PAGE
from pawl.system import System

router = APIRouter(tags=["Runs"])

_SSE = "text/event-stream"
_KEEP_ALIVE_SECONDS = 10
_POLL_SECONDS = 2
"""Only for what the CLI writes. Many streams may be open for hours, so it is slow."""
_MAX_SEQ = 2**31 - 1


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
    system: Served,
    caller: Caller,
    identify: Recheck,
    request: Request,
    run_id: str,
    cursor: Annotated[int, Query(ge=0, le=_MAX_SEQ, description="Start after this `seq`.")] = 0,
    limit: Limit = MAX_PAGE,
    last_event_id: Annotated[int | None, Header(ge=0, le=_MAX_SEQ)] = None,
) -> Page[EventView] | Response:
    """Oldest first. With `Accept: text/event-stream` they are sent as they happen, until the run is over."""
    after = cursor if last_event_id is None else last_event_id
    if _SSE not in request.headers.get("accept", ""):
        return runs.list_events(system, caller, run_id, after, limit)
    news = following.look(system, caller, run_id, after)
    if news.over and not news.events:
        return Response(status_code=204)  # which tells an EventSource not to reconnect
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_stream(system, identify, request, run_id, after), headers=headers, media_type=_SSE)


async def _stream(system: System, identify: Recheck, request: Request, run_id: str, after: int) -> AsyncIterator[str]:
    last_sent = time.monotonic()
    feed = following.follow(system, identify, run_id, after, poll=_POLL_SECONDS)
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
