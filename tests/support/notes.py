"""Finding and erasing the notes that hold a text."""

from functools import partial

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.notes import erase_note
from pawl.storage.catalog import declared_tables

PRIVATE = "zq-private-7"
"""No detector finds it, as may happen to any name."""


def notes_with(bench, text=PRIVATE):
    events = tables.events.c
    with bench.system.database.read() as connection:
        query = sa.select(events.stream).where(events.payload.contains(text))
        return connection.scalars(query.order_by(events.id)).all()


def erase_notes(bench, text=PRIVATE):
    actor = bench.admin.actor

    def erase(note_id, transaction):
        erase_note(bench.system.journal, transaction, "default", note_id, "Asked to.", actor)

    for note_id in notes_with(bench, text):
        bench.system.database.write(partial(erase, note_id))


def tables_with(bench, text=PRIVATE):
    with bench.system.database.read() as connection:
        everything = declared_tables()
        return {table.name for table in everything if text in str(connection.execute(sa.select(table)).all())}
