"""The console's own routes: the home page, the poll for banners and counts, and the choice of language and theme."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import RedirectResponse

from pawl.console import cookies, parts
from pawl.console.context import LANGUAGE, THEME, PageDep, PublicPageDep, within_console
from pawl.console.language import Language

router = APIRouter()

_A_YEAR = 365 * 86400


@router.get("/")
def home(ctx: PageDep) -> Response:
    return ctx.redirect(f"/{parts.menu()[0].name}")


@router.get("/status")
def status(ctx: PageDep) -> Response:
    """Render an empty page, which pages without live content poll to refresh their banners and menu counts."""
    return ctx.render("base.html")


@router.get("/preferences")
def prefer(
    caller: PublicPageDep,
    language: Language | None = None,
    theme: Literal["auto", "light", "dark"] | None = None,
    back: Annotated[str, Query(alias="next")] = "",
) -> Response:
    response = RedirectResponse(within_console(back), 303)
    for name, choice in ((LANGUAGE, language), (THEME, theme)):
        if choice:
            cookies.put(caller.request, response, name, choice, _A_YEAR)
    return response
