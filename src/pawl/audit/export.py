"""Writing a tenant's sealed log as JSON Lines."""

from collections.abc import Iterator

import pydantic_core
import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.chain import Entry
from pawl.audit.database_check import streamed
from pawl.audit.journal import ENTRY_COLUMNS
from pawl.audit.records import ExportHeader, KeptDefinition, event_record
from pawl.audit.references import kept_definitions, references
from pawl.audit.statements import Checkpoint

_events, _checkpoints = tables.events.c, tables.checkpoints.c


def export_lines(connection: sa.Connection, checkpoint: Checkpoint) -> Iterator[bytes]:
    """The checkpoint comes first, so that a file which was cut short says how long it should have been."""
    yield _line(ExportHeader(checkpoint=checkpoint))
    earlier = sa.select(_checkpoints.size, _checkpoints.body).filter_by(tenant=checkpoint.tenant)
    milestones = streamed(connection, earlier.where(_checkpoints.size < checkpoint.size).order_by(_checkpoints.size))
    milestone = next(milestones, None)
    sealed = sa.select(*ENTRY_COLUMNS, _events.leaf).filter_by(tenant=checkpoint.tenant)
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
    rows = kept_definitions(connection, referenced)
    return [KeptDefinition(version=version, kind=str(kind), body=str(body)) for version, kind, body in rows]


def _line(record: object) -> bytes:
    return pydantic_core.to_json(record) + b"\n"
