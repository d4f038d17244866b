"""Company knowledge: the documents that the reader may see, and a search of them."""

from fastapi import APIRouter, Response

from pawl.console.context import Visit
from pawl.domain.errors import PawlError
from pawl.features.knowledge import service
from pawl.workspace.kinds.knowledge import MAX_QUERY_CHARS

router = APIRouter()


@router.get("/knowledge")
def show_knowledge(visit: Visit, query: str = "", cursor: str | None = None) -> Response:
    """A search that fails leaves the documents on the page."""
    page = service.list_documents(visit.system, visit.user, cursor=cursor)
    found, problem = None, None
    try:
        found = service.search(visit.system, visit.user, query) if query.strip() else None
    except PawlError as error:
        problem = error
    values = {"page": page, "query": query, "longest": MAX_QUERY_CHARS, "found": found, "problem": problem}
    return visit.page("knowledge.html", problem.status if problem else 200, **values)
