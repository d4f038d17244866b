"""The inbox: the approvals, questions and tool calls of unknown outcome that wait for a person, most urgent first."""

from dataclasses import replace
from datetime import datetime
from typing import Literal

from pawl.audit.approval_store import ApprovalQuery
from pawl.audit.journal import read_entries, replay
from pawl.audit.run_store import RunQuery
from pawl.domain.run import Call, Run
from pawl.domain.users import User
from pawl.domain.values import Frozen, JsonObject
from pawl.features.review import service as review
from pawl.gateway.visibility import as_participant, visible_approvals, voter_for
from pawl.runtime.system import System
from pawl.workspace.agents import ASK_USER

SHOWN = 25
"""How many items of each kind the inbox shows. The rest move up as these are dealt with."""

COUNTED = 1000
"""The number at which the inbox's counter stops, so that a long queue does not slow every page."""


class InboxItem(Frozen):
    """One thing that waits for a person. Its texts are masked, so that glancing at the list reveals nothing."""

    kind: Literal["doubt", "approval", "question"]
    id: str
    """The id of the approval or, for a question or a call of unknown outcome, of the call."""
    run_id: str
    agent: str
    requester: str
    tool: str
    arguments: JsonObject
    about: str
    """The rule's reason for an approval, the error that left a call's outcome unknown, or a question's text."""
    since: datetime
    expires_at: datetime | None
    yours: bool
    """Whether the current user can act on this inbox item, for example by voting, rather than only watch it."""
    withheld: bool
    """Whether the caller lacks clearance for the run, so that `arguments` and `about` are empty."""


class Inbox(Frozen):
    items: list[InboxItem]
    more: bool
    to_review: bool
    """Whether finished runs picked for a spot check await the user's review. The inbox's counter leaves them out."""


def read(system: System, caller: User) -> Inbox:
    only = None if system.access.permits(caller, "read every run") else caller.actor
    doubting, asking, limit = RunQuery(caller.tenant, actor=only, in_doubt=True), _asking(caller.tenant), SHOWN + 1
    with system.database.read() as connection:
        doubts = doubting.ids(connection, "least_recently_updated", limit)
        pending = replace(visible_approvals(system.gateway, connection, caller), statuses=["pending"])
        approvals = pending.most_urgent(connection, as_participant(system.gateway, connection, caller), limit)
        questions = list(replace(asking, actor=caller.actor).ids(connection, "least_recently_updated", limit))
        if only is None:
            questions += replace(asking, not_actor=caller.actor).ids(connection, "least_recently_updated", limit)
        more = max(len(doubts), len(approvals), len(questions)) > SHOWN
        doubts, approvals, questions = doubts[:SHOWN], approvals[:SHOWN], questions[:SHOWN]
        run_ids = {*doubts, *(approval.run_id for approval in approvals), *questions}
        runs = {run_id: replay(read_entries(connection, run_id)) for run_id in run_ids}
        to_review = review.any_awaits(system.access, connection, caller)
    calls = [(runs[run_id], call) for run_id in doubts for call in runs[run_id].calls_at("in_doubt")]
    calls += [(run := runs[each.run_id], run.calls[run.approvals[each.id].call]) for each in approvals]
    calls += [(runs[run_id], call) for run_id in questions for call in runs[run_id].calls_at("question")]
    items = [_item(system, caller, run, call) for run, call in calls]
    return Inbox(items=items, more=more, to_review=to_review)


def count(system: System, caller: User) -> int:
    """Count the items waiting for the caller, up to `COUNTED`. It runs on every page, so it reads no events."""
    with system.database.read() as connection:
        person = as_participant(system.gateway, connection, caller)
        waiting = ApprovalQuery(caller.tenant, statuses=["pending"], awaiting=person).count(connection, COUNTED)
        waiting += replace(_asking(caller.tenant), actor=caller.actor).count(connection)
        if system.access.permits(caller, "control every run"):
            waiting += RunQuery(caller.tenant).count_doubts(connection)
    return min(waiting, COUNTED)


def _asking(tenant: str) -> RunQuery:
    """Build a query for the runs that wait for their user's answer, except parents passing on a child's question."""
    return RunQuery(tenant, statuses=("waiting_input", "running"), calling=ASK_USER.name)


def _item(system: System, caller: User, run: Run, call: Call) -> InboxItem:
    cleared, approval = system.access.clears(caller, run.classification), call.approval
    kind: Literal["doubt", "approval", "question"]
    if call.stage == "approval" and approval:
        kind, about, since = "approval", approval.reason, approval.created_at
        yours = (
            cleared and caller.actor not in approval.votes and bool(voter_for(system.gateway, caller, run, approval))
        )
    elif call.stage == "question":
        kind, about, since, yours = "question", call.question or "", run.updated_at, caller.actor == run.user.actor
    else:
        kind, about, since = "doubt", (call.outcome and call.outcome.error) or "", call.started_at or run.updated_at
        yours = system.access.permits(caller, "control every run")
    return InboxItem(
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
