"""Routes for keys."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Cursor, Limit, Served
from pawl.api.problems import documented
from pawl.domain.views import Page
from pawl.operations.access import keys
from pawl.operations.access.keys import DEFAULT_LIFE, KeyView, NewKey
from pawl.operations.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/keys", tags=["Keys"], responses=documented(403))


class KeyRequest(Body):
    user: str
    roles: list[str]
    attributes: dict[str, str] = {}
    """For policy, as `user.attributes`, and for bound arguments."""
    expires: str = DEFAULT_LIFE
    """How long it lasts, such as 12h, 90d or 1y, or `never`."""


@router.post("", status_code=201)
def create_key(system: Served, caller: Caller, body: KeyRequest) -> NewKey:
    """Make a key in the admin's own tenant. Its secret is shown this once."""
    return keys.create_key(system, caller, body.user, body.roles, body.attributes, body.expires)


@router.get("")
def list_keys(system: Served, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE) -> Page[KeyView]:
    """The tenant's keys, revoked and expired ones included."""
    return keys.list_keys(system, caller, cursor, limit)


@router.delete("/{key_id}", responses=documented(404))
def revoke_key(system: Served, caller: Caller, key_id: str) -> KeyView:
    """Its roles stop counting at once, for runs under way and votes already cast."""
    return keys.revoke_key(system, caller, key_id)
