"""The context that every page handler receives: the user, their language, and methods to render and redirect."""

import hmac
import re
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Form, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse

from pawl.console import cookies, parts
from pawl.console.language import N_, Language, choose_language
from pawl.console.rendering import ROOT, environment
from pawl.domain.errors import Forbidden, InvalidRequest, Unauthenticated
from pawl.domain.users import User
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity import sessions
from pawl.gateway.identity.access import Permission
from pawl.runtime.system import System
from pawl.workspace.settings import Settings

LANGUAGE, THEME = "pawl_language", "pawl_theme"
THEMES = ("auto", "light", "dark")

FormText = Annotated[str, Form()]
FormFlag = Annotated[bool, Form()]

_SHARED_NOTICES = {
    "saved": N_("Done."),
    "other_user": N_("Nothing was done. Someone else has signed in on this browser, and the page is now theirs."),
}

_MAX_FORM_CHARS = 3 * inputs.MAX_TEXT_CHARS
"""The most characters in a posted form: room for a task and its context. A larger form is refused, and not refilled."""


class UserChanged(Forbidden):
    """The request comes from a page that was rendered for someone other than the user who is signed in."""

    code = "other_user"
    status = 412


@dataclass
class PublicPageContext:
    """The context of a page that needs no sign-in."""

    request: Request

    @property
    def system(self) -> System:
        system: System = self.request.app.state.system
        return system

    @property
    def gateway(self) -> Gateway:
        return self.system.gateway

    @property
    def settings(self) -> Settings:
        return self.system.settings

    @property
    def language(self) -> Language:
        return choose_language(self.request.cookies.get(LANGUAGE), self.request.headers.get("accept-language", ""))

    @property
    def is_script(self) -> bool:
        """Whether the request comes from console.js, which shows the response without loading a new page."""
        return "x-pawl-console" in self.request.headers

    @property
    def here(self) -> str:
        """The URL that leads back to this page. After a POST it is the home page, as a form's URL has no GET."""
        if self.request.method != "GET":
            return f"{ROOT}/"
        query = urlencode([pair for pair in self.request.query_params.multi_items() if pair[0] != "notice"])
        return f"{self.request.url.path}?{query}" if query else self.request.url.path

    def render(self, template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
        theme = self.request.cookies.get(THEME)
        shared = {
            "here": self.here,
            "theme": theme if theme in THEMES else "auto",
            "notice": _notices().get(self.request.query_params.get("notice", "")),
            "notice_warns": self.request.query_params.get("notice") == "other_user",
            "user": None,
        }
        templates = environment(self.language, self.settings.timezone)
        return HTMLResponse(templates.get_template(template).render(shared | self._user_values() | values), status_code)

    def redirect(self, path: str, notice: str | None = None) -> Response:
        """Redirect to `path`, which is relative to the console's root, and show the named notice there."""
        address = f"{ROOT}{path}"
        if notice:
            separator = "&" if "?" in path else "?"
            address += f"{separator}notice={notice}"
        return Response(None, 204, {"Location": address}) if self.is_script else RedirectResponse(address, 303)

    def _user_values(self) -> dict[str, Any]:
        return {}


@dataclass
class PageContext(PublicPageContext):
    """The context of a page for a signed-in user."""

    user: User
    csrf: str

    def may(self, permission: Permission) -> bool:
        """Return whether the user has a permission, to decide what a page shows. Each action checks it again."""
        return self.system.access.permits(self.user, permission)

    def _user_values(self) -> dict[str, Any]:
        menu = [entry for entry in parts.menu() if entry.is_shown(self.system, self.user)]
        values = {
            "user": self.user,
            "csrf": self.csrf,
            "may": self.may,
            "menu": menu,
            "menu_counts": {entry.name: entry.count(self.system, self.user) for entry in menu if entry.count},
        }
        for feature in parts.declared():
            if feature.page_values:
                values.update(feature.page_values(self.system, self.user))
        return values


@cache
def _notices() -> dict[str, str]:
    notices = dict(_SHARED_NOTICES)
    for feature in parts.declared():
        notices.update(feature.notices)
    return notices


def within_console(address: str) -> str:
    """Return `address` if it is a page of the console, or else the home page. This prevents open redirects."""
    return address if re.fullmatch(rf"{ROOT}/[\w/-]*(\?[!-\[\]-~]*)?", address, re.ASCII) else f"{ROOT}/"


async def _public_context(request: Request) -> PublicPageContext:
    """Return a page's context without requiring sign-in, after refusing a form that another site posted.

    The check reads the request's headers, so it also guards the sign-in form, which has no CSRF token.
    """
    if request.method != "GET":
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        if site:
            is_same_origin = site == "same-origin"
        else:
            is_same_origin = not origin or origin.partition("://")[2] == request.url.netloc
        if not is_same_origin:
            message = "This form was sent from another site. Open the console, and do it there."
            raise Forbidden(message, code="cross_site_request")
    return PublicPageContext(request)


PublicPageDep = Annotated[PublicPageContext, Depends(_public_context)]


def signed_in_context(request: Request) -> PageContext:
    """Return the context of the session in the request's cookie, or raise `Unauthenticated`."""
    if not (secret := cookies.read(request, cookies.SESSION)):
        raise Unauthenticated("Sign in first.", code="credentials_missing")
    user = sessions.user_of(PublicPageContext(request).system.gateway, secret)
    return PageContext(request, user, hmac.digest(secret.encode(), b"csrf", "sha256").hex())


async def _page_context(request: Request, _: PublicPageDep) -> PageContext:
    """Authenticate the user, check a form's CSRF token and size, and count the request against the user's quota."""
    ctx = await run_in_threadpool(signed_in_context, request)
    if request.headers.get("x-pawl-actor", ctx.user.actor) != ctx.user.actor:
        raise UserChanged(N_("Someone else has signed in on this browser. Reload the page."))
    if request.method != "GET":
        form = await request.form()
        given = form.get("csrf")
        if not (isinstance(given, str) and given.isascii() and hmac.compare_digest(given, ctx.csrf)):
            raise Forbidden("This form is from an earlier sign-in. Reload the page, and try again.", code="stale_form")
        if sum(len(value) for _, value in form.multi_items() if isinstance(value, str)) > _MAX_FORM_CHARS:
            raise InvalidRequest(N_("The form holds too much text. Go back, and shorten it."), code="too_large")
    if not _is_exempt_from_quota(ctx):
        await run_in_threadpool(ctx.system.gateway.quotas.admit_request, ctx.user, ctx.system.database)
    return ctx


def _is_exempt_from_quota(ctx: PageContext) -> bool:
    """Return whether a request stops something, such as a run, or opens a page with a stop button. Both skip quotas."""
    patterns = [path for feature in parts.declared() for path in feature.stop_paths]
    if ctx.request.method == "GET" and not ctx.is_script:
        patterns += [path for feature in parts.declared() for path in feature.paths_to_stops]
    return any(re.search(f"{pattern}$", ctx.request.url.path) for pattern in patterns)


PageDep = Annotated[PageContext, Depends(_page_context)]
