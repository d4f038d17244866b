"""Everything that waits for a person, most urgent first: calls in doubt, approvals by their expiry, then questions."""

from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from pawl.audit import audience, tables
from pawl.audit.journal import read_entries, replay
from pawl.domain.run import Call, Run
from pawl.domain.users import User
from pawl.domain.values import Frozen, JsonObject
from pawl.features.review import unreviewed
from pawl.gateway.identity.voters import say_in
from pawl.gateway.visibility import asking, visible_approvals
from pawl.runtime.system import System
from pawl.storage.columns import unindexed
from pawl.workspace.agents import ASK_USER

SHOWN = 25
"""Of each kind, the most urgent. The rest move up as these are dealt with."""

COUNTED = 1000
"""Where the counter stops, so that a long queue does not slow every page."""

_runs, _approvals = tables.runs.c, tables.approvals.c
_ASKING = _runs.status.in_(("waiting_input", "running")) & _runs.tools.contains(f" {ASK_USER.name} ", autoescape=True)
"""Also while its other calls go on, but not a run that only passes on the question of its child."""


class Item(Frozen):
    """Masked, so that glancing at the list reveals nothing. All that people wrote is left out if it is `withheld`."""

    kind: Literal["doubt", "approval", "question"]
    id: str
    """Of the approval, or else of the call."""
    run_id: str
    agent: str
    requester: str
    tool: str
    arguments: JsonObject
    about: str
    """The rule's reason, the error or the question."""
    since: datetime
    expires_at: datetime | None
    yours: bool
    """The caller can move it on. The rest they may only watch."""
    withheld: bool


class Inbox(Frozen):
    items: list[Item]
    more: bool
    to_review: bool
    """Sampled runs wait for a verdict that the caller may give. Nothing is held up by that, so it is not counted."""


def read(system: System, caller: User) -> Inbox:
    mine = _runs.tenant == caller.tenant
    if not system.access.permits(caller, "read every run"):  # few runs wait, and one user may have very many
        mine &= unindexed(_runs.actor) == caller.actor
    doubting = sa.select(_runs.id).where(mine, _runs.doubts > 0).order_by(_runs.updated_at)
    inquiring = sa.select(_runs.id).where(mine, _ASKING)
    inquiring = inquiring.order_by(_runs.actor != caller.actor, _runs.updated_at)
    with system.database.read() as connection:
        awaited = _awaits(system, connection, caller)
        pending = sa.select(_approvals.run_id, _approvals.id).where(_approvals.status == "pending")
        pending = pending.where(visible_approvals(system, connection, caller))
        pending = pending.order_by(sa.case((awaited, 0), else_=1), _approvals.expires_at, _approvals.id)
        found = [connection.execute(query.limit(SHOWN + 1)).all() for query in (doubting, pending, inquiring)]
        doubts, approvals, questions = (rows[:SHOWN] for rows in found)
        run_ids = {row[0] for row in (*doubts, *approvals, *questions)}
        runs = {run_id: replay(read_entries(connection, run_id)) for run_id in run_ids}
        to_review = unreviewed.any_awaits(system.access, connection, caller)
    calls = [(runs[run_id], call) for (run_id,) in doubts for call in runs[run_id].calls_at("in_doubt")]
    calls += [(run := runs[run_id], run.calls[run.approvals[approval].call]) for run_id, approval in approvals]
    calls += [(runs[run_id], call) for (run_id,) in questions for call in runs[run_id].calls_at("question")]
    items = [_item(system, caller, run, call) for run, call in calls]
    return Inbox(items=items, more=any(len(rows) > SHOWN for rows in found), to_review=to_review)


def count(system: System, caller: User) -> int:
    """How many wait for the caller, up to `COUNTED`. It is asked for on every page, so it folds no run."""
    counts = [
        sa.select(sa.func.count()).where(
            _runs.tenant == caller.tenant,
            _ASKING,
            unindexed(_runs.actor) == caller.actor,
        ),
    ]
    if system.access.permits(caller, "control every run"):
        counts.append(sa.select(sa.func.sum(_runs.doubts)).where(_runs.tenant == caller.tenant, _runs.doubts > 0))
    with system.database.read() as connection:
        pending = (_approvals.tenant == caller.tenant) & (_approvals.status == "pending")
        awaiting = sa.select(_approvals.id).where(pending, _awaits(system, connection, caller)).limit(COUNTED)
        counts.append(sa.select(sa.func.count()).select_from(awaiting.subquery()))
        return min(sum(connection.scalar(query) or 0 for query in counts), COUNTED)


def _awaits(system: System, connection: sa.Connection, caller: User) -> sa.ColumnElement[bool]:
    """It asks them, and they have not voted on it as it stands."""
    others = asking(system, connection, caller) & ~audience.is_through(caller.id)
    own = _approvals.requester == caller.actor
    return ((~own & others) | (own & audience.asks_requester())) & ~audience.is_decided_by(caller.id)


def _item(system: System, caller: User, run: Run, call: Call) -> Item:
    cleared, approval = system.access.clears(caller, run.classification), call.approval
    kind: Literal["doubt", "approval", "question"]
    if call.stage == "approval" and approval:
        kind, about, since = "approval", approval.reason, approval.created_at
        yours = cleared and caller.actor not in approval.votes and bool(say_in(system, caller, run, approval))
    elif call.stage == "question":
        kind, about, since, yours = "question", call.question or "", run.updated_at, caller.actor == run.user.actor
    else:
        kind, about, since = "doubt", (call.outcome and call.outcome.error) or "", call.started_at or run.updated_at
        yours = system.access.permits(caller, "control every run")
    return Item(
        kind=kind,
        id=approval.id if approval and kind == "approval" else call.id,
        run_id=run.id,
        agent=run.created.agent,
        requester=run.user.id,
        tool=call.tool,
        arguments=call.arguments if cleared and kind != "question" else {},
        about=about if cleared else "",
        since=since,
        expires_at=approval and approval.expires_at,
        yours=yours,
        withheld=not cleared,
    )
