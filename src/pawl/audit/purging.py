"""Removing erased text from SQLite's files. On PostgreSQL these functions do nothing, and return True.

`secure_delete` zeroes a row where it is now. But the write-ahead log keeps old pages until it is emptied, and a page
that a row has left can keep a copy in its unused space until the whole file is rewritten.
"""

import re
from collections.abc import Callable

import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.events import RunErased, ValuesErased
from pawl.storage.database import Database

PATIENCE_SECONDS = 30.0
"""How long an erasure waits for readers, which keep the log from being emptied."""

_ID = re.compile(rb"(?:run|note|mem)_[0-9a-f]{25}(?:\.[0-9]+)*")

_events = tables.events.c


def empty_log(database: Database, patience: float = 2.0) -> bool:
    """Empty the write-ahead log. Return False if a long read prevented it."""
    return database.empty_log(patience)


def purge(database: Database) -> bool:
    """Rewrite the file and empty the log, while all writers wait. False if a long read or a full disk prevented it."""
    return database.empty_log(PATIENCE_SECONDS, rewrite=True)


def purge_if_needed(database: Database, is_personal: Callable[[str], bool]) -> bool:
    """Empty the log, and rewrite the file only if its unused space may hold something that was erased.

    That is text for which `is_personal` holds, or a row of a run or remembered item from which something was erased.
    Such copies are rare, and looking for them holds up no writer.
    """
    if not empty_log(database, PATIENCE_SECONDS):
        return False
    unused = database.read_unused_space()
    if unused == b"":
        return True
    if unused is None or is_personal(unused.decode(errors="replace")) or _names_something_erased(database, unused):
        return purge(database)
    return True


def _names_something_erased(database: Database, unused: bytes) -> bool:
    ids = {found.decode() for found in _ID.findall(unused)}
    erased = sa.select(_events.id).where(_events.type.in_((RunErased.type, ValuesErased.type)), tables.BY_PERSON)
    with database.read() as connection:
        return any(each.startswith("mem_") or connection.scalar(erased.filter_by(stream=each)) for each in ids)
