"""Reading and erasing notes: the free text of administrative events, stored apart. See `pawl.audit.admin_events`."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.admin_events import AdminEvent, E, admin_stream, insert_texts, note_of
from pawl.audit.chain import Entry
from pawl.audit.erasure import UnderLegalHold, destroy_payloads
from pawl.audit.events import AuditRead, NoteWritten
from pawl.audit.journal import Journal, read_entries
from pawl.domain.errors import NotFound
from pawl.domain.values import stamp
from pawl.storage import locks
from pawl.storage.catalog import unindexed
from pawl.storage.database import Transaction

_events, _holds, _users = tables.events.c, tables.holds.c, tables.users.c


def with_texts(connection: sa.Connection, tenant: str, event: E) -> E:
    """Return a stored administrative event as it was typed, with "(erased)" for texts that have been erased."""
    return with_texts_all(connection, tenant, [event])[0]


def with_texts_all(connection: sa.Connection, tenant: str, events: Sequence[E]) -> list[E]:
    """Put separately stored free text back into many events. If a text's record is lost, its id is left in place."""
    note_ids = [note_of(event) for event in events]
    texts = _read_texts(connection, tenant, set(filter(None, note_ids)))
    return [
        insert_texts(event, texts[note_id]) if note_id in texts else event
        for event, note_id in zip(events, note_ids, strict=True)
    ]


def read_note(connection: sa.Connection, tenant: str, note_id: str) -> NoteWritten:
    """Read the separately stored free text of an administrative event. Raises `NotFound` if it is erased."""
    query = sa.select(_events.payload).filter_by(stream=note_id, seq=1, tenant=tenant, type=NoteWritten.type)
    if (payload := connection.scalar(query)) is None:
        raise NotFound(f"There is no note {note_id}, or it has been erased.", code="note_not_found")
    return NoteWritten.model_validate_json(payload)


def notes_of_searches(connection: sa.Connection, tenant: str, until: datetime) -> Sequence[str]:
    """List the stored search terms, not yet erased, of the audit log searches and exports made up to `until`."""
    query = sa.select(_events.stream).filter_by(tenant=tenant, type=NoteWritten.type).where(tables.UNCOMMON_TYPE)
    of_a_search = _events.payload.contains(f'"act":"{AuditRead.type}"')
    return connection.scalars(query.where(_events.time <= stamp(until), of_a_search).order_by(_events.time)).all()


def require_erasable_note(connection: sa.Connection, tenant: str, note_id: str) -> None:
    """Raise `UnderLegalHold` if a legal hold covers the tenant, or the user who typed this free text."""
    author = sa.select(_users.user_id).join_from(tables.events, tables.users, _users.actor == _events.actor)
    author = author.where(_events.stream == note_id, _events.seq == 1)
    covers = (_holds.scope == "tenant") | ((_holds.scope == "user") & _holds.target.in_(author))
    holds = sa.select(_holds.id).where(_holds.tenant == tenant, _holds.released_at.is_(None), covers)
    if hold := connection.scalar(holds.order_by(_holds.id).limit(1)):
        raise UnderLegalHold.by(hold, note_id)


def erase_note(journal: Journal, transaction: Transaction, tenant: str, note_id: str, reason: str, actor: str) -> None:
    """Destroy an administrative event's free text, and its copies in tables. The event and its effect remain.

    Raises `UnderLegalHold`, or `NotFound` if it is gone already. Call `erasure.purge` after the commit.
    """
    connection = transaction.connection
    transaction.lock(locks.HOLDS, tenant, shared=True)
    transaction.lock(locks.STREAM, note_id)
    note = read_note(connection, tenant, note_id)
    require_erasable_note(connection, tenant, note_id)
    destroy_payloads(journal, transaction, tenant, note_id, reason, actor)
    for act in read_entries(connection, admin_stream(tenant), note.seq - 1, limit=1):
        _erase_copies(connection, act)


def _erase_copies(connection: sa.Connection, act: Entry) -> None:
    """Overwrite the table columns into which an administrative event's free text was copied."""
    event = act.event()
    if not isinstance(event, AdminEvent) or event.table is None:
        return
    stored = event.project(act).row
    erased = insert_texts(event, {}).project(act).row
    if columns := {name: value for name, value in erased.items() if value != stored[name]}:
        connection.execute(sa.update(event.table).filter_by(id=erased["id"]).values(columns))


def _read_texts(connection: sa.Connection, tenant: str, note_ids: Collection[str]) -> dict[str, dict[str, str]]:
    """Read the free text of administrative events, by the id under which it is stored apart from them.

    An erased record has no texts, and a damaged one is left out.
    """
    query = sa.select(_events.stream, _events.payload).where(
        _events.stream.in_(note_ids), _events.seq == 1, unindexed(_events.tenant) == tenant
    )
    texts: dict[str, dict[str, str]] = {}
    for note_id, payload in connection.execute(query).all() if note_ids else ():
        with suppress(ValueError):  # verification reports it, and it must not stand in the way of a stop
            texts[note_id] = {} if payload is None else NoteWritten.model_validate_json(payload).texts
    return texts
