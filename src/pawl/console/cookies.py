"""The console's cookies. No script can read them, and they cross a network only over TLS."""

from starlette.requests import Request
from starlette.responses import Response

from pawl.workspace.sections.access import is_protected

SESSION = "pawl_session"

_PATH = "/console"


def read(request: Request, name: str) -> str | None:
    return request.cookies.get(name) or None


def put(request: Request, response: Response, name: str, value: str, max_age: float | None) -> None:
    seconds = None if max_age is None else int(max_age)
    response.set_cookie(name, value, seconds, path=_PATH, secure=not is_local(request), httponly=True, samesite="lax")


def drop(request: Request, response: Response, name: str) -> None:
    response.delete_cookie(name, path=_PATH, secure=not is_local(request), httponly=True, samesite="lax")


def is_local(request: Request) -> bool:
    """Return whether the browser uses plain HTTP to a loopback host, with no HTTPS proxy in between."""
    if request.scope["scheme"] != "http" or (request.app.state.system.settings.console.url or "").startswith("https"):
        return False
    try:
        return is_protected(f"http://{request.headers.get('host', '')}")
    except ValueError:
        return False
