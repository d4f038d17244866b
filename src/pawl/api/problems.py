"""Every error leaves as an RFC 9457 problem document."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import structlog
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from pawl.domain import errors
from pawl.domain.values import storable

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"
MAX_BODY_BYTES = 4 * 2**20

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}
_DETAILS = {
    400: "The body cannot be read as JSON. Send UTF-8, nested at most 64 levels deep.",
    404: "There is no such route. See /docs.",
    405: "This route does not take that method. See /docs.",
    413: f"The body is larger than {MAX_BODY_BYTES // 2**20} MiB. Send less.",
}
_MEANINGS = {
    400: "The body is not UTF-8, or is nested too deeply",
    401: "No key or token, or one that is unknown, expired or revoked",
    403: "The key's roles do not permit this",
    404: "No such thing, or none that this key may see",
    409: "The thing is no longer in the state that the request assumes",
    410: "It has been erased",
    413: "The body is too large",
    422: "The request is malformed or over a limit",
    429: "A quota is used up, and nothing was done",
    503: "The database or the identity provider is unavailable, and nothing was acknowledged",
}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds to wait before trying again.", "schema": {"type": "integer"}}}
_CREDENTIAL = re.compile(r"pawl_[0-9a-f]{16,}|eyJ[\w.-]{16,}")
"""A key or a token that was sent in the wrong field, and that a message would quote into the caller's logs."""


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    """The cause, and what to do about it."""


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    headers = {status: {"headers": _RETRY_AFTER} for status in (429, 503)}
    return {
        status: {"description": _MEANINGS[status], "content": content, **headers.get(status, {})} for status in statuses
    }


def install(app: FastAPI) -> None:
    for kind in (errors.PawlError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, handle)


def handle(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        return problem(422, _explain(request, error))
    if isinstance(error, HTTPException):
        return problem(error.status_code, _DETAILS.get(error.status_code, error.detail), error.headers)
    if isinstance(error, errors.OverQuota):
        return problem(429, str(error), {"Retry-After": str(error.retry_after)})
    status = error.status if isinstance(error, errors.PawlError) else 500
    if status >= 500:
        log.error("request failed", path=request.url.path, error=type(error).__name__)
    expected = isinstance(error, errors.PawlError)
    return problem(status, str(error) if expected else "Pawl failed. The server's log says why.", _HEADERS.get(status))


def _explain(request: Request, error: RequestValidationError) -> str:
    faults = error.errors()
    in_body = any(fault["loc"][0] == "body" for fault in faults)
    if in_body and "json" not in request.headers.get("content-type", ""):
        return "Send a JSON body, with the header Content-Type: application/json."
    if faults[0]["type"] == "json_invalid":
        return f"The body is not valid JSON: {faults[0]['ctx']['error']} at character {faults[0]['loc'][-1]}."
    described = (f"{'.'.join(map(str, fault['loc'][1:]))[:80] or 'body'}: {fault['msg']}" for fault in faults[:10])
    return f"{'; '.join(described)}. See /docs."


def problem(status: int, detail: str | None = None, headers: Mapping[str, str] | None = None) -> JSONResponse:
    detail = _CREDENTIAL.sub("…", storable(detail or _DETAILS.get(status, "")))
    return JSONResponse(
        Problem(title=HTTPStatus(status).phrase, status=status, detail=detail).model_dump(), status, headers, MEDIA_TYPE
    )
