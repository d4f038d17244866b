"""Removing erased text from SQLite's files. On PostgreSQL these functions do nothing, and return True.

`secure_delete` zeroes a row where it is now. But the write-ahead log keeps old pages until it is emptied, and a page
that a row has left can keep a copy in its unused space until the whole file is rewritten.
"""

import re
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.events import RunErased, ValuesErased
from pawl.storage.database import Database
from pawl.storage.unused_space import read_unused_space

PATIENCE_SECONDS = 30.0
"""How long an erasure waits for readers, which keep the log from being emptied."""

_ATTEMPT_MS = 100
_ID = re.compile(rb"(?:run|note|mem)_[0-9a-f]{25}(?:\.[0-9]+)*")

_events = tables.events.c


def empty_log(database: Database, patience: float = 2.0) -> bool:
    """Empty the write-ahead log. Return False if a long read prevented it."""
    return _purge(database, patience, rewrite=False)


def purge(database: Database) -> bool:
    """Rewrite the file and empty the log, while all writers wait. False if a long read or a full disk prevented it."""
    return _purge(database, PATIENCE_SECONDS, rewrite=True)


def purge_if_needed(database: Database, is_personal: Callable[[str], bool]) -> bool:
    """Empty the log, and rewrite the file only if its unused space may hold something that was erased.

    That is text for which `is_personal` holds, or a row of a run or remembered item from which something was erased.
    Such copies are rare, and looking for them holds up no writer.
    """
    if database.engine.dialect.name != "sqlite":
        return True
    if not empty_log(database, PATIENCE_SECONDS):
        return False
    unused = read_unused_space(Path(str(database.engine.url.database)))
    if unused is None or is_personal(unused.decode(errors="replace")) or _names_something_erased(database, unused):
        return purge(database)
    return True


def _names_something_erased(database: Database, unused: bytes) -> bool:
    ids = {found.decode() for found in _ID.findall(unused)}
    erased = sa.select(_events.id).where(_events.type.in_((RunErased.type, ValuesErased.type)), tables.BY_PERSON)
    with database.read() as connection:
        return any(each.startswith("mem_") or connection.scalar(erased.filter_by(stream=each)) for each in ids)


def _purge(database: Database, patience: float, *, rewrite: bool) -> bool:
    if database.engine.dialect.name != "sqlite":
        return True
    with suppress(sqlite3.OperationalError), closing(database.engine.raw_connection()) as connection:
        connection.detach()  # so that the pool is not left with an impatient connection
        with closing(connection.cursor()) as cursor:
            if rewrite:
                cursor.execute("VACUUM")
            # Writers also wait while a checkpoint waits for readers, so it tries often and briefly.
            cursor.execute(f"PRAGMA busy_timeout={_ATTEMPT_MS}")
            deadline = time.monotonic() + patience
            while True:
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                [(busy, *_)] = cursor.fetchall()
                if not busy or time.monotonic() > deadline:
                    return not busy
                time.sleep(2 * _ATTEMPT_MS / 1000)
    return False
