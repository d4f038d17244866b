"""Turning journal events into the JSON records that a SIEM receives.

What reaches a SIEM cannot be erased. So by default a record has only the event's metadata (its envelope) and fields
that no person, model or tool could have written: numbers, fixed choices, ids and the workspace's own names.
"""

import json
from collections.abc import Generator
from contextlib import closing
from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import sqlalchemy as sa

from pawl.audit.admin_events import admin_stream, extract_texts, is_note, note_of
from pawl.audit.event_store import AnnotatedEntry, EventQuery
from pawl.audit.filters import ALL_TENANTS, Tenants
from pawl.audit.notes import with_texts
from pawl.domain.classification import exceeds
from pawl.domain.errors import PawlError
from pawl.domain.events import Event
from pawl.domain.users import KERNEL
from pawl.domain.values import JsonObject, stamp
from pawl.features.siem.config import EVERY_TENANT, Siem

TEST = "siem.test"

_ENVELOPE = ("v", "tenant", "stream", "seq", "time", "actor", "type", "payload_hash", "prev", "hash")
_NAMES = {
    "run.created": ("model", "agent_version", "user.roles"),
    "run.held": ("switch",),
    "run.ended": ("switch",),
    "step.observed": ("model",),
    "step.thought": ("turn.input_tokens", "turn.output_tokens"),
    "model.replaced": ("model",),
    "outage": ("service.kind", "service.name", "call"),
    "call": ("call",),
    "call.decided": ("rules", "policy_version"),
    "call.started": ("approval", "child"),
    "call.finished": ("outcome.status",),
    "values": ("tokens",),
    "approval": ("approval",),
    "approval.requested": ("call",),
    "approval.voted": ("roles",),
    "key": ("key",),
    "key.created": ("user.actor", "user.roles"),
    "user.linked": ("user.actor",),
    "user.seen": ("user.actor", "user.roles"),
    **dict.fromkeys(("user.blocked", "user.unblocked", "user.forgotten", "user.account_refused"), ("actor",)),
    "session": ("session",),
    "session.started": ("key",),
    "switch": ("switch",),
    "hold": ("hold",),
    "note.written": ("act",),
    "signing_key.rotated": ("previous", "current"),
    "vault.rotated": ("current",),
    "backup": ("backup",),
    "database.moved": ("move", "root"),
    "workspace.loaded": ("policy",),
    "policy": ("policy",),
    "siem": ("destination",),
    "siem.refused": ("stream",),
}
"""The text fields of events that are safe to send to a SIEM, by event type or prefix. Other text is left out."""


def tenants_of(destination: Siem) -> Tenants:
    return ALL_TENANTS if EVERY_TENANT in destination.tenants else tuple(destination.tenants)


def read_records(
    connection: sa.Connection, destination: Siem, after: int, through: int
) -> Generator[tuple[int, JsonObject], None, None]:
    """Yield the id and SIEM record of each event with an id above `after` and up to `through`, in order."""
    events = EventQuery(tenants_of(destination), after_id=after, through_id=through)
    with closing(events.annotated(connection)) as rows:
        for row in rows:
            yield row.id, _record(connection, row, destination)


def reduced(record: JsonObject, why: Literal["size", "refused"]) -> JsonObject | None:
    """Return a smaller SIEM record: without its payload, or else only its metadata. None if it cannot shrink."""
    kept = record.keys() - {"payload", "salt", "texts"} if "payload" in record else {*_ENVELOPE, "omitted"}
    less = {name: value for name, value in record.items() if name in kept}
    return None if less == record else less | {"omitted": why}


def test_record(tenant: str, now: datetime) -> JsonObject:
    """Build a record for testing a connection. It stands for no event, so it has no hash."""
    return {"v": 1, "tenant": tenant, "time": stamp(now), "actor": KERNEL, "type": TEST}


def to_line(value: JsonObject) -> bytes:
    """Encode JSON in ASCII, so that no text can end the line or steer a terminal that shows it."""
    return json.dumps(value, separators=(",", ":")).encode()


def seconds_of(record: JsonObject) -> float | None:
    """Return a record's time in seconds since the epoch, or None if the time is damaged."""
    try:
        return datetime.fromisoformat(record["time"]).timestamp()
    except (ValueError, TypeError):
        return None


def _record(connection: sa.Connection, row: AnnotatedEntry, destination: Siem) -> JsonObject:
    entry = row.entry
    record = {name: _plain(getattr(entry, name)) for name in _ENVELOPE}
    if entry.payload is None:
        return record | {"omitted": "erased"}
    try:
        event = entry.event()
    except (PawlError, ValueError):
        return record | {"omitted": "unreadable"}
    # A model can make up the name of a tool. It is a real one once it has a version, or has got past the gate.
    is_real = getattr(event, "tool_version", None) or entry.type.startswith(("approval.", "call.started", "call.fin"))
    about = {
        "agent": row.agent,
        "tool": row.tool if is_real else None,
        "user": row.user_id if destination.names else None,
        "facts": _facts(event),
    }
    record |= {name: value for name, value in about.items() if value}
    if destination.content is None:
        return record
    # By the run's class as it is now, which only ever rises.
    is_admin = entry.stream == admin_stream(entry.tenant) or is_note(entry.stream)
    if exceeds(row.classification or ("internal" if is_admin else "restricted"), destination.content):
        return record | {"omitted": "class"}
    if note_id := note_of(event):  # beside the payload, which must stay as it was hashed
        record["texts"] = extract_texts(with_texts(connection, entry.tenant, event), note_id)[1]
    return record | {"salt": _plain(entry.salt), "payload": _plain(entry.payload)}


def _facts(event: Event) -> JsonObject:
    facts = {}
    for path in _fact_paths(type(event)):
        value: Any = event
        for name in path.split("."):
            value = getattr(value, name, None)
        if value not in (None, ()):
            facts[path.replace(".", "_")] = value
    return facts


@cache
def _fact_paths(kind: type[Event]) -> tuple[str, ...]:
    wordless = (name for name, field in kind.model_fields.items() if _is_wordless(field.annotation))
    return (*_NAMES.get(kind.type.partition(".")[0], ()), *_NAMES.get(kind.type, ()), *wordless)


def _is_wordless(annotation: Any) -> bool:
    if get_origin(annotation) in (Union, UnionType):
        return all(map(_is_wordless, get_args(annotation)))
    return annotation in (bool, int, float, NoneType) or get_origin(annotation) is Literal


def _plain(value: Any) -> Any:
    return value.hex() if isinstance(value, bytes) else value
