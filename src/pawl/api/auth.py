"""Authenticates API requests and counts them against quotas, before any of the body is read."""

import re
from urllib.parse import unquote

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send
from structlog.contextvars import bind_contextvars, clear_contextvars

from pawl import registry
from pawl.api import problems
from pawl.domain.errors import InvalidRequest, PawlError, Unauthenticated
from pawl.domain.users import User
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.callers import act_for
from pawl.runtime.log_context import ids_of

bearer = HTTPBearer(auto_error=False, description="A key from `pawl keys create`, or a JWT from the identity provider.")

ACTING_HEADER = "Pawl-User"

_STOPS = re.compile("|".join(route for feature in registry.features() for route in feature.stop_routes))
_SUBJECT = re.compile(r"/(?:v1|console)/(?:[a-z]+/){1,2}((?:run|apr)_[0-9a-f]{25}(?:\.[0-9]{1,3}){0,16})(?:/|$)")
"""Finds the id of the run or approval in a path, for the log context."""


def is_stop(method: str, path: str) -> bool:
    """Return whether a route stops something, such as a run. Such routes work even when a quota is used up."""
    return bool(_STOPS.fullmatch(f"{method.upper()} {path}"))


def secret_of(credentials: HTTPAuthorizationCredentials | None) -> str:
    if credentials is None:
        message = "Send the header Authorization: Bearer KEY. `pawl keys create` makes a key."
        raise Unauthenticated(message, code="credentials_missing")
    return credentials.credentials


async def admit(request: Request) -> User:
    """Authenticate a request, count it towards the request quota, and return its user. Later calls reuse the user."""
    if not hasattr(request.state, "caller"):
        system, secret = request.app.state.system, secret_of(await bearer(request))
        user = await run_in_threadpool(
            _authenticate, system.gateway, secret, is_stop(request.method, _path(request.scope))
        )
        if (name := _acting_user(request)) is not None:
            user = await run_in_threadpool(act_for, system.gateway, user, name)
        request.state.caller = user
    caller: User = request.state.caller
    return caller


def _authenticate(gateway: Gateway, secret: str, is_exempt: bool) -> User:
    user = gateway.authenticate(secret)
    if not is_exempt:
        gateway.quotas.admit_request(user, gateway.database)
    return user


def _acting_user(request: Request) -> str | None:
    """Return the user for whom a service acts, from the Pawl-User header, or None without the header.

    An empty name is returned, and refused later, so that a front end that lost the name does not act as itself.
    """
    names = request.headers.getlist(ACTING_HEADER)
    if len(names) > 1:
        message = f"The header {ACTING_HEADER} came {len(names)} times. Send it once."
        raise InvalidRequest(message, code="invalid_header")
    try:
        return unquote(names[0].encode("latin-1").decode(), errors="strict") if names else None
    except UnicodeDecodeError:
        message = f"The header {ACTING_HEADER} is not UTF-8. Percent-encode the name."
        raise InvalidRequest(message, code="invalid_header") from None


class AuthMiddleware:
    """Middleware that authenticates /v1 requests. A dependency would run only after FastAPI has parsed the body."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = _path(scope) if scope["type"] == "http" else ""
        # Cleared here and not afterwards, because the server logs a crash once this has returned.
        clear_contextvars()
        if path.startswith("/v1/"):
            request = Request(scope)
            try:
                await admit(request)
            except PawlError as error:
                await problems.handle(request, error)(scope, receive, send)
                return
        if subject := _SUBJECT.match(path):
            bind_contextvars(**await run_in_threadpool(ids_of, scope["app"].state.system.database, subject[1]))
        await self._app(scope, receive, send)


def _path(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return path
