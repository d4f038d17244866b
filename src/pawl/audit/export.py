"""The record formats of exports and evidence bundles, and writing a tenant's log as JSON Lines."""

import json
from collections.abc import Iterator
from typing import Any, Literal

import pydantic_core
import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.chain import Entry
from pawl.audit.definitions import references, stored_definitions
from pawl.audit.statements import Checkpoint, Exact
from pawl.domain.values import JsonObject
from pawl.storage.sql import streamed

_EVENT_FIELDS = {"record", "leaf", *Entry._fields}


class ExportHeader(Exact):
    record: Literal["export"] = "export"
    v: Literal[1] = 1
    checkpoint: Checkpoint


class KeptDefinition(Exact):
    record: Literal["definition"] = "definition"
    version: str
    kind: str
    body: str

    @property
    def row(self) -> tuple[str, str, str]:
        return self.version, self.kind, self.body


def event_record(entry: Entry, leaf: int) -> JsonObject:
    """Convert a journal entry to its JSON record in an export. The payload stays the exact text that was hashed."""
    fields = {name: value.hex() if isinstance(value, bytes) else value for name, value in entry._asdict().items()}
    return {"record": "event", "leaf": leaf, **fields}


def read_event(record: JsonObject) -> tuple[Entry, int]:
    """Parse an exported event and its Merkle leaf index, without verifying. Raise `ValueError` if malformed."""
    if record.keys() != _EVENT_FIELDS or record["record"] != "event":
        raise ValueError("it does not have the fields of an event")
    stream, leaf = record["stream"], record["leaf"]
    if not (isinstance(stream, str) and stream.isprintable() and type(leaf) is int and 0 <= leaf < 2**53):
        raise ValueError("it has no stream or no leaf")
    hashes = map(_unhex, (record["payload_hash"], record["prev"], record["hash"], record["salt"]))
    envelope = record["v"], record["tenant"], stream, record["seq"], record["time"], record["actor"], record["type"]
    return Entry._make((*envelope, *hashes, record["payload"])), leaf


def parse_object(data: bytes) -> JsonObject:
    """Parse a JSON object, or raise `ValueError`."""
    try:
        value = _DECODER.decode(data.decode())
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        raise ValueError("it is not JSON") from None
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    return value


def _unhex(value: Any) -> Any:
    """Decode hexadecimal. Anything else is returned as it is, for the verifier to report."""
    try:
        return bytes.fromhex(value)
    except (ValueError, TypeError):
        return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> JsonObject:
    """Build a JSON object, refusing repeated keys: another parser might show the value that was not verified."""
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise ValueError("it has a key twice")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


_events, _checkpoints = tables.events.c, tables.checkpoints.c


def export_lines(connection: sa.Connection, checkpoint: Checkpoint) -> Iterator[bytes]:
    """Yield a tenant's log as JSON Lines. The signed tree head comes first, so that truncation can be detected."""
    yield _line(ExportHeader(checkpoint=checkpoint))
    earlier = sa.select(_checkpoints.size, _checkpoints.body).filter_by(tenant=checkpoint.tenant)
    milestones = streamed(connection, earlier.where(_checkpoints.size < checkpoint.size).order_by(_checkpoints.size))
    milestone = next(milestones, None)
    sealed = sa.select(*tables.ENTRY_COLUMNS, _events.leaf).filter_by(tenant=checkpoint.tenant)
    referenced: dict[str, str] = {}
    for *fields, leaf in streamed(connection, sealed.where(_events.leaf < checkpoint.size).order_by(_events.leaf)):
        entry = Entry._make(fields)
        referenced.update(references(entry.type, entry.payload))
        yield _line(event_record(entry, leaf))
        if milestone and milestone.size == leaf + 1:
            yield f"{milestone.body}\n".encode()
            milestone = next(milestones, None)
    for definition in definition_records(connection, referenced):
        yield _line(definition)


def definition_records(connection: sa.Connection, referenced: dict[str, str]) -> list[KeptDefinition]:
    rows = stored_definitions(connection, referenced)
    return [KeptDefinition(version=version, kind=str(kind), body=str(body)) for version, kind, body in rows]


def _line(record: object) -> bytes:
    return pydantic_core.to_json(record) + b"\n"
