"""Lets web pages on the configured origins call the API. The console is excluded, because it trusts a cookie."""

from functools import cache

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

_EXPOSED = ("Location", "Retry-After", "Content-Disposition", "X-Should-Retry", "X-Request-Id")


class CorsMiddleware:
    """Middleware that applies CORS to /v1. It is outermost, as a preflight has no key and errors need headers too."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._for_origins = cache(self._build)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        origins = scope["app"].state.system.settings.cors.origins
        applies = origins and scope.get("path", "").removeprefix(scope.get("root_path", "")).startswith("/v1/")
        app = self._for_origins(origins) if applies else self._app
        await app(scope, receive, send)

    def _build(self, origins: tuple[str, ...]) -> ASGIApp:
        """Build Starlette's middleware. Any header is allowed, since SDKs add their own and the API takes no cookie."""
        methods = ("GET", "POST", "PUT", "DELETE")
        return CORSMiddleware(self._app, origins, methods, allow_headers=["*"], expose_headers=_EXPOSED)
