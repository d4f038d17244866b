"""Queueing notices for webhooks and mail, in the transaction of the events that they announce.

A notice leaves the host, so it holds ids and the workspace's own names, never what a person, model or tool wrote.
"""

from collections.abc import Callable, Iterator, Set
from datetime import datetime
from functools import partial
from typing import Literal, Self

from pawl.domain.approvals import Approval
from pawl.domain.events import ApprovalEscalated, ApprovalReminded, ApprovalRequested, QuestionAsked, RunEnded
from pawl.domain.run import Run
from pawl.domain.run_ids import parent_of
from pawl.domain.values import Frozen, JsonObject
from pawl.features.notifications import queries
from pawl.features.notifications.config import NotificationSettings, Topic
from pawl.runtime.recorder import RunObserver
from pawl.runtime.transaction import RunTransaction
from pawl.storage.database import Transaction
from pawl.workspace.settings import Settings

_PAGES = {"approval_id": "approvals", "alert_id": "alerts", "proposal_id": "proposals", "run_id": "runs"}


class Notice(Frozen):
    """A notification's payload, in the shape that Standard Webhooks recommends."""

    type: Topic | Literal["webhook.test"]
    timestamp: datetime
    data: JsonObject

    def linked(self, console: str | None) -> Self:
        """Return the notice with a link to its console page, if the console's address is known."""
        page = next((f"/{path}/{self.data[key]}" for key, path in _PAGES.items() if key in self.data), "/inbox")
        return self.model_copy(update={"data": self.data | {"link": f"{console}/console{page}"}}) if console else self


def run_observer(settings: Settings) -> RunObserver | None:
    """Return the hook that queues notifications whenever a run records events, or None without webhooks or mail."""
    return _observe if settings.of(NotificationSettings).sends_notices else None


def _observe(tx: RunTransaction) -> Callable[[], None]:
    return partial(_queue_notices, tx, _calls_needing_operator(tx.run))


def _calls_needing_operator(run: Run) -> set[str]:
    return {call.id for call in run.open_calls.values() if call.needs_operator}


def _queue_notices(tx: RunTransaction, doubted_before: Set[str]) -> None:
    run = tx.run
    for topic, details in _notices_of(tx, doubted_before):
        data = {"run_id": run.id, "agent": run.created.agent, "status": run.status} | details
        if run.created.parent:
            data["parent"] = parent_of(run.id)
        queue_notice(tx.transaction, run.tenant, run.id, topic, data, tx.now)


def queue_notice(
    transaction: Transaction, tenant: str, about: str, topic: Topic, data: JsonObject, now: datetime
) -> None:
    """Queue a notification for delivery. `about` is the id of a run, an alert or a proposed change.

    The row names no webhook yet, because this process may lack the environment variables that define the webhooks.
    """
    body = Notice(type=topic, timestamp=now, data={"tenant": tenant} | data).model_dump_json()
    queries.add(transaction, tenant, about, topic, body, now)


def _notices_of(tx: RunTransaction, doubted_before: Set[str]) -> Iterator[tuple[Topic, JsonObject]]:
    """Yield the topic and data of each notification that a run's newly recorded events call for.

    An approval or a question that the same transaction also closed gets none.
    """
    run = tx.run
    for event in tx.appended:
        match event:
            case ApprovalRequested() if run.approvals[event.approval].status == "pending":
                topic: Topic = "approval.revised" if event.revision > 1 else "approval.waiting"
                yield topic, _about(run, run.approvals[event.approval])
            case ApprovalEscalated() if run.approvals[event.approval].status == "pending":
                yield "approval.escalated", _about(run, run.approvals[event.approval])
            case ApprovalReminded() if run.approvals[event.approval].status == "pending":
                yield "approval.reminder", _about(run, run.approvals[event.approval])
            case QuestionAsked() if run.calls[event.call].stage == "question":
                yield "question.asked", {"call": event.call}
            case RunEnded():
                yield "run.finished", {"reason": event.reason}
    # No one event says this: a doubt also falls to a person when its lookup ends without an answer.
    for call in sorted(_calls_needing_operator(run) - doubted_before):
        yield "call.in_doubt", {"call": call, "tool": run.calls[call].tool}


def _about(run: Run, approval: Approval) -> JsonObject:
    return {
        "approval_id": approval.id,
        "revision": approval.revision,
        "tool": run.calls[approval.call].tool,
        "rules": list(dict.fromkeys(need.rule for need in approval.requirements)),
        "roles": approval.audience,
        "expires_at": approval.expires_at,
    }
