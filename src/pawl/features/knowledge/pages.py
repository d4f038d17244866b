"""The page that lists and searches the company documents that the reader may see."""

from fastapi import APIRouter, Response

from pawl.console.context import PageDep
from pawl.console.language import N_
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.domain.errors import PawlError
from pawl.features.knowledge import service
from pawl.features.knowledge.config import MAX_QUERY_CHARS

router = APIRouter()

CONSOLE = ConsoleParts(
    menu=(
        MenuEntry(
            "knowledge",
            N_("Knowledge"),
            position=140,
            icon="M12 6c-2-2-5-2-8-2v14c3 0 6 0 8 2 2-2 5-2 8-2V4c-3 0-6 0-8 2zM12 6v14",
        ),
    ),
)


@router.get("/knowledge")
def show_knowledge(ctx: PageDep, query: str = "", cursor: str | None = None) -> Response:
    """Show the documents and the results of a search. A search that fails leaves the documents on the page."""
    page = service.list_documents(ctx.gateway, ctx.user, cursor=cursor)
    found, problem = None, None
    try:
        found = service.search(ctx.system, ctx.user, query) if query.strip() else None
    except PawlError as error:
        problem = error
    values = {"page": page, "query": query, "longest": MAX_QUERY_CHARS, "found": found, "problem": problem}
    return ctx.render("knowledge.html", problem.status if problem else 200, **values)
