"""Who is calling, and whether they may just now. Both are settled before a byte of the body is read."""

import re
from urllib.parse import unquote

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send
from structlog.contextvars import bind_contextvars, clear_contextvars

from pawl.api import problems
from pawl.domain.errors import InvalidRequest, PawlError, Unauthenticated
from pawl.domain.users import User
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.on_behalf import act_for
from pawl.runtime.log_context import ids_of

bearer = HTTPBearer(auto_error=False, description="A key from `pawl keys create`, or a JWT from the identity provider.")

ACTING_HEADER = "Pawl-User"

_STOPS = re.compile(r"POST /v1/(runs/[^/]+/(pause|kill)|switches|users/block)|DELETE /v1/keys/[^/]+")
_SUBJECT = re.compile(r"/(?:v1|console)/(?:[a-z]+/){1,2}((?:run|apr)_[0-9a-f]{25}(?:\.[0-9]{1,3}){0,16})(?:/|$)")
"""The run or the approval that a path is about."""


def is_stop(method: str, path: str) -> bool:
    """Stopping is never rate limited: it is needed most when something is running away."""
    return bool(_STOPS.fullmatch(f"{method.upper()} {path}"))


def secret_of(credentials: HTTPAuthorizationCredentials | None) -> str:
    if credentials is None:
        raise Unauthenticated(
            "Send the header Authorization: Bearer KEY. `pawl keys create` makes a key.", code="credentials_missing"
        )
    return credentials.credentials


async def admit(request: Request) -> User:
    """A request is authenticated and counted once, however often this is called."""
    if not hasattr(request.state, "caller"):
        system, secret = request.app.state.system, secret_of(await bearer(request))
        user = await run_in_threadpool(_let_in, system.gateway, secret, is_stop(request.method, _path(request.scope)))
        if (name := _acted_for(request)) is not None:
            user = await run_in_threadpool(act_for, system.gateway, user, name)
        request.state.caller = user
    caller: User = request.state.caller
    return caller


def _let_in(gateway: Gateway, secret: str, is_free: bool) -> User:
    user = gateway.authenticate(secret)
    if not is_free:
        gateway.quotas.admit_request(user, gateway.database)
    return user


def _acted_for(request: Request) -> str | None:
    """An empty header is refused later, not skipped: a front end that lost the name must not run as itself."""
    names = request.headers.getlist(ACTING_HEADER)
    if len(names) > 1:
        raise InvalidRequest(
            f"The header {ACTING_HEADER} came {len(names)} times. Send it once.", code="invalid_header"
        )
    try:
        return unquote(names[0].encode("latin-1").decode(), errors="strict") if names else None
    except UnicodeDecodeError:
        raise InvalidRequest(
            f"The header {ACTING_HEADER} is not UTF-8. Percent-encode the name.", code="invalid_header"
        ) from None


class AuthMiddleware:
    """FastAPI parses a body before it runs a route's dependencies, so those would come too late."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer, path = self._app, _path(scope) if scope["type"] == "http" else ""
        # Cleared here and not afterwards, because the server logs a crash once this has returned.
        clear_contextvars()
        if path.startswith("/v1/"):
            request = Request(scope)
            try:
                await admit(request)
            except PawlError as error:
                answer = problems.handle(request, error)
        if answer is self._app and (subject := _SUBJECT.match(path)):
            bind_contextvars(**await run_in_threadpool(ids_of, scope["app"].state.system.database, subject[1]))
        await answer(scope, receive, send)


def _path(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return path
