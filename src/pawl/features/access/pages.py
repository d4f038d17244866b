"""Pages for API keys, for the users who sign in through the identity provider, and for the access review."""

import re
from datetime import datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Form, Response
from pydantic import BaseModel, Field

from pawl.console.context import FormText, PageContext, PageDep
from pawl.console.downloads import Spreadsheet
from pawl.console.language import N_
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.domain.errors import Conflict, InvalidRequest
from pawl.domain.values import new_id
from pawl.features.access import service
from pawl.features.access.access_review import as_csv, review_access
from pawl.gateway.identity.access import BUILT_IN_ROLES

router = APIRouter()

CONSOLE = ConsoleParts(
    menu=(
        MenuEntry(
            "keys",
            N_("Keys"),
            position=160,
            icon="M11.5 12.5a4.5 4.5 0 1 0 .01.01L20 4M17 7l3 3",
            permission="read the audit log",
        ),
    ),
    stop_paths=("/keys/[^/]+/revoke", "/users/block", "/sign-out"),
    paths_to_stops=("/keys", "/users"),
)

_EXPIRY_WARNING = timedelta(days=14)


class KeyForm(BaseModel):
    user: str = ""
    roles: list[str] = []
    other_roles: str = ""
    attributes: str = ""
    expires: str = service.DEFAULT_LIFE
    key_id: str = Field(default_factory=lambda: new_id("key"), pattern=r"^key_[0-9a-f]{25}$")
    """The new key's id. It is chosen when the form is shown, so that sending the form twice creates one key."""


@router.get("/keys")
def list_keys(ctx: PageDep, cursor: str | None = None) -> Response:
    page, now = service.list_keys(ctx.gateway, ctx.user, cursor), ctx.system.journal.clock()
    return ctx.render(
        "keys.html",
        rows=[(key, _key_state(key, now)) for key in page.items],
        cursor=page.next,
        has_provider=ctx.settings.oidc is not None,
    )


@router.get("/keys/new")
def new_key(ctx: PageDep) -> Response:
    ctx.system.access.require(ctx.user, "manage keys")
    return _key_form_page(ctx, KeyForm(roles=["user"]))


@router.post("/keys")
def create_key(ctx: PageDep, draft: Annotated[KeyForm, Form()]) -> Response:
    """Make a key and show its secret. The secret is stored nowhere, so this cannot redirect to another page."""
    ctx.system.access.require(ctx.user, "manage keys")
    roles = [*draft.roles, *re.findall(r"[^\s,，、]+", draft.other_roles)]
    try:
        attributes = _parse_attributes(draft.attributes)
        user = draft.user.strip()
        key = service.create_key(ctx.gateway, ctx.user, user, roles, attributes, draft.expires, draft.key_id)
    except Conflict:
        return ctx.render("key_repeated.html", 409, key_id=draft.key_id, here="/console/keys")
    except InvalidRequest as error:
        return _key_form_page(ctx, draft, str(error))
    return ctx.render("key_made.html", 201, key=key, here="/console/keys")


@router.post("/keys/{key_id}/revoke")
def revoke_key(ctx: PageDep, key_id: str) -> Response:
    service.revoke_key(ctx.gateway, ctx.user, key_id)
    return ctx.redirect("/keys", "saved")


@router.get("/users")
def list_users(ctx: PageDep, cursor: str | None = None) -> Response:
    page = service.list_users(ctx.gateway, ctx.user, cursor)
    now = ctx.system.journal.clock()
    return ctx.render("users.html", people=page.items, cursor=page.next, now=now, has_provider=True)


@router.post("/users/block")
def block_user(ctx: PageDep, user: FormText) -> Response:
    service.block_user(ctx.gateway, ctx.user, user)
    return ctx.redirect("/users", "saved")


@router.post("/users/unblock")
def unblock_user(ctx: PageDep, user: FormText) -> Response:
    service.unblock_user(ctx.gateway, ctx.user, user)
    return ctx.redirect("/users", "saved")


@router.post("/users/link")
def link_account(ctx: PageDep, account: FormText, user: FormText, reason: FormText) -> Response:
    service.link_account(ctx.gateway, ctx.user, account, user.strip(), reason)
    return ctx.redirect("/users", "saved")


def _key_form_page(ctx: PageContext, draft: KeyForm, problem: str | None = None) -> Response:
    own = [role for role in ctx.settings.roles if role not in BUILT_IN_ROLES]
    values = {"draft": draft, "own_roles": own, "problem": problem, "here": "/console/keys/new"}
    return ctx.render("key_new.html", 422 if problem else 200, **values)


def _parse_attributes(text: str) -> dict[str, str]:
    lines = [line.partition("=") for line in text.splitlines() if line.strip()]
    for name, equals, _ in lines:
        if not equals:
            message = f"{name[:80]!r} is not an attribute. Write each on its own line, like account=42."
            raise InvalidRequest(message, code="invalid_value")
    return {name.strip(): value.strip() for name, _, value in lines}


def _key_state(key: service.KeyView, now: datetime) -> str:
    if key.revoked_at:
        return "revoked"
    if key.expires_at is None or key.expires_at > now + _EXPIRY_WARNING:
        return "active"
    return "expiring" if key.expires_at > now else "expired"


@router.get("/access-review")
def show_review(ctx: PageDep) -> Response:
    review = review_access(ctx.gateway, ctx.user)
    return ctx.render("access_review.html", review=review, has_provider=ctx.settings.oidc is not None)


@router.get("/access-review.csv")
def export_review(ctx: PageDep) -> Response:
    return Spreadsheet.named("access-review", as_csv(review_access(ctx.gateway, ctx.user)))
