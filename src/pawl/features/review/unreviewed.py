"""Which sampled runs wait for a verdict, and from whom."""

import sqlalchemy as sa

from pawl.audit.event_store import EventQuery
from pawl.audit.run_store import RunQuery
from pawl.domain import events as e
from pawl.domain.classification import up_to
from pawl.domain.trees import root_of
from pawl.domain.users import User
from pawl.features.review import queries
from pawl.gateway.identity.access import Access

_PARTS = (e.RunCreated, e.ApprovalVoted, e.ApprovalEdited, e.RunGuided, e.CallSupplied, e.CallResolved, e.RunEnded)


def took_part(connection: sa.Connection, user: User, run_id: str) -> bool:
    """They started it, voted on it, steered it or ended it, or did so to another run of its tree."""
    return EventQuery(user.tenant, [part.type for part in _PARTS], tree=root_of(run_id), actor=user.actor).exists(
        connection
    )


def any_awaits(access: Access, connection: sa.Connection, caller: User) -> bool:
    if not access.permits(caller, "review runs"):
        return False
    cleared = up_to(access.clearance(caller))
    others = RunQuery(caller.tenant, classes=cleared, not_actor=caller.actor)
    waiting = queries.waiting_among(connection, caller.tenant, others)
    return any(not took_part(connection, caller, run_id) for run_id in waiting)
