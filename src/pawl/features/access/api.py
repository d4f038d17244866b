"""Routes for keys."""

from fastapi import APIRouter, Response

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

router = APIRouter(prefix="/keys", tags=["Keys"], responses=documented(403))


class KeyRequest(Body):
    user: str
    roles: list[str]
    attributes: dict[str, str] = {}
    """For policy, as `user.attributes`, and for bound arguments."""
    expires: str = DEFAULT_LIFE
    """How long it lasts, such as 12h, 90d or 1y, or `never`."""


@router.post("", status_code=201)
def create_key(gateway: GatewayDep, caller: Caller, body: KeyRequest) -> NewKey:
    """Make a key in the admin's own tenant. Its secret is shown this once."""
    return service.create_key(gateway, caller, body.user, body.roles, body.attributes, body.expires)


@router.get("")
def list_keys(gateway: GatewayDep, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE) -> Page[KeyView]:
    """The tenant's keys, revoked and expired ones included."""
    return service.list_keys(gateway, caller, cursor, limit)


@router.delete("/{key_id}", responses=documented(404))
def revoke_key(gateway: GatewayDep, caller: Caller, key_id: str) -> KeyView:
    """Its roles stop counting at once, for runs under way and votes already cast."""
    return service.revoke_key(gateway, caller, key_id)


# MERGED Routes for the caller, and for those who sign in through the identity provider.
users_router = APIRouter(tags=["Users"])


class NamedUser(Body):
    user: str


class ProviderChange(Body):
    reason: str


class NewLink(Body):
    account: str
    user: str
    reason: str


@users_router.get("/me")
async def get_me(caller: Caller) -> User:
    """Who the key or token is, with every role that it brings."""
    return caller


@users_router.get("/users")
def list_users(
    gateway: GatewayDep, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE
) -> Page[UserView]:
    """List the users who have signed in to the tenant with a token."""
    return service.list_users(gateway, caller, cursor, limit)


@users_router.post("/users/block", responses=documented(404))
def block_user(gateway: GatewayDep, caller: Caller, body: NamedUser) -> UserView:
    """Refuse their tokens. The roles that those brought stop counting at once. Keys are revoked separately."""
    return service.block_user(gateway, caller, body.user)


@users_router.post("/users/unblock", responses=documented(404))
def unblock_user(gateway: GatewayDep, caller: Caller, body: NamedUser) -> UserView:
    """Take their tokens again."""
    return service.unblock_user(gateway, caller, body.user)


@users_router.post("/users/link", responses=documented(404))
def link_account(gateway: GatewayDep, caller: Caller, body: NewLink) -> AccountLink:
    """Say whose a waiting account is. It gets that user's runs and memory."""
    return service.link_account(gateway, caller, body.account, body.user, body.reason)


@users_router.post("/users/change-provider")
def change_provider(gateway: GatewayDep, caller: Caller, body: ProviderChange) -> ProviderChanged:
    """Record a change of identity provider. For 30 days, each user's next new account is linked by their name."""
    return service.change_provider(gateway, caller, body.reason)


# MERGED The route for quotas.
quotas_router = APIRouter(tags=["Quotas"])


@quotas_router.get("/quotas")
def list_quotas(
    system: SystemDep, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE
) -> Page[QuotaView]:
    """The limits on the caller, and their use. Operators and auditors get the whole tenant's, `limit` users a page."""
    return quotas.list_quotas(system, caller, cursor, limit, served=True)


# MERGED Routes for the access review.
access_review_router = APIRouter(tags=["Users"], responses=documented(403))


@access_review_router.get("/access-review")
def review_access(gateway: GatewayDep, caller: Caller, idle_days: int = IDLE_DAYS) -> AccessReview:
    """Who holds which role and key, and when each was last used. The review is itself recorded."""
    return access_review.review_access(gateway, caller, idle_days)


@access_review_router.get("/access-review.csv", response_class=Spreadsheet)
def export_access_review(gateway: GatewayDep, caller: Caller, idle_days: int = IDLE_DAYS) -> Response:
    """The same, with a row for each role on each credential."""
    return Spreadsheet.named("access-review", access_review.as_csv(review_access(gateway, caller, idle_days)))
