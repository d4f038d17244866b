"""Taking a copy of the audit log."""

from collections.abc import Generator
from typing import Literal

import sqlalchemy as sa

from pawl.audit.export import export_lines
from pawl.domain.admin_events import AuditRead
from pawl.domain.classification import highest
from pawl.domain.users import User
from pawl.operations.audit.sealing import sealed_view
from pawl.storage import tables
from pawl.system import System

_CHUNK_BYTES = 64 * 1024


def export_journal(system: System, caller: User) -> Generator[bytes, None, None]:
    """JSON Lines, in chunks. Whatever can be refused is refused by the first chunk; the log records it before."""
    system.access.require(caller, "read the audit log")
    record_reading(system, caller, "export", format="jsonl")
    return _chunks(system, caller)


def record_reading(system: System, caller: User, action: Literal["export", "evidence"], **query: str) -> None:
    event = AuditRead(action=action, query=query, by=caller.id)
    system.database.write(lambda transaction: system.gateway.administer(transaction, caller, event))


def _chunks(system: System, caller: User) -> Generator[bytes, None, None]:
    with sealed_view(system, caller.tenant) as (connection, checkpoint):
        classes = sa.select(tables.runs.c.classification).filter_by(tenant=caller.tenant).distinct()
        system.access.require_clearance(caller, highest(connection.scalars(classes)), "Some of the log")
        chunk = bytearray()
        for line in export_lines(connection, checkpoint):
            chunk += line
            if len(chunk) >= _CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
        yield bytes(chunk)
