"""Routes for the caller, and for those who sign in through the identity provider."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Cursor, Limit, Served
from pawl.api.problems import documented
from pawl.domain.admin_events import ProviderChanged
from pawl.domain.users import User
from pawl.domain.views import Page
from pawl.operations.access import users
from pawl.operations.access.users import AccountLink, UserView
from pawl.operations.inputs import DEFAULT_PAGE

router = APIRouter(tags=["Users"])


class NamedUser(Body):
    user: str


class ProviderChange(Body):
    reason: str


class NewLink(Body):
    account: str
    user: str
    reason: str


@router.get("/me")
async def get_me(caller: Caller) -> User:
    """Who the key or token is, with every role that it brings."""
    return caller


@router.get("/users")
def list_users(system: Served, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE) -> Page[UserView]:
    """List the users who have signed in to the tenant with a token."""
    return users.list_users(system, caller, cursor, limit)


@router.post("/users/block", responses=documented(404))
def block_user(system: Served, caller: Caller, body: NamedUser) -> UserView:
    """Refuse their tokens. The roles that those brought stop counting at once. Keys are revoked separately."""
    return users.block_user(system, caller, body.user)


@router.post("/users/unblock", responses=documented(404))
def unblock_user(system: Served, caller: Caller, body: NamedUser) -> UserView:
    """Take their tokens again."""
    return users.unblock_user(system, caller, body.user)


@router.post("/users/link", responses=documented(404))
def link_account(system: Served, caller: Caller, body: NewLink) -> AccountLink:
    """Say whose a waiting account is. It gets that user's runs and memory."""
    return users.link_account(system, caller, body.account, body.user, body.reason)


@router.post("/users/change-provider")
def change_provider(system: Served, caller: Caller, body: ProviderChange) -> ProviderChanged:
    """Record a change of identity provider. For 30 days, each user's next new account is linked by their name."""
    return users.change_provider(system, caller, body.reason)
