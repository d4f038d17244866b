"""Pages for signing in, with a key, a one-time link or the identity provider, and for signing out."""

from contextlib import suppress
from typing import Annotated
from urllib.parse import quote, unquote, urlencode

from fastapi import APIRouter, Form, Query, Response
from fastapi.responses import RedirectResponse

from pawl.console import cookies
from pawl.console.context import FormText, PageDep, PublicPageContext, PublicPageDep, within_console
from pawl.console.language import N_
from pawl.console.rendering import ROOT
from pawl.domain.errors import PawlError, Unauthenticated, Unavailable
from pawl.gateway.identity import sessions
from pawl.gateway.identity.sessions import ProviderUnusable

router = APIRouter()

Back = Annotated[str, Query(alias="next")]

_ATTEMPT = "pawl_attempt"
_ATTEMPT_SECONDS = 15 * 60
_MAX_BACK_CHARS = 1_000
"""The maximum length of the URL that a user is sent back to after signing in. It has to fit in a cookie."""

_PROBLEMS = {
    "key": (
        N_("This key was not accepted"),
        N_("Check that you pasted all of it. If it has expired or been revoked, ask an admin for a new one."),
    ),
    "link": (
        N_("This link no longer works"),
        N_("A link signs in once, and only for a few minutes. The command pawl console prints a new one."),
    ),
    "cookie": (
        N_("Your browser did not keep the sign-in"),
        N_("The console needs cookies, and HTTPS on any host but localhost. Ask an admin for its https:// address."),
    ),
    "attempt": (
        N_("This sign-in cannot be finished"),
        N_("It took too long, began in another browser, or its cookie was not kept, as over plain HTTP. Start again."),
    ),
    "provider": (N_("Single sign-on did not succeed"), None),
    "journal": (
        N_("Nobody can sign in just now"),
        N_("Each sign-in is recorded, and the audit log cannot be written. Try again, or ask an admin."),
    ),
    "sign-out": (
        N_("Only this browser is signed out"),
        N_("The audit log cannot be written, so a copy of your session would work until it expires."),
    ),
}


@router.get("/sign-in")
def form(ctx: PublicPageDep, back: Back = "", sent: bool = False) -> Response:
    if secret := cookies.read(ctx.request, cookies.SESSION):
        with suppress(Unauthenticated):
            sessions.user_of(ctx.gateway, secret)
            return RedirectResponse(within_console(back), 303)
    return _page(ctx, back, "cookie" if sent and not secret else None)


@router.post("/sign-in")
def with_key(ctx: PublicPageDep, key: FormText = "", back: Annotated[str, Form(alias="next")] = "") -> Response:
    try:
        return _start_session(ctx, sessions.sign_in_with_key(ctx.gateway, ctx.settings, key), back)
    except Unauthenticated:
        return _page(ctx, back, "key", 401)
    except Unavailable:  # its message may say where the database is
        return _page(ctx, back, "journal", 503)


@router.api_route("/sign-in/link", methods=["GET", "HEAD"])
def with_link(ctx: PublicPageDep, secret: str = "") -> Response:
    """Sign in with a one-time link. A link checker or a browser's prefetch does not use the link up."""
    if ctx.request.method == "HEAD":
        return Response()
    if "prefetch" in ctx.request.headers.get("sec-purpose", ""):
        return Response(status_code=503)  # a browser discards this, and asks again when the person arrives
    try:
        return _start_session(ctx, sessions.sign_in_with_link(ctx.gateway, ctx.settings, secret), "")
    except Unauthenticated:
        return _page(ctx, "", "link", 401)
    except Unavailable:
        return _page(ctx, "", "journal", 503)


@router.get("/sign-in/oidc")
def to_provider(ctx: PublicPageDep, back: Back = "") -> Response:
    attempt = sessions.new_secret()
    try:
        response = RedirectResponse(sessions.provider_address(ctx.gateway, attempt, _redirect_uri(ctx)), 303)
    except PawlError as error:
        return _refusal_page(ctx, back, error)
    back = within_console(back if len(back) <= _MAX_BACK_CHARS else "")
    cookies.put(ctx.request, response, _ATTEMPT, f"{attempt}.{quote(back, safe='')}", _ATTEMPT_SECONDS)
    return response


@router.get("/sign-in/callback")
def from_provider(ctx: PublicPageDep) -> Response:
    request = ctx.request
    attempt, _, kept = (cookies.read(request, _ATTEMPT) or "").partition(".")
    back = unquote(kept)
    if not attempt:
        return _page(ctx, back, "attempt", 401)
    try:
        secret = sessions.sign_in_with_provider(
            ctx.gateway, ctx.settings, attempt, _redirect_uri(ctx), request.query_params
        )
        response = _start_session(ctx, secret, back)
    except PawlError as error:
        response = _refusal_page(ctx, back, error)
    cookies.drop(request, response, _ATTEMPT)
    return response


@router.post("/sign-out")
def sign_out(ctx: PageDep) -> Response:
    try:
        sessions.sign_out(ctx.gateway, cookies.read(ctx.request, cookies.SESSION) or "")
        response = ctx.redirect("/sign-in")
    except Unavailable:
        response = _page(PublicPageContext(ctx.request), "", "sign-out", 503)
    cookies.drop(ctx.request, response, cookies.SESSION)
    return response


def _start_session(ctx: PublicPageContext, secret: str, back: str) -> Response:
    """Set the session's cookie, and redirect to the page that was asked for.

    Over plain HTTP a browser drops the cookie silently, so the redirect goes first to a page that can report that.
    """
    request, address = ctx.request, within_console(back)
    if request.scope["scheme"] == "http" and not cookies.is_local(request):
        address = f"{ROOT}/sign-in?{urlencode({'next': address, 'sent': 1})}"
    response = RedirectResponse(address, 303)
    cookies.put(request, response, cookies.SESSION, secret, ctx.settings.console.session)
    return response


def _redirect_uri(ctx: PublicPageContext) -> str:
    """Return the OIDC redirect URI. It never comes from the Host header, which the sender controls."""
    if not (url := ctx.settings.console.url):
        message = "Pawl does not know its own address. Ask an admin to set console.url in pawl.yaml."
        raise Unauthenticated(message, code="sign_in_not_configured")
    return f"{url}{ROOT}/sign-in/callback"


def _refusal_page(ctx: PublicPageContext, back: str, error: PawlError) -> Response:
    if isinstance(error, Unavailable) and not isinstance(error, ProviderUnusable):
        return _page(ctx, back, "journal", 503)
    return _page(ctx, back, "provider", error.status, str(error))


def _page(
    ctx: PublicPageContext, back: str, problem: str | None, status: int = 200, cause: str | None = None
) -> Response:
    settings, query = ctx.settings, urlencode({"next": within_console(back)})
    has_provider = settings.oidc and settings.oidc.client_id
    return ctx.render(
        "sign_in.html",
        status,
        here=f"{ROOT}/sign-in?{query}",
        back=within_console(back),
        # On the host that the provider sends the browser back to, or the attempt's cookie would not arrive there.
        provider=has_provider and f"{settings.console.url or ''}{ROOT}/sign-in/oidc?{query}",
        problem=problem and _PROBLEMS[problem],
        cause=cause,
    )
