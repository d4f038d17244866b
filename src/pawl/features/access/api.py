"""Routes for API keys, users, quotas and the access review."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.console.downloads import Spreadsheet
from pawl.domain.users import User
from pawl.domain.views import Page
from pawl.features.access import access_review, quotas, service
from pawl.features.access.access_review import IDLE_DAYS, AccessReview
from pawl.features.access.quotas import QuotaView
from pawl.features.access.service import DEFAULT_LIFE, AccountLink, KeyView, NewKey, UserView
from pawl.gateway.events import ProviderChanged
from pawl.gateway.inputs import DEFAULT_PAGE

keys_router = APIRouter(prefix="/keys", tags=["Keys"])
users_router = APIRouter(tags=["Users"])
quotas_router = APIRouter(tags=["Quotas"])

IdleDays = Annotated[int, Query(description="Flag credentials that were not used for this many days.")]


class KeyRequest(Body):
    user: str
    """The name of the user who will hold the key."""
    roles: list[str]
    """The roles that the key grants."""
    attributes: dict[str, str] = {}
    """Attributes of the user, which rules read as `user.attributes`, and which can fill bound arguments."""
    expires: str = DEFAULT_LIFE
    """How long the key lasts, such as 12h, 90d or 1y, or `never`."""


class NamedUser(Body):
    user: str


class ProviderChange(Body):
    reason: str
    """The reason for this change, which is recorded in the audit log."""


class NewLink(Body):
    account: str
    """The identity provider account to link: one of a user's `waiting_accounts`."""
    user: str
    """The user that the account will sign in as."""
    reason: str
    """How the admin verified that the account belongs to this user, for the audit log."""


@keys_router.post("", status_code=201)
def create_key(gateway: GatewayDep, caller: Caller, body: KeyRequest) -> NewKey:
    """Make an API key in the admin's own tenant. Its secret is shown only in this response."""
    return service.create_key(gateway, caller, body.user, body.roles, body.attributes, body.expires)


@keys_router.get("")
def list_keys(gateway: GatewayDep, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE) -> Page[KeyView]:
    """List the tenant's API keys, including revoked and expired ones."""
    return service.list_keys(gateway, caller, cursor, limit)


@keys_router.delete("/{key_id}", responses=documented(404))
def revoke_key(gateway: GatewayDep, caller: Caller, key_id: str) -> KeyView:
    """Revoke an API key. Its roles stop counting at once, even for runs under way and votes already cast."""
    return service.revoke_key(gateway, caller, key_id)


@users_router.get("/me")
async def get_me(caller: Caller) -> User:
    """Show the user that the key or token belongs to, with every role that it grants."""
    return caller


@users_router.get("/users")
def list_users(
    gateway: GatewayDep, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE
) -> Page[UserView]:
    """List the users who have signed in to the tenant with a token."""
    return service.list_users(gateway, caller, cursor, limit)


@users_router.post("/users/block", responses=documented(404))
def block_user(gateway: GatewayDep, caller: Caller, body: NamedUser) -> UserView:
    """Refuse a user's OIDC tokens.

    The roles that the tokens granted stop counting at once. API keys are revoked separately.
    """
    return service.block_user(gateway, caller, body.user)


@users_router.post("/users/unblock", responses=documented(404))
def unblock_user(gateway: GatewayDep, caller: Caller, body: NamedUser) -> UserView:
    """Accept a blocked user's OIDC tokens again."""
    return service.unblock_user(gateway, caller, body.user)


@users_router.post("/users/link", responses=documented(404))
def link_account(gateway: GatewayDep, caller: Caller, body: NewLink) -> AccountLink:
    """Let an identity provider account sign in as a given user, with that user's runs and memory.

    This is for an account that was refused because another account already has its name.
    """
    return service.link_account(gateway, caller, body.account, body.user, body.reason)


@users_router.post("/users/change-provider")
def change_provider(gateway: GatewayDep, caller: Caller, body: ProviderChange) -> ProviderChanged:
    """Record a change of identity provider.

    For 30 days, the first new account that signs in with an existing user's name is linked to that user.
    """
    return service.change_provider(gateway, caller, body.reason)


@quotas_router.get("/quotas")
def list_quotas(
    system: SystemDep, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE
) -> Page[QuotaView]:
    """List the caller's quotas and their use. Operators and auditors get the whole tenant's, `limit` users a page."""
    return quotas.list_quotas(system, caller, cursor, limit, served=True)


@users_router.get("/access-review")
def review_access(gateway: GatewayDep, caller: Caller, idle_days: IdleDays = IDLE_DAYS) -> AccessReview:
    """List who holds which role and key, and when each was last used. The review is itself recorded."""
    return access_review.review_access(gateway, caller, idle_days)


@users_router.get("/access-review.csv", response_class=Spreadsheet)
def export_access_review(gateway: GatewayDep, caller: Caller, idle_days: IdleDays = IDLE_DAYS) -> Response:
    """Download the access review as CSV, with a row for each role on each credential."""
    return Spreadsheet.named("access-review", access_review.as_csv(review_access(gateway, caller, idle_days)))
