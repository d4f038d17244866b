"""Turns errors into RFC 9457 problem documents."""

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
from starlette.types import Receive, Scope, Send

from pawl import registry
from pawl.domain import errors
from pawl.domain.text import shortened
from pawl.domain.values import storable

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"
MAX_BODY_BYTES = 4 * 2**20
MAX_DETAIL_CHARS = 8000

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}
CODES = {400: "unreadable_body", 404: "route_not_found", 405: "method_not_allowed", 413: "too_large"}
DETAILS = {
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
    424: "The run failed, or was killed",
    429: "A quota is used up, and nothing was done",
    503: "The database or the identity provider is unavailable, and nothing was acknowledged",
}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds to wait before trying again.", "schema": {"type": "integer"}}}
_CREDENTIAL = re.compile(r"pawl_[0-9a-f]{16,}|eyJ[\w.-]{16,}")
"""Matches API keys and JWTs. One that was sent in the wrong field must not be quoted into the caller's logs."""


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    """The cause, and what to do about it."""
    code: str
    """A stable name for the cause."""


class _ProblemResponse(JSONResponse):
    """An error response that, as it is sent, lets the feature that owns the request's path change its format."""

    def __init__(self, document: Problem, headers: Mapping[str, str]) -> None:
        super().__init__(document.model_dump(), document.status, headers, MEDIA_TYPE)
        self._document, self._extra_headers = document, headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        for reformat in registry.parts("error_formats"):
            if response := reformat(path, self._document, self._extra_headers):
                await response(scope, receive, send)
                return
        await super().__call__(scope, receive, send)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI descriptions of these error statuses, for a route's `responses`."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    headers = {status: {"headers": _RETRY_AFTER} for status in (429, 503)}
    return {
        status: {"description": _MEANINGS[status], "content": content, **headers.get(status, {})} for status in statuses
    }


def install(app: FastAPI) -> None:
    for kind in (errors.PawlError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, handle)


def handle(request: Request, error: Exception) -> JSONResponse:
    """Turn any exception into an HTTP error response. An unexpected exception's message is never sent."""
    if isinstance(error, RequestValidationError):
        return problem(422, "invalid_request", _describe_invalid(request, error))
    if isinstance(error, HTTPException):
        return problem(
            error.status_code,
            CODES.get(error.status_code, "invalid_request"),
            DETAILS.get(error.status_code, error.detail),
            error.headers,
        )
    if isinstance(error, errors.OverQuota):
        return problem(429, error.code, str(error), {"Retry-After": str(error.retry_after)})
    status = error.status if isinstance(error, errors.PawlError) else 500
    if status >= 500:
        log.error("request failed", path=request.url.path, error=type(error).__name__)
    if isinstance(error, errors.PawlError):
        return problem(status, error.code, str(error), _HEADERS.get(status))
    return problem(status, "internal_error", "Pawl failed. The server's log says why.")


def _describe_invalid(request: Request, error: RequestValidationError) -> str:
    faults = error.errors()
    in_body = any(fault["loc"][0] == "body" for fault in faults)
    if in_body and "json" not in request.headers.get("content-type", ""):
        return "Send a JSON body, with the header Content-Type: application/json."
    if faults[0]["type"] == "json_invalid":
        return f"The body is not valid JSON: {faults[0]['ctx']['error']} at character {faults[0]['loc'][-1]}."
    described = (
        f"{'.'.join(map(str, fault['loc'][1:]))[:80] or 'body'}: {shortened(fault['msg'], 400)}"
        for fault in faults[:10]
    )
    return f"{'; '.join(described)}. See /docs."


def problem(
    status: int, code: str, detail: str | None = None, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    detail = sanitize(detail or DETAILS.get(status, ""))
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, code=code)
    return _ProblemResponse(document, headers or {})


def sanitize(detail: str) -> str:
    """Shorten an error message, and remove any credential that it quotes."""
    return shortened(_CREDENTIAL.sub("…", storable(detail[: 2 * MAX_DETAIL_CHARS])), MAX_DETAIL_CHARS)
