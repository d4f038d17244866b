"""Company knowledge: the documents that the reader may see, and a search of them."""

from fastapi import APIRouter, Response

from pawl.console.context import PageDep
from pawl.domain.errors import PawlError
from pawl.features.knowledge import service
from pawl.features.knowledge.config import MAX_QUERY_CHARS

router = APIRouter()


@router.get("/knowledge")
def show_knowledge(ctx: PageDep, query: str = "", cursor: str | None = None) -> Response:
    """A search that fails leaves the documents on the page."""
    page = service.list_documents(ctx.gateway, ctx.user, cursor=cursor)
    found, problem = None, None
    try:
        found = service.search(ctx.system, ctx.user, query) if query.strip() else None
    except PawlError as error:
        problem = error
    values = {"page": page, "query": query, "longest": MAX_QUERY_CHARS, "found": found, "problem": problem}
    return ctx.render("knowledge.html", problem.status if problem else 200, **values)
