"""The console, as an application that the server mounts at /console."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pawl import registry
from pawl.console import errors, pages, parts
from pawl.console.rendering import ROOT
from pawl.runtime.system import System

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_console(system: System) -> FastAPI:
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.system = system
    errors.install(app)
    for router in (pages.router, *registry.parts("pages")):
        app.include_router(router)
    app.mount("/static", StaticFiles(packages=[(package, "static") for package in parts.packages_with("static")]))
    return app


class SecurityHeadersMiddleware:
    """Middleware that adds security and caching headers. It wraps the whole console, so error pages get them too."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_asset = scope["path"].startswith(f"{ROOT}/static/")

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS | {"Cache-Control": "max-age=86400" if is_asset else "no-store"})
            await send(message)

        await self.app(scope, receive, with_headers)
