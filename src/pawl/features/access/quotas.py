"""Reporting the quotas that apply, and how much of each is used."""

from pawl.audit.actors import page_of_users
from pawl.domain.users import User
from pawl.domain.values import Frozen
from pawl.domain.views import Page
from pawl.gateway import inputs
from pawl.gateway.quotas import window
from pawl.runtime.system import System
from pawl.workspace.sections.quotas import MEASURES, Measure, Per


class QuotaView(Frozen):
    per: Per
    """Whether the quota applies to a user, an agent or the tenant. `name` identifies that user, agent or tenant."""
    name: str
    measure: Measure
    limit: int
    window: str | None
    """The period over which use is counted, such as 1h. Null for a limit on concurrent runs."""
    used: int | None
    """How much of the quota has been used.

    For a quota on requests, this is null outside a server, since only servers count requests.
    """


def list_quotas(
    system: System, caller: User, cursor: str | None = None, limit: int = inputs.DEFAULT_PAGE, *, served: bool = False
) -> Page[QuotaView]:
    """List the quotas of the tenant, its agents and the caller. Operators and auditors get every user's, in pages."""
    everything, tenant, quotas = system.access.permits(caller, "read every run"), caller.tenant, system.gateway.quotas
    agents = [agent.name for agent in system.workspace.agents.values() if everything or caller.holds_any(agent.roles)]
    only_actor = None if everything else caller.actor
    with system.database.read() as connection:
        users, more = page_of_users(connection, tenant, only_actor, inputs.page(cursor, limit))
        holders: list[tuple[Per, str, str]] = [] if cursor else [("tenant", tenant, tenant)]
        holders += [] if cursor else [("agent", name, name) for name in agents]
        holders += [("user", user.user_id, user.actor) for user in users]
        views = [
            QuotaView(
                per=found.per,
                name=found.name,
                measure=measure,
                limit=found.amount,
                window=window(found.seconds) if found.seconds else None,
                used=quotas.read(connection, found).used if served or measure != "requests" else None,
            )
            for holder in holders
            for measure in MEASURES
            for found in quotas.limits(tenant, *holder, measure)
        ]
    return Page(items=views, next=more)
