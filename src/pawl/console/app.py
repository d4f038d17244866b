"""The console, as an application that the server mounts at /console."""

from importlib import resources

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pawl.console import (
    access_review,
    alerts,
    approvals,
    artifacts,
    audit,
    baselines,
    control,
    cover,
    erasure,
    errors,
    evaluations,
    exposure,
    frame,
    inbox,
    keys,
    knowledge,
    memory,
    overview,
    pins,
    policy,
    proposals,
    review,
    runs,
    siem,
    signing_in,
    switches,
    totals,
    versions,
)
from pawl.console import workspace as workspace_page
from pawl.console.rendering import ROOT
from pawl.system import System

_PAGES = (
    frame,
    signing_in,
    inbox,
    approvals,
    runs,
    control,
    switches,
    overview,
    audit,
    erasure,
    policy,
    exposure,
    totals,
    workspace_page,
    keys,
    artifacts,
    pins,
    knowledge,
    memory,
    baselines,
    alerts,
    review,
    evaluations,
    versions,
    cover,
    siem,
    access_review,
    proposals,
)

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
    for page in _PAGES:
        app.include_router(page.router)
    app.mount("/static", StaticFiles(directory=str(resources.files("pawl.console") / "static")))
    return app


class Hardened:
    """Around the whole console, so that the page for a crash has these headers too."""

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
