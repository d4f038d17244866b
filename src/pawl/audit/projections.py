"""The rows that are derived from a run's events. Writing and verifying both derive them here."""

from datetime import datetime, timedelta
from typing import Any, TypeAlias

from pawl.domain.approvals import Approval
from pawl.domain.events import Event
from pawl.domain.run import Run
from pawl.domain.switches import RunScope
from pawl.domain.values import stamp
from pawl.workspace.fields import NAME

Row: TypeAlias = dict[str, Any]


def spaced(names: list[str]) -> str:
    """A list that SQL can search with LIKE '% name %'."""
    return f" {' '.join(sorted(names))} "


def run_row(run: Run) -> Row:
    return {
        "id": run.id,
        "tenant": run.tenant,
        "actor": run.user.actor,
        "user_id": run.user.id,
        "agent": run.created.agent,
        "model": run.asked_model,
        "classification": run.classification,
        "tools": spaced([name for name in RunScope.of(run).tools if NAME.fullmatch(name)]),
        "status": run.status,
        "reason": run.ending and run.ending.reason,
        "switch": run.ending.switch if run.ending else run.stops.held and run.stops.held.switch,
        "waiting_for": run.waiting_for,
        "cut_short": run.stops.cut_off_request + len(run.stops.cut_off_calls),
        "doubts": len(run.calls_at("in_doubt")),
        "steps": len(run.steps),
        "tokens": run.usage.tokens,
        "seq": run.seq,
        "created_at": stamp(run.created_at),
        "updated_at": stamp(run.updated_at),
        "idempotency_key": run.created.idempotency_key,
        "conversation": run.created.conversation_key if run.created.conversation else None,
    }


def approval_row(run: Run, approval: Approval, changed_at: datetime) -> Row:
    """`changed_at` is the time of the last event that touched it."""
    return {
        "id": approval.id,
        "tenant": run.tenant,
        "run_id": run.id,
        "requester": approval.requester,
        "status": approval.status,
        "expires_at": approval.expires_at and stamp(approval.expires_at),
        "changed_at": stamp(changed_at),
        "waited_ms": max(0, (changed_at - approval.created_at) // timedelta(milliseconds=1)),
    }


def search_terms(run: Run, event: Event) -> tuple[str | None, str | None]:
    """The tool and the decision that an event is about, given the run with that event folded in."""
    fields = event.__dict__
    call = run.approvals[fields["approval"]].call if event.type.startswith("approval.") else fields.get("call")
    tool = run.calls[call].tool if call else None
    return tool if tool and NAME.fullmatch(tool) else None, fields.get("decision")
