"""Legal holds, which keep a tenant's, a user's or a run's data from being erased until released."""

from datetime import datetime
from typing import Literal, TypeAlias

import sqlalchemy as sa

from pawl.audit.actors import find_actor
from pawl.audit.erasure import find_hold, page_of_holds
from pawl.audit.events import HoldPlaced, HoldReleased
from pawl.domain.errors import Forbidden, InvalidRequest, NotFound
from pawl.domain.users import User
from pawl.domain.values import Frozen, new_id
from pawl.domain.views import Page
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.visibility import require_run
from pawl.storage import locks
from pawl.storage.database import Transaction

HoldScope: TypeAlias = Literal["tenant", "user", "run"]


class Hold(Frozen):
    id: str
    scope: HoldScope
    target: str | None
    reason: str
    placed_by: str
    placed_at: datetime
    released_by: str | None
    released_at: datetime | None


def place_hold(gateway: Gateway, caller: User, scope: HoldScope, target: str | None, reason: str) -> Hold:
    """Place a legal hold. Once this returns, not even an erasure under way erases what it covers."""
    gateway.access.require(caller, "manage the audit log")
    reason = inputs.text("reason", reason, required=True)

    def commit(transaction: Transaction) -> Hold:
        transaction.lock(locks.HOLDS, caller.tenant)
        checked = _checked_target(gateway, transaction.connection, caller, scope, target)
        event = HoldPlaced(hold=new_id("hold"), scope=scope, target=checked, reason=reason, by=caller.id)
        gateway.administer(transaction, caller, event)
        return _find(transaction.connection, caller, event.hold)

    return gateway.database.write(commit)


def release_hold(gateway: Gateway, caller: User, hold_id: str, reason: str = "") -> Hold:
    """Release a legal hold. Releasing it twice is harmless."""
    gateway.access.require(caller, "manage the audit log")
    event = HoldReleased(hold=inputs.known_id("hold", hold_id), by=caller.id, reason=inputs.text("reason", reason))

    def commit(transaction: Transaction) -> Hold:
        transaction.lock(locks.HOLDS, caller.tenant)
        if _find(transaction.connection, caller, hold_id).released_at is None:
            gateway.administer(transaction, caller, event)
        return _find(transaction.connection, caller, hold_id)

    return gateway.database.write(commit)


def list_holds(
    gateway: Gateway,
    caller: User,
    *,
    released: bool = False,
    cursor: str | None = None,
    limit: int = inputs.DEFAULT_PAGE,
) -> Page[Hold]:
    gateway.access.require(caller, "read the audit log")
    with gateway.database.read() as connection:
        rows, more = page_of_holds(connection, caller.tenant, inputs.page(cursor, limit), released=released)
    return Page(items=[Hold(**row._mapping) for row in rows], next=more)


def _checked_target(
    gateway: Gateway, connection: sa.Connection, caller: User, scope: HoldScope, target: str | None
) -> str:
    """Check that a hold's target exists, since a misspelt one would protect nothing."""
    if scope == "tenant":
        if target not in (None, caller.tenant):
            raise Forbidden(f"{caller.id} is an admin of the tenant '{caller.tenant}' only.", code="wrong_tenant")
        return caller.tenant
    if not target:
        raise InvalidRequest(f"The scope {scope} needs a target: the id of the {scope}.", code="value_required")
    if scope == "run":
        require_run(gateway, connection, caller, target)
        return target
    for spelling in (inputs.user_id(target), target.lower()):
        if find_actor(connection, caller.tenant, spelling):
            return spelling
    message = f"There is no user '{target}' in this tenant. `pawl keys list` shows them."
    raise InvalidRequest(message, code="user_not_found")


def _find(connection: sa.Connection, caller: User, hold_id: str) -> Hold:
    row = find_hold(connection, caller.tenant, hold_id)
    if row is None:
        raise NotFound(f"There is no hold {hold_id}. `pawl audit holds` lists them.", code="hold_not_found")
    return Hold(**row._mapping)
