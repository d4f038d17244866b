"""Which sampled runs wait for a verdict, and from whom."""

import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain import events as e
from pawl.domain.classification import up_to
from pawl.domain.trees import root_of
from pawl.domain.users import User
from pawl.features.review.tables import picks, reviews
from pawl.gateway.identity.access import Access
from pawl.storage.columns import unindexed

_PARTS = (e.RunCreated, e.ApprovalVoted, e.ApprovalEdited, e.RunGuided, e.CallSupplied, e.CallResolved, e.RunEnded)

_runs, _events = tables.runs.c, tables.events.c

REVIEWED = sa.exists().where(reviews.c.run_id == picks.c.id)
KEPT = sa.exists().where(_runs.id == picks.c.id).correlate(picks)
WAITING = KEPT & ~REVIEWED
"""For a query over `picks`. Nobody can review a run that has been erased."""


def took_part(connection: sa.Connection, user: User, run_id: str) -> bool:
    """They started it, voted on it, steered it or ended it, or did so to another run of its tree."""
    acts = sa.exists().where(
        tables.within(_events.stream, root_of(run_id)),
        unindexed(_events.actor) == user.actor,
        unindexed(_events.type).in_([part.type for part in _PARTS]),
    )
    return bool(connection.scalar(sa.select(acts)))


def any_awaits(access: Access, connection: sa.Connection, caller: User) -> bool:
    if not access.permits(caller, "review runs"):
        return False
    cleared = KEPT.where(_runs.classification.in_(up_to(access.clearance(caller))))
    others = cleared.where(unindexed(_runs.actor) != caller.actor)
    waiting = connection.scalars(sa.select(picks.c.id).where(picks.c.tenant == caller.tenant, others, ~REVIEWED)).all()
    return any(not took_part(connection, caller, run_id) for run_id in waiting)
