"""Callers with no credential of their own: a command-line user, or someone for whom a service acts."""

import getpass
import os

from pawl.audit.actors import actor_for, find_actor, known_tenants
from pawl.domain.errors import Forbidden, NotFound, suggest
from pawl.domain.users import DEFAULT_TENANT, LOCAL_PREFIX, User, person_id
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.authentication import LOCAL_ROLES, attributes_held, is_blocked, roles_held
from pawl.storage.database import Database


def local_user(gateway: Gateway, tenant: str = DEFAULT_TENANT) -> User:
    """Return the user who runs the CLI without a key: an admin, recorded under their login name."""
    try:
        login = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        login = str(os.getuid())
    user_id, tenant = LOCAL_PREFIX + login, inputs.name("tenant", tenant)
    actor = _ensure_actor(gateway.database, tenant, user_id)
    return User(id=user_id, actor=actor, tenant=tenant, roles=gateway.access.expand(tenant, LOCAL_ROLES))


def require_tenant(database: Database, tenant: str) -> None:
    """Raise `NotFound` for an unknown tenant, so that a command with a misspelt one does not seem to succeed."""
    with database.read() as connection:
        known = known_tenants(connection)
    if tenant not in known:
        message = f"There is no tenant {tenant[:80]!r}; its first key makes one. {suggest(tenant, known)}"
        raise NotFound(message, code="tenant_not_found")


def may_act(access: Access, caller: User) -> bool:
    """Tell whether a caller may act on behalf of other users. A user who is being acted for never may."""
    return not caller.via and bool(access.mandates(caller.tenant, caller.roles))


def act_for(gateway: Gateway, caller: User, name: str) -> User:
    """Return the user on whose behalf a service calls. The user gets none of the service's roles or attributes."""
    name, tenant, now = person_id(name.strip()), caller.tenant, gateway.journal.clock()
    if not may_act(gateway.access, caller):
        message = f"{caller.id} may not act for another user. That takes a role with 'acts_for' in pawl.yaml."
        raise Forbidden(message, code="acting_not_allowed")
    if name == caller.id:
        return caller
    mandates = [mandate for mandate in gateway.access.mandates(tenant, caller.roles) if mandate.covers(name)]
    if not mandates:
        message = f"{caller.id} may not act for {name}. Its role's 'acts_for.users' in pawl.yaml says for whom."
        raise Forbidden(message, code="acting_not_allowed")
    actor = _ensure_actor(gateway.database, tenant, name)
    with gateway.database.read() as connection:
        if is_blocked(connection, actor):
            message = f"{name} is blocked. An admin can undo that with `pawl users unblock`."
            raise Forbidden(message, code="user_blocked")
        roles = gateway.access.lent(tenant, mandates, roles_held(connection, gateway.access, tenant, actor, name, now))
        attributes = attributes_held(connection, actor, now)
    return User(id=name, actor=actor, tenant=tenant, roles=roles, attributes=attributes, via=caller.id)


def _ensure_actor(database: Database, tenant: str, user_id: str) -> str:
    """Return a user's opaque id in the audit log, creating one if they have none yet."""
    with database.read() as connection:
        actor = find_actor(connection, tenant, user_id)
    return actor or database.write(lambda transaction: actor_for(transaction, tenant, user_id))
