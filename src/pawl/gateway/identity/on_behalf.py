"""A service, such as a chat front end, calls in the name of the person in front of it."""

from pawl.domain.errors import Forbidden
from pawl.domain.users import User, person_id
from pawl.gateway.identity.actors import actor_for, find_actor
from pawl.gateway.identity.authentication import attributes_held, is_blocked, roles_held
from pawl.runtime.system import System


def may_act(system: System, caller: User) -> bool:
    """Whoever is acted for cannot act for a third."""
    return not caller.via and bool(system.access.mandates(caller.tenant, caller.roles))


def act_for(system: System, caller: User, name: str) -> User:
    """The named user, with `via` set. They get none of the service's own roles or attributes."""
    name, tenant, now = person_id(name.strip()), caller.tenant, system.journal.clock()
    if not may_act(system, caller):
        raise Forbidden(f"{caller.id} may not act for another user. That takes a role with 'acts_for' in pawl.yaml.")
    if name == caller.id:
        return caller
    mandates = [mandate for mandate in system.access.mandates(tenant, caller.roles) if mandate.covers(name)]
    if not mandates:
        raise Forbidden(f"{caller.id} may not act for {name}. Its role's 'acts_for.users' in pawl.yaml says for whom.")
    with system.database.read() as connection:
        actor = find_actor(connection, tenant, name)
    actor = actor or system.database.write(lambda transaction: actor_for(transaction, tenant, name))
    with system.database.read() as connection:
        if is_blocked(connection, actor):
            raise Forbidden(f"{name} is blocked. An admin can undo that with `pawl users unblock`.")
        roles = system.access.lent(tenant, mandates, roles_held(connection, system.access, tenant, actor, name, now))
        attributes = attributes_held(connection, actor, now)
    return User(id=name, actor=actor, tenant=tenant, roles=roles, attributes=attributes, via=caller.id)
