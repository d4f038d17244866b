"""What every page is handed: who is looking, in which language, and the ways to answer them."""

import hmac
import re
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse

from pawl.console import cookies
from pawl.console.language import Language, N, choose
from pawl.console.rendering import ROOT, environment
from pawl.domain.errors import Forbidden, InvalidRequest, Unauthenticated
from pawl.domain.users import User
from pawl.features.approvals import inbox
from pawl.features.proposals import service as proposals
from pawl.features.switches import service as switches
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity import sessions
from pawl.gateway.identity.access import Permission
from pawl.runtime.system import System

LANGUAGE, THEME = "pawl_language", "pawl_theme"
THEMES = ("auto", "light", "dark")

NOTICES = {
    "approved": N("Approved. The call will now be checked once more, and sent."),
    "voted": N("Your approval is recorded. The call waits for the others."),
    "rejected": N("Rejected. The call will not be sent."),
    "replied": N("Your reply was sent."),
    "resolved": N("The doubt is resolved."),
    "guided": N("The agent will read your guidance when the run resumes."),
    "supplied": N("The result is recorded. The tool will not be called."),
    "lifted": N("The switch is lifted."),
    "held": N("No agent is given it any more. A legal hold keeps it stored until the hold is released."),
    "saved": N("Done."),
    "other_user": N("Nothing was done. Someone else has signed in on this browser, and the page is now theirs."),
}
"""An address can name one of these, and so cannot put words of its own on a page."""

_STOPS = re.compile(r"/(runs/[^/]+/stop|switches(/[^/]+)?|keys/[^/]+/revoke|users/block|sign-out)$")
_LEADS_TO_A_STOP = re.compile(r"/(runs(/[^/]+)?|keys|users)$")
"""Only their polls are counted, or a spent quota would hide the button."""
_MAX_FORM_CHARS = 3 * inputs.MAX_TEXT_CHARS
"""Room for a task and its context, or for indented JSON. A larger form is refused without being shown again."""


class OtherUser(Forbidden):
    """The page that is asking was made for someone other than the person who is signed in."""

    code = "other_user"

    status = 412


@dataclass
class PublicPageContext:
    """Someone who may not have signed in."""

    request: Request

    @property
    def system(self) -> System:
        system: System = self.request.app.state.system
        return system

    @property
    def gateway(self) -> Gateway:
        return self.system.gateway

    @property
    def language(self) -> Language:
        return choose(self.request.cookies.get(LANGUAGE), self.request.headers.get("accept-language", ""))

    @property
    def is_script(self) -> bool:
        """The console's own script is asking, and will deal with the answer in place."""
        return "x-pawl-console" in self.request.headers

    @property
    def here(self) -> str:
        """Where to come back to. A form's address cannot be visited."""
        query = urlencode([pair for pair in self.request.query_params.multi_items() if pair[0] != "notice"])
        return f"{self.request.url.path}{'?' * bool(query)}{query}" if self.request.method == "GET" else f"{ROOT}/"

    def render(self, template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
        theme = self.request.cookies.get(THEME)
        frame = {
            "here": self.here,
            "theme": theme if theme in THEMES else "auto",
            "notice": NOTICES.get(self.request.query_params.get("notice", "")),
            "notice_warns": self.request.query_params.get("notice") == "other_user",
            "user": None,
        }
        templates = environment(self.language, self.system.settings.timezone)
        return HTMLResponse(templates.get_template(template).render(frame | self._frame() | values), status_code)

    def redirect(self, path: str, notice: str | None = None) -> Response:
        """Go on to `path`, which starts below the console's root."""
        address = f"{ROOT}{path}" + (f"{'&' if '?' in path else '?'}notice={notice}" if notice else "")
        return Response(None, 204, {"Location": address}) if self.is_script else RedirectResponse(address, 303)

    def _frame(self) -> dict[str, Any]:
        return {}


@dataclass
class PageContext(PublicPageContext):
    user: User
    csrf: str

    def may(self, permission: Permission) -> bool:
        """Only for what to offer. Each operation checks for itself."""
        return self.system.access.permits(self.user, permission)

    def _frame(self) -> dict[str, Any]:
        return {
            "user": self.user,
            "csrf": self.csrf,
            "may": self.may,
            "sees_proposals": self.system.workspace.edition and proposals.may_read(self.system.gateway, self.user),
            "switches_on": switches.in_force(self.system.gateway, self.user),
            "inbox_count": inbox.count(self.system, self.user),
        }


def within_console(address: str) -> str:
    """`address` if it is one of the console's own pages, and else its first."""
    return address if re.fullmatch(rf"{ROOT}/[\w/-]*(\?[!-\[\]-~]*)?", address, re.ASCII) else f"{ROOT}/"


async def _stranger(request: Request) -> PublicPageContext:
    """Browsers say where a request comes from. That also guards the sign-in form, which has no session to tie to."""
    if request.method != "GET":
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        is_own = site == "same-origin" if site else not origin or origin.partition("://")[2] == request.url.netloc
        if not is_own:
            raise Forbidden(
                "This form was sent from another site. Open the console, and do it there.", code="cross_site_request"
            )
    return PublicPageContext(request)


PublicPageDep = Annotated[PublicPageContext, Depends(_stranger)]


def signed_in_context(request: Request) -> PageContext:
    if not (secret := cookies.read(request, cookies.SESSION)):
        raise Unauthenticated("Sign in first.", code="credentials_missing")
    user = sessions.user_of(PublicPageContext(request).system.gateway, secret)
    return PageContext(request, user, hmac.digest(secret.encode(), b"csrf", "sha256").hex())


async def _visit(request: Request, caller: PublicPageDep) -> PageContext:
    member = await run_in_threadpool(signed_in_context, request)
    if request.headers.get("x-pawl-actor", member.user.actor) != member.user.actor:
        raise OtherUser(N("Someone else has signed in on this browser. Reload the page."))
    if request.method != "GET":
        form = await request.form()
        given = form.get("csrf")
        if not (isinstance(given, str) and given.isascii() and hmac.compare_digest(given, member.csrf)):
            raise Forbidden("This form is from an earlier sign-in. Reload the page, and try again.", code="stale_form")
        if sum(len(value) for _, value in form.multi_items() if isinstance(value, str)) > _MAX_FORM_CHARS:
            raise InvalidRequest(N("The form holds too much text. Go back, and shorten it."), code="too_large")
    is_opened = request.method == "GET" and not caller.is_script
    if not (_STOPS.search(request.url.path) or (is_opened and _LEADS_TO_A_STOP.search(request.url.path))):
        await run_in_threadpool(caller.system.gateway.quotas.admit_request, member.user, caller.system.database)
    return member


PageDep = Annotated[PageContext, Depends(_visit)]
