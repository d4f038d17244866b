"""Turns exceptions into error pages, or into JSON when console.js made the request."""

from contextlib import suppress
from urllib.parse import urlencode

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from pawl.console.context import PublicPageContext, signed_in_context
from pawl.console.language import N_, gettext
from pawl.domain import errors
from pawl.domain.values import storable

log = structlog.get_logger()

_TITLES = {
    401: N_("You are signed out"),
    403: N_("You may not do this"),
    404: N_("There is no such page"),
    409: N_("This has changed in the meantime"),
    410: N_("This has been erased"),
    412: N_("You are signed out"),
    422: N_("This cannot be done as it is"),
    429: N_("A quota is used up"),
    500: N_("Something went wrong"),
    503: N_("Pawl is unavailable just now"),
}


def install(app: FastAPI) -> None:
    for kind in (errors.PawlError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _handle)


def _handle(request: Request, error: Exception) -> Response:
    status, detail = _status_and_detail(error)
    ctx = PublicPageContext(request)
    title, detail = _TITLES.get(status, _TITLES[422]), gettext(ctx.language, detail)
    if status >= 500:
        log.error("page failed", path=request.url.path, error=type(error).__name__)
    if ctx.is_script:
        return JSONResponse({"title": gettext(ctx.language, title), "detail": detail}, status)
    if status == 401:
        return ctx.redirect(f"/sign-in?{urlencode({'next': ctx.here})}")
    if status < 500:  # the menu of a signed-in page needs the database, which may be what has failed
        with suppress(errors.PawlError):
            ctx = signed_in_context(request)
    return ctx.render("error.html", status, status=status, title=title, detail=detail)


def _status_and_detail(error: Exception) -> tuple[int, str]:
    if isinstance(error, errors.PawlError):
        return error.status, storable(str(error))
    if isinstance(error, RequestValidationError):
        return 422, storable("; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()[:5]))
    if isinstance(error, HTTPException):
        return error.status_code, N_("Check the address.") if error.status_code in (404, 405) else error.detail
    return 500, N_("The server's log says why.")
