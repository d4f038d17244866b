"""The FastAPI application."""

from functools import cache
from importlib import resources
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

import pawl
from pawl import registry
from pawl.api import probes, problems
from pawl.api.auth import AuthMiddleware, is_stop
from pawl.api.body_limits import BodyLimitMiddleware
from pawl.api.cors import CorsMiddleware
from pawl.console.app import SecurityHeadersMiddleware, create_console
from pawl.console.rendering import ROOT
from pawl.runtime.system import System

_DOCS_POLICY = "default-src 'self' 'unsafe-inline'; img-src 'self' data:"

_public = APIRouter()


class _App(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        """Make CORS the outermost middleware, so that even the 500 response after a crash has CORS headers."""
        return CorsMiddleware(super().build_middleware_stack())


def create_probes(system: System) -> FastAPI:
    """Build the web application of a worker process, which serves only /healthz and /readyz."""
    return _create_base(system, None)


def _create_base(system: System, openapi_url: str | None) -> FastAPI:
    app = _App(
        title="Pawl",
        summary="The model proposes, policy decides, the journal remembers.",
        version=pawl.__version__,
        openapi_url=openapi_url,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.system = system
    app.state.draining = app.state.closing = False
    problems.install(app)
    for router in (probes.router, *registry.parts("probe_routes")):
        app.include_router(router)
    return app


def create_app(system: System) -> FastAPI:
    """Build the application of a server: the probes, every feature's routes, the API docs and the console."""
    app = _create_base(system, "/openapi.json")
    app.add_middleware(BodyLimitMiddleware)
    app.add_middleware(AuthMiddleware)  # the last to be added is the first to be asked
    for router in registry.parts("routes"):
        app.include_router(router, prefix="/v1", responses=problems.documented(400, 401, 403, 413, 422, 429, 503))
    for router in (_public, *registry.parts("public_routes")):
        app.include_router(router)
    app.mount("/docs/assets", StaticFiles(directory=str(resources.files("fastapi_swagger.resources"))))
    app.mount(ROOT, SecurityHeadersMiddleware(create_console(system)))
    generate = app.openapi

    @cache
    def openapi() -> dict[str, Any]:
        document = generate()
        document["components"]["schemas"]["Problem"] = problems.Problem.model_json_schema()
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                if is_stop(method, path):
                    del operation["responses"]["429"]
        return document

    app.openapi = openapi  # type: ignore[method-assign]
    return app


@_public.get(ROOT, include_in_schema=False)
async def console() -> RedirectResponse:
    """Redirect /console to /console/. The router's own redirect would name plain HTTP behind a proxy."""
    return RedirectResponse(f"{ROOT}/")


@_public.get("/docs", include_in_schema=False)
async def docs() -> HTMLResponse:
    """Serve Swagger UI from this server's own files, so that it works without the internet."""
    page = get_swagger_ui_html(
        openapi_url="openapi.json",
        title="Pawl API",
        swagger_js_url="docs/assets/swagger-ui-bundle.js",
        swagger_css_url="docs/assets/swagger-ui.css",
        swagger_favicon_url="data:,",
        swagger_ui_parameters={"validatorUrl": None},
    )
    page.headers["Content-Security-Policy"] = _DOCS_POLICY
    return page
