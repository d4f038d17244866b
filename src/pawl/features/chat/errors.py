"""Gives errors on the chat routes the form that OpenAI's clients expect."""

import re
from collections.abc import Mapping
from http import HTTPStatus

from fastapi.responses import JSONResponse

from pawl.api.problems import MEDIA_TYPE, Problem, sanitize
from pawl.domain.errors import PawlError
from pawl.domain.values import JsonObject

_CHAT_PATH = re.compile(r"/v1/(?:chat|models)(?:/|$)")
_TYPES = {401: "authentication_error", 403: "permission_error", 424: "run_error", 429: "rate_limit_error"}


def reformat(path: str, problem: Problem, headers: Mapping[str, str]) -> JSONResponse | None:
    """Return the problem with OpenAI's `error` member added, and 400 in place of 422, if the path is a chat route."""
    if not _CHAT_PATH.match(path):
        return None
    status = 400 if problem.status == 422 else problem.status
    document = problem.model_dump() | {
        "title": HTTPStatus(status).phrase,
        "status": status,
        "error": _openai_error(status, problem.detail, problem.code),
    }
    if status == 409:
        headers = {**headers, "X-Should-Retry": "false"}
    return JSONResponse(document, status, headers, MEDIA_TYPE)


def as_openai_error(error: PawlError) -> JsonObject:
    """Format an error as OpenAI does, for a stream whose status has already been sent."""
    return _openai_error(error.status, sanitize(str(error)), error.code)


def _openai_error(status: int, message: str, code: str) -> JsonObject:
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"message": message, "type": kind, "param": None, "code": code}
