"""Letting the pages of listed origins call the API. Never the console, whose cookie would act for whoever visits."""

from functools import cache

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

_EXPOSED = ("Location", "Retry-After", "Content-Disposition", "X-Should-Retry", "X-Request-Id")


class Cors:
    """It goes around everything else, because a preflight has no key, and a page has to be able to read errors."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._allowing = cache(self._build)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        origins = scope["app"].state.system.settings.cors.origins
        applies = origins and scope.get("path", "").removeprefix(scope.get("root_path", "")).startswith("/v1/")
        await (self._allowing(origins) if applies else self._app)(scope, receive, send)

    def _build(self, origins: tuple[str, ...]) -> ASGIApp:
        """Any header, since SDKs add their own from version to version, and the API takes no cookie."""
        methods = ("GET", "POST", "PUT", "DELETE")
        return CORSMiddleware(self._app, origins, methods, allow_headers=["*"], expose_headers=_EXPOSED)
