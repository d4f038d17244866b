"""Keys, sign-ins, switches, holds and pins."""

from sqlalchemy import Table

from pawl.audit import tables
from pawl.audit.chain import Entry
from pawl.audit.changes.change import Change
from pawl.audit.projections import Row, spaced
from pawl.domain import admin_events as admin
from pawl.domain.events import Event
from pawl.domain.values import stamp, to_json
from pawl.gateway import tables as gateway_tables
from pawl.runtime import tables as runtime_tables
from pawl.runtime.tables import pins, servers

TABLES: tuple[Table, ...] = (
    gateway_tables.keys,
    gateway_tables.subjects,
    gateway_tables.sign_ins,
    runtime_tables.switches,
    tables.holds,
)


def change(entry: Entry, event: Event) -> Change | None:
    match event:
        case admin.KeyCreated():
            row: Row = {"id": event.key, "digest": event.key_digest, "tenant": entry.tenant, "actor": event.user.actor}
            row |= {"holder": event.user.model_dump_json(), "created_at": entry.time, "revoked_at": None}
            return Change(
                gateway_tables.keys, row | {"expires_at": event.expires_at and stamp(event.expires_at)}, new=True
            )
        case admin.KeyRevoked():
            return Change(gateway_tables.keys, {"id": event.key, "revoked_at": entry.time}, new=False)
        case admin.UserLinked():
            row = {"id": event.subject, "tenant": entry.tenant, "actor": event.user.actor}
            return Change(gateway_tables.subjects, row, new=True)
        case admin.UserSeen():
            row = {"id": event.user.actor, "roles": spaced(list(event.user.roles)), "until": stamp(event.until)}
            row["attributes"] = to_json(event.user.attributes) if event.user.attributes else None
            row |= {"tenant": entry.tenant, "blocked_at": None} if event.first else {}
            return Change(gateway_tables.sign_ins, row, new=event.first)
        case admin.UserForgotten():
            return Change(
                gateway_tables.sign_ins, {"id": event.actor, "roles": spaced([]), "until": entry.time}, new=False
            )
        case admin.UserBlocked():
            return Change(gateway_tables.sign_ins, {"id": event.actor, "blocked_at": entry.time}, new=False)
        case admin.UserUnblocked():
            return Change(gateway_tables.sign_ins, {"id": event.actor, "blocked_at": None}, new=False)
        case admin.SwitchSet():
            row = {"id": event.switch, "tenant": entry.tenant, "scope": event.scope, "target": event.target}
            row |= {"mode": event.mode, "reason": event.reason, "set_by": event.by, "set_at": entry.time}
            return Change(runtime_tables.switches, row | {"lifted_by": None, "lifted_at": None}, new=True)
        case admin.SwitchLifted():
            return Change(
                runtime_tables.switches, {"id": event.switch, "lifted_by": event.by, "lifted_at": entry.time}, new=False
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
