"""The rows that are derived from events. Writing and verifying both derive them here."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from sqlalchemy import Table

from pawl.audit.chain import Entry
from pawl.domain import admin_events as admin
from pawl.domain.approvals import Approval
from pawl.domain.events import Event
from pawl.domain.run import Run
from pawl.domain.switches import Footprint
from pawl.domain.values import stamp, to_json
from pawl.storage import tables
from pawl.storage.tables.pins import pins, servers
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
        "tools": spaced([name for name in Footprint.of(run).tools if NAME.fullmatch(name)]),
        "status": run.status,
        "reason": run.ending and run.ending.reason,
        "switch": run.ending.switch if run.ending else run.held and run.held.switch,
        "cut_short": run.ended_thinking + len(run.ended_calling),
        "doubts": len(run.calls_at("in_doubt")),
        "steps": len(run.steps),
        "tokens": run.tokens,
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
        "audience": spaced(approval.audience),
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


@dataclass(frozen=True)
class Change:
    """A new row, or new values for some columns of the row with this id."""

    table: Table
    row: Row
    new: bool


def admin_change(entry: Entry, event: Event) -> Change | None:
    match event:
        case admin.KeyCreated():
            row: Row = {"id": event.key, "digest": event.key_digest, "tenant": entry.tenant, "actor": event.user.actor}
            row |= {"holder": event.user.model_dump_json(), "created_at": entry.time, "revoked_at": None}
            return Change(tables.keys, row | {"expires_at": event.expires_at and stamp(event.expires_at)}, new=True)
        case admin.KeyRevoked():
            return Change(tables.keys, {"id": event.key, "revoked_at": entry.time}, new=False)
        case admin.UserLinked():
            row = {"id": event.subject, "tenant": entry.tenant, "actor": event.user.actor}
            return Change(tables.subjects, row, new=True)
        case admin.UserSeen():
            row = {"id": event.user.actor, "roles": spaced(list(event.user.roles)), "until": stamp(event.until)}
            row |= {"tenant": entry.tenant, "blocked_at": None} if event.first else {}
            return Change(tables.sign_ins, row, new=event.first)
        case admin.UserForgotten():
            return Change(tables.sign_ins, {"id": event.actor, "roles": spaced([]), "until": entry.time}, new=False)
        case admin.UserBlocked():
            return Change(tables.sign_ins, {"id": event.actor, "blocked_at": entry.time}, new=False)
        case admin.UserUnblocked():
            return Change(tables.sign_ins, {"id": event.actor, "blocked_at": None}, new=False)
        case admin.SwitchSet():
            row = {"id": event.switch, "tenant": entry.tenant, "scope": event.scope, "target": event.target}
            row |= {"mode": event.mode, "reason": event.reason, "set_by": event.by, "set_at": entry.time}
            return Change(tables.switches, row | {"lifted_by": None, "lifted_at": None}, new=True)
        case admin.SwitchLifted():
            return Change(
                tables.switches, {"id": event.switch, "lifted_by": event.by, "lifted_at": entry.time}, new=False
            )
        case admin.HoldPlaced():
            row = {"id": event.hold, "tenant": entry.tenant, "scope": event.scope, "target": event.target}
            row |= {"reason": event.reason, "placed_by": event.by, "placed_at": entry.time}
            return Change(tables.holds, row | {"released_by": None, "released_at": None}, new=True)
        case admin.HoldReleased():
            row = {"id": event.hold, "released_by": event.by, "released_at": entry.time}
            return Change(tables.holds, row, new=False)
        case admin.ServerMet():
            return Change(servers, {"id": event.server, "tenant": entry.tenant}, new=True)
        case admin.ToolPinned() | admin.ToolOffered():
            return _pin_change(entry, event)
    return None


def _pin_change(entry: Entry, event: admin.ToolPinned | admin.ToolOffered) -> Change:
    text = None if event.definition is None else to_json(event.definition)
    row: Row = {"id": f"{event.server}/{event.tool}", "seq": entry.seq}
    row |= {"offered": text, "offered_version": event.version}
    if isinstance(event, admin.ToolPinned):
        row |= {"pinned": text, "pinned_version": event.version}
    new = event.by is None if isinstance(event, admin.ToolPinned) else event.first
    fresh = {"tenant": entry.tenant, "server": event.server, "tool": event.tool, "pinned": None, "pinned_version": None}
    return Change(pins, fresh | row if new else row, new)
