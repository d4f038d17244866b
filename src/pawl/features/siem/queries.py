"""Reading and updating how far each SIEM has got in the journal, and which process is sending to it."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa

from pawl.audit.event_store import newest_id
from pawl.domain.values import stamp
from pawl.features.siem.config import Siem
from pawl.features.siem.tables import feeds
from pawl.storage.database import Transaction

_feeds = feeds.c


def find_feed(connection: sa.Connection, name: str) -> sa.Row[*tuple[Any, ...]] | None:
    """Return a SIEM's delivery state, or None if Pawl has never tried to send to it."""
    return connection.execute(sa.select(feeds).filter_by(name=name)).first()


def read_position(connection: sa.Connection, name: str, now: datetime) -> sa.Row[int, bool] | None:
    """Return a SIEM's position in the journal, and whether no process is currently sending to it."""
    return connection.execute(sa.select(_feeds.position, _is_free(now)).where(_feeds.name == name)).first()


def first_position(connection: sa.Connection, destination: Siem) -> int:
    """Return the event id after which delivery to a new SIEM starts: 0, or the newest if `history` is off."""
    return 0 if destination.history else newest_id(connection)


def add_feed(transaction: Transaction, destination: Siem) -> None:
    """Create the row that tracks delivery to a SIEM, unless it exists."""
    position = first_position(transaction.connection, destination)
    transaction.upsert(feeds, {"name": destination.name, "position": position}, replace=False)


def take_claim(transaction: Transaction, name: str, claim: str, now: datetime, until: datetime) -> int | None:
    """Reserve a SIEM for this process and return its journal position, or None if another process is sending."""
    free = sa.update(feeds).where(_feeds.name == name, _is_free(now))
    claiming = free.values(claim=claim, claimed_until=stamp(until))
    position: int | None = transaction.connection.scalar(claiming.returning(_feeds.position))
    return position


def release_claim(transaction: Transaction, name: str, claim: str, **changes: Any) -> bool:
    """End this process's reservation of a SIEM and update its row. Return False if the reservation was lost."""
    release = sa.update(feeds).filter_by(name=name, claim=claim).values(claim=None, claimed_until=None, **changes)
    return bool(transaction.connection.execute(release).rowcount)


def record_failure(transaction: Transaction, name: str, claim: str, error: str, now: datetime) -> bool:
    """Record a delivery error and end this process's reservation of the SIEM, as `release_claim` does."""
    since = sa.func.coalesce(_feeds.failing_since, stamp(now))
    return release_claim(transaction, name, claim, error=error, failing_since=since)


def rewind(transaction: Transaction, name: str, event_id: int) -> None:
    """Mark the events from `event_id` on as not yet delivered to a SIEM. A batch in flight cannot undo this."""
    earlier = sa.case((_feeds.position < event_id, _feeds.position), else_=event_id - 1)
    transaction.connection.execute(sa.update(feeds).filter_by(name=name).values(position=earlier, claim=None))


def void_claims(transaction: Transaction) -> None:
    """Cancel every process's reservation of a SIEM, so that no batch in flight gets recorded as delivered."""
    transaction.connection.execute(sa.update(feeds).values(claim=None))


def _is_free(now: datetime) -> sa.ColumnElement[bool]:
    return _feeds.claim.is_(None) | (_feeds.claimed_until < stamp(now))
