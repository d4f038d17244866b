"""Routes for searching the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from pawl.api.dependencies import Caller, Served
from pawl.api.problems import documented
from pawl.audit.search import Hit
from pawl.domain.views import Page
from pawl.operations.audit import search
from pawl.operations.audit.search import ExportFormat, Search
from pawl.operations.inputs import DEFAULT_PAGE, MAX_PAGE

router = APIRouter(prefix="/audit/events", tags=["Audit"], responses=documented(403))

_MEDIA_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}


class PagedSearch(Search):
    cursor: str | None = None
    """The `next` of the page before."""
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = DEFAULT_PAGE


class ExportedSearch(Search):
    format: ExportFormat = "jsonl"


@router.get("")
def search_events(system: Served, caller: Caller, query: Annotated[PagedSearch, Query()]) -> Page[Hit]:
    """The tenant's events, newest first. The search is itself recorded."""
    return search.search_events(system, caller, _terms(query), cursor=query.cursor, limit=query.limit)


@router.get("/export", response_class=StreamingResponse)
def export_events(system: Served, caller: Caller, query: Annotated[ExportedSearch, Query()]) -> StreamingResponse:
    """Every result of a search, as CSV or JSON Lines. The export is itself recorded."""
    chunks = search.export_events(system, caller, _terms(query), query.format)
    headers = {"Content-Disposition": f'attachment; filename="events.{query.format}"'}
    return StreamingResponse(chunks, headers=headers, media_type=_MEDIA_TYPES[query.format])


def _terms(query: Search) -> Search:
    return Search(**query.model_dump(include=set(Search.model_fields)))
