"""Every failure becomes a page, or a few words for the script to show in place."""

from contextlib import suppress
from urllib.parse import urlencode

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from pawl.console.context import PublicPageContext, signed_in_context
from pawl.console.language import N, catalog
from pawl.domain import errors
from pawl.domain.values import storable

log = structlog.get_logger()

_TITLES = {
    401: N("You are signed out"),
    403: N("You may not do this"),
    404: N("There is no such page"),
    409: N("This has changed in the meantime"),
    410: N("This has been erased"),
    412: N("You are signed out"),
    422: N("This cannot be done as it is"),
    429: N("A quota is used up"),
    500: N("Something went wrong"),
    503: N("Pawl is unavailable just now"),
}


def install(app: FastAPI) -> None:
    for kind in (errors.PawlError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _handle)


def _handle(request: Request, error: Exception) -> Response:
    status, detail = _explain(error)
    stranger, title = PublicPageContext(request), _TITLES.get(status, _TITLES[422])
    if status >= 500:
        log.error("page failed", path=request.url.path, error=type(error).__name__)
    if stranger.is_script:
        words = catalog(stranger.language)
        return JSONResponse({"title": words.get(title, title), "detail": words.get(detail, detail)}, status)
    if status == 401:
        return stranger.redirect(f"/sign-in?{urlencode({'next': stranger.here})}")
    caller = stranger
    if status < 500:  # the frame of a signed-in page needs the database, which may be what has failed
        with suppress(errors.PawlError):
            caller = signed_in_context(request)
    detail = catalog(caller.language).get(detail, detail)
    return caller.render("error.html", status, status=status, title=title, detail=detail)


def _explain(error: Exception) -> tuple[int, str]:
    if isinstance(error, errors.PawlError):
        return error.status, storable(str(error))
    if isinstance(error, RequestValidationError):
        return 422, storable("; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()[:5]))
    if isinstance(error, HTTPException):
        return error.status_code, N("Check the address.") if error.status_code in (404, 405) else error.detail
    return 500, N("The server's log says why.")
