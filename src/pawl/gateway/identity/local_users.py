"""The identity of someone who uses the command line without an API key."""

import getpass
import os

from pawl.audit.actors import actor_for, find_actor, known_tenants
from pawl.domain.errors import NotFound, suggest
from pawl.domain.users import DEFAULT_TENANT, LOCAL_PREFIX, User
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.authentication import LOCAL_ROLES
from pawl.storage.database import Database


def local_user(gateway: Gateway, tenant: str = DEFAULT_TENANT) -> User:
    """Return the user who runs the CLI without a key: an admin, recorded under their login name."""
    try:
        login = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        login = str(os.getuid())
    user_id, tenant = LOCAL_PREFIX + login, inputs.name("tenant", tenant)
    with gateway.database.read() as connection:
        actor = find_actor(connection, tenant, user_id)
    actor = actor or gateway.database.write(lambda transaction: actor_for(transaction, tenant, user_id))
    return User(id=user_id, actor=actor, tenant=tenant, roles=gateway.access.expand(tenant, LOCAL_ROLES))


def require_tenant(database: Database, tenant: str) -> None:
    """Raise `NotFound` for an unknown tenant. A misspelt one would be reported as stopped, or shown as empty."""
    with database.read() as connection:
        known = known_tenants(connection)
    if tenant not in known:
        raise NotFound(
            f"There is no tenant {tenant[:80]!r}; its first key makes one. {suggest(tenant, known)}",
            code="tenant_not_found",
        )
