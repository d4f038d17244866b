"""A service, such as a chat front end, calls in the name of the person in front of it."""

from pawl.audit.actors import actor_for, find_actor
from pawl.domain.errors import Forbidden
from pawl.domain.users import User, person_id
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.authentication import attributes_held, is_blocked, roles_held


def may_act(access: Access, caller: User) -> bool:
    """Whoever is acted for cannot act for a third."""
    return not caller.via and bool(access.mandates(caller.tenant, caller.roles))


def act_for(gateway: Gateway, caller: User, name: str) -> User:
    """The named user, with `via` set. They get none of the service's own roles or attributes."""
    name, tenant, now = person_id(name.strip()), caller.tenant, gateway.journal.clock()
    if not may_act(gateway.access, caller):
        raise Forbidden(
            f"{caller.id} may not act for another user. That takes a role with 'acts_for' in pawl.yaml.",
            code="acting_not_allowed",
        )
    if name == caller.id:
        return caller
    mandates = [mandate for mandate in gateway.access.mandates(tenant, caller.roles) if mandate.covers(name)]
    if not mandates:
        raise Forbidden(
            f"{caller.id} may not act for {name}. Its role's 'acts_for.users' in pawl.yaml says for whom.",
            code="acting_not_allowed",
        )
    with gateway.database.read() as connection:
        actor = find_actor(connection, tenant, name)
    actor = actor or gateway.database.write(lambda transaction: actor_for(transaction, tenant, name))
    with gateway.database.read() as connection:
        if is_blocked(connection, actor):
            raise Forbidden(
                f"{name} is blocked. An admin can undo that with `pawl users unblock`.", code="user_blocked"
            )
        roles = gateway.access.lent(tenant, mandates, roles_held(connection, gateway.access, tenant, actor, name, now))
        attributes = attributes_held(connection, actor, now)
    return User(id=name, actor=actor, tenant=tenant, roles=roles, attributes=attributes, via=caller.id)
