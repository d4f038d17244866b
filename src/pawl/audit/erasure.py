"""Erasing runs, subject to legal holds. The events' hashes stay, so the log still verifies.

On SQLite, `secure_delete` zeroes a row where it is now. But the write-ahead log keeps old pages
until it is emptied, and a page that a row has left can keep a copy until the file is rewritten.
`Database.empty_log` and `purge` deal with those. On PostgreSQL they do nothing, and return True.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.journal import Journal
from pawl.audit.projections import delete_approvals
from pawl.audit.run_store import RunQuery
from pawl.domain.errors import Conflict
from pawl.domain.events import RunCreated, RunErased, ValuesErased
from pawl.domain.run import UNFINISHED, Run
from pawl.domain.run_ids import parent_of
from pawl.domain.users import KERNEL
from pawl.storage import locks
from pawl.storage.catalog import RunRows, declared
from pawl.storage.database import Database, Transaction
from pawl.storage.sql import AnyRow, PageOfRows, PageRequest, in_batches, newest_first

_events, _holds, _runs, _users = tables.events.c, tables.holds.c, tables.runs.c, tables.users.c


class UnderLegalHold(Conflict):
    """The error for erasing something that a legal hold covers."""

    code = "legal_hold"

    @classmethod
    def by(cls, hold: str, subject: str) -> Self:
        return cls(f"The legal hold {hold} covers {subject}. It can be erased after `pawl audit release {hold}`.")


def covering_hold() -> sa.ScalarSelect[str]:
    """Build a subquery that gives, for each row of `runs`, the id of a legal hold that covers it.

    A hold on a user covers every run that they started or acted in, and a hold on a run covers its children.
    """
    acted = sa.exists().where(
        _events.stream == _runs.id, _events.actor == _users.actor, _users.user_id == _holds.target
    )
    is_below = sa.func.substr(_runs.id, 1, sa.func.length(_holds.target) + 1) == _holds.target.concat(".")
    covers = sa.or_(
        _holds.scope == "tenant",
        (_holds.scope == "run") & ((_holds.target == _runs.id) | is_below),
        (_holds.scope == "user") & ((_holds.target == _runs.user_id) | acted.correlate(tables.runs, tables.holds)),
    )
    holds = sa.select(_holds.id).where(_holds.tenant == _runs.tenant, _holds.released_at.is_(None), covers)
    return holds.correlate(tables.runs).order_by(_holds.id).limit(1).scalar_subquery()


def hold_on(connection: sa.Connection, run_id: str) -> str | None:
    """Return the id of a legal hold that covers a run, if there is one."""
    return connection.scalar(sa.select(covering_hold()).where(_runs.id == run_id))


def holds_on(connection: sa.Connection, runs: RunQuery, limit: int | None = None) -> Sequence[sa.Row[str, str, Any]]:
    """List the id and tenant of each run, oldest first, with the id of a legal hold that covers it or else None."""
    query = runs._select(_runs.id, _runs.tenant, covering_hold())
    return connection.execute(query.order_by(_runs.id).limit(limit)).all()


def require_unheld(connection: sa.Connection, run_id: str) -> None:
    """Raise `UnderLegalHold` if a legal hold covers a run."""
    if hold := hold_on(connection, run_id):
        raise UnderLegalHold.by(hold, run_id)


def require_erasable(connection: sa.Connection, run: Run) -> None:
    """Raise `Conflict` if a run is unfinished, has a call running or of unknown outcome, or is under a legal hold."""
    require_unheld(connection, run.id)
    parent = sa.select(_runs.id).where(_runs.id == parent_of(run.id), _runs.status.in_(UNFINISHED))
    if run.created.parent and connection.scalar(parent):  # its tokens still count against that run's limit
        message = f"The run that delegated to {run.id} has not finished. Wait, or kill it."
        raise Conflict(message, code="run_not_finished")
    if not run.ending:
        message = f"The run {run.id} is {run.status}, and only finished runs are erased. Wait, or kill it."
        raise Conflict(message, code="run_not_finished")
    if run.request.in_flight or run.calls_at("running", "delegated", "finished"):
        message = f"The run {run.id} still has a request in flight. Wait for a server to record its outcome."
        raise Conflict(message, code="request_in_flight")
    if any(call.outcome_unknown or call.stage == "in_doubt" for call in run.open_calls.values()):
        message = f"The run {run.id} has a call in doubt. Have an operator resolve it first."
        raise Conflict(message, code="call_in_doubt")


def erase(journal: Journal, transaction: Transaction, tenant: str, run_id: str, reason: str, actor: str) -> None:
    """Destroy a run's payloads and all that is stored with it. Call `purge` after the commit.

    Raises `Conflict`, or `NotFound` if it is gone already.
    """
    transaction.lock(locks.HOLDS, tenant, shared=True)
    require_erasable(transaction.connection, journal.open_run(transaction, run_id).run)
    destroy_run(journal, transaction, tenant, run_id, reason, actor)


def destroy_run(journal: Journal, transaction: Transaction, tenant: str, run_id: str, reason: str, actor: str) -> None:
    """Erase a run without checking that it is finished and under no legal hold."""
    connection = transaction.connection
    destroy_payloads(journal, transaction, tenant, run_id, reason, actor)
    delete_approvals(connection, run_id)
    for rows in declared(RunRows):
        if rows.lock:
            transaction.lock(rows.lock, tenant)
        deletion = sa.delete(rows.table).filter_by(run_id=run_id)
        if actor == KERNEL and rows.by_retention is not None:
            deletion = deletion.where(rows.by_retention)
        connection.execute(deletion)
    connection.execute(sa.delete(tables.runs).where(_runs.id == run_id))


def destroy_payloads(
    journal: Journal, transaction: Transaction, tenant: str, stream: str, reason: str, actor: str
) -> None:
    """Erase the content of a stream's events, keeping their hashes, and append an event that records this.

    The content of earlier erasure events is erased too.
    """
    connection = transaction.connection
    transaction.lock(locks.STREAM, stream)
    through = connection.scalar(sa.select(sa.func.max(_events.seq)).where(_events.stream == stream))
    journal.append_unfolded(transaction, tenant, stream, RunErased(through=through, reason=reason), actor)
    covered = (_events.stream == stream) & (_events.seq <= through)
    # In the order in which the sealer writes to them, or the two could deadlock.
    connection.execute(sa.select(_events.id).where(covered).order_by(_events.id).with_for_update()).all()
    connection.execute(
        sa.update(tables.events).where(covered).values(salt=None, payload=None, tool=None, decision=None)
    )


def continuations(database: Database, tenant: str, after: str = "") -> Iterator[tuple[str, set[str]]]:
    """Yield each run that was given earlier runs of its conversation as history, with the earlier runs' ids.

    With `after`, the id of a run, only later runs are looked at.
    """
    query = sa.select(_runs.id, _events.payload).join(tables.events, (_events.stream == _runs.id) & (_events.seq == 1))
    query = query.where(_runs.tenant == tenant, _runs.id > after, _events.payload.contains('"earlier":["'))
    for rows in in_batches(database, query, _runs.id):
        for run_id, payload in rows:
            with suppress(ValueError):  # verification reports a damaged one
                yield run_id, set(RunCreated.model_validate_json(payload).earlier)


def find_hold(connection: sa.Connection, tenant: str, hold_id: str) -> AnyRow | None:
    """Return one of a tenant's legal holds, released or not."""
    return connection.execute(sa.select(tables.holds).filter_by(id=hold_id, tenant=tenant)).first()


def page_of_holds(connection: sa.Connection, tenant: str, page: PageRequest, *, released: bool) -> PageOfRows:
    """Read a page of a tenant's active legal holds. With `released`, include the released ones."""
    query = sa.select(tables.holds).filter_by(tenant=tenant)
    return newest_first(connection, query if released else query.filter_by(released_at=None), _holds.id, page)


def held_targets(connection: sa.Connection, tenant: str) -> set[tuple[str, str]]:
    """Return what each of a tenant's active legal holds covers: its scope (tenant, user or run) and target id."""
    active = sa.select(_holds.scope, _holds.target).filter_by(tenant=tenant, released_at=None)
    return {(scope, target) for scope, target in connection.execute(active)}


def all_holds(connection: sa.Connection) -> Sequence[AnyRow]:
    """List the legal holds of every tenant, released or not."""
    return connection.execute(sa.select(tables.holds)).all()


PATIENCE_SECONDS = 30.0
"""How long an erasure waits for readers that keep SQLite's write-ahead log from being emptied."""

_ID = re.compile(rb"(?:run|note|mem)_[0-9a-f]{25}(?:\.[0-9]+)*")


def purge(database: Database) -> bool:
    """Remove the remnants of erased data by rewriting the SQLite file and emptying its write-ahead log.

    This blocks writers. Return False if a long read or a full disk prevented it.
    """
    return database.empty_log(PATIENCE_SECONDS, rewrite=True)


def purge_if_needed(database: Database, is_personal: Callable[[str], bool]) -> bool:
    """Empty SQLite's write-ahead log, and rewrite the file only if its unused space may hold erased data.

    Erased data is text for which `is_personal` is true, or a row of a run or memory item from which something was
    erased. Such copies are rare, and looking for them blocks no writer. Return False if the clean-up failed.
    """
    if not database.empty_log(PATIENCE_SECONDS):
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
